"""Operators that save, load and read dbs."""
