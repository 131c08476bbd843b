"""Attention, as two products around a softmax that also scales and masks."""
