"""Constant, which holds a tensor of any type in its arguments."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from blobnet.ops.elementwise.casts import element_type
from blobnet.runtime import Error, Launches, Tensor, TensorSpec, no_gradient, operator
from blobnet.runtime.graph.inference import spec_of


@operator("Constant")
def constant(*, data: bytes, dtype: str, shape: Sequence[int] = (), out: Tensor) -> Launches:
    """Give the tensor of `shape` whose bytes are `data`. `dtype` is NumPy's name for its type."""
    yield functools.partial(np.copyto, out, tensor_from(data, dtype, shape))


@constant.infer
def _(*, data: bytes, dtype: str, shape: Sequence[int]) -> TensorSpec:
    return spec_of(tensor_from(data, dtype, shape))


constant.gradient(no_gradient)


def tensor_from(data: bytes, dtype: str, shape: Sequence[int]) -> Tensor:
    kind = element_type(dtype)
    if kind.hasobject or min(shape, default=0) < 0 or len(data) != math.prod(shape) * kind.itemsize:
        raise Error(f"its {len(data)} bytes are not those of {dtype}{list(shape)}")
    return np.frombuffer(data, kind).reshape(shape)
