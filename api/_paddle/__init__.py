"""Paddle's programs, parameters and checkpoints, read without Paddle."""
