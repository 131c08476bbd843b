"""The commands that look into, check, compare and convert whatever holds named tensors."""
