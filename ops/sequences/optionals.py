"""Operators on values of any kind: tensors, sequences, and those that may be absent."""

import numpy as np

from blobnet.ops.sequences.values import Absent, TensorList
from blobnet.runtime import BlobReference, Error, Net, Tensor, no_gradient, operator


@operator("OptionalEmpty")
def optional_empty() -> Absent:
    """Give an optional value that is absent."""
    return Absent()


@operator("OptionalHasElement")
def optional_has_element(x: object) -> Tensor:
    """Tell whether `x` is present."""
    return np.array(not isinstance(x, Absent))


@operator("OptionalGetElement")
def optional_get_element(x: object) -> object:
    """Copy `x`, which must be present."""
    if isinstance(x, Absent):
        raise Error("its input is absent")
    return x


@operator("CopyValue")
def copy_value(x: object) -> object:
    """Copy `x`, which may be a tensor, a sequence, or an absent value."""
    return x


@copy_value.gradient
@optional_get_element.gradient
def _(net: Net, dy: BlobReference) -> BlobReference:
    return net.Copy(dy)


@operator("ZeroGradient")
def zero_gradient(x: object) -> Tensor:
    """Give the gradient of a tensor, a sequence or an absent value on which nothing depends."""
    if isinstance(x, TensorList):
        return np.zeros(x.offset(), x.dtype)
    return np.zeros_like(x) if isinstance(x, np.ndarray) else np.zeros(0, np.float32)


for _operator in (optional_empty, optional_has_element, zero_gradient):
    _operator.gradient(no_gradient)
