"""What the kernels of several families are made of: vectors, layouts and strided copies."""
