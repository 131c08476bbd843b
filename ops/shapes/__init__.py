"""Operators that move elements about, and compute nothing with them."""
