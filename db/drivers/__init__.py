"""Drivers, which move bytes and know nothing of tensors."""
