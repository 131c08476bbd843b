"""Nested state, without pickle: taken apart into blobs and a tree, and put together again."""
