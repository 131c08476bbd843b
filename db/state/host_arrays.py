"""Anything that holds numbers, as a NumPy array."""

import sys

import numpy as np

from blobnet.base.dtypes import Tensor


def host_array(given: object) -> Tensor:
    """NumPy alone refuses PyTorch's tensors that have gradients, are bfloat16 or lie on a GPU."""
    if not isinstance(given, getattr(sys.modules.get("torch"), "Tensor", ())):
        return np.asarray(given)
    from blobnet.db.state.adapters.pytorch.tensors import Dense

    return Dense(given).on_host()
