"""Processes that work as one: a `Group`, and a module for each engine that carries it."""
