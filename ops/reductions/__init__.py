"""Operators that reduce axes: to sums and extremes, or to the places of the largest elements."""
