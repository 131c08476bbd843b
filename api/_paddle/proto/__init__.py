"""Protobuf classes for Paddle's files."""
