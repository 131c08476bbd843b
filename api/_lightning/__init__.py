"""What `blobnet.lightning` is made of."""

from blobnet._lightning import packages

# Here, so that a missing Lightning is named before any other module misses PyTorch.
BASE = packages.base_class()
