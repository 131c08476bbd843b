"""The rules for Paddle's operators, a module for each family."""
