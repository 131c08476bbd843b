"""What NumPy's functions and Python's operators do with values. Importing this declares it."""

from blobnet.nn._numpy import arithmetic, reductions, shapes, subscripts  # noqa: F401
