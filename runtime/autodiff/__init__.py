"""Reverse-mode differentiation: from a net's operators to those of its backward pass."""
