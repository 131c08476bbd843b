"""Values that are not one tensor: sequences of tensors, and optional values."""
