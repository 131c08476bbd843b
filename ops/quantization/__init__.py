"""Floats as small integers, with a scale and a zero point."""
