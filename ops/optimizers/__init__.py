"""Training: the step count, learning rates, and the updates of parameters."""
