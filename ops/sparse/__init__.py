"""Operators that read or write the rows of a table by id."""
