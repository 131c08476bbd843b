"""The rules for our operators, a module for each family."""
