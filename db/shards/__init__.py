"""Sharded checkpoints: a folder of parts that ranks write side by side, and a manifest."""
