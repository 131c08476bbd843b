"""What NumPy's functions and Python's operators do with values. Importing this declares it."""

from blobnet.nn._numpy import arithmetic, indexing, reductions, shapes  # noqa: F401
