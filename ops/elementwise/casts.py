"""Operators that hand a tensor's values on: copies, conversions of type, and StopGradient."""

import functools

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import DType
from blobnet.db.proto.blob_pb2 import TensorProto
from blobnet.db.records.floats import is_float
from blobnet.ops.common import copy_elements, like_input
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Net,
    Tensor,
    TensorSpec,
    no_gradient,
    operator,
)


def element_type(code: int | str) -> DType:
    """Give the type that a member of `DataType` stands for, or that NumPy has that name for."""
    number = dict(TensorProto.DataType.items()).get(code.upper()) if isinstance(code, str) else code
    if isinstance(code, str) and number is None and (dtype := dtypes.named(code)) is not None:
        return dtype
    if number is None or number not in dtypes.BY_CAFFE2_CODE:
        raise Error(f"{code!r} is not an element type. Use a member of `core.DataType`")
    return dtypes.BY_CAFFE2_CODE[number]


@operator("Copy")
def copy(x: Tensor, *, out: Tensor) -> Launches:
    """Copy `x`."""
    yield from copy_elements(x, out)


@operator("CopyFromCPUInput")
def copy_from_cpu_input(x: Tensor, *, out: Tensor) -> Launches:
    """Copy `x`, since every tensor is on the CPU."""
    yield from copy_elements(x, out)


@operator("EnsureCPUOutput")
def ensure_cpu_output(x: Tensor, *, out: Tensor) -> Launches:
    """Copy `x`, since every tensor is on the CPU. No gradient flows back."""
    yield from copy_elements(x, out)


@operator("StopGradient", in_place=True)
def stop_gradient(x: Tensor, *, out: Tensor) -> Launches:
    """Hand `x` on, and let no gradient flow back. It is normally applied in place."""
    yield from copy_elements(x, out)


for _copy in (copy, copy_from_cpu_input, ensure_cpu_output, stop_gradient):
    _copy.infer(like_input)
ensure_cpu_output.gradient(no_gradient)
stop_gradient.gradient(no_gradient)


@copy.gradient
@copy_from_cpu_input.gradient
def _(net: Net, dy: BlobReference) -> BlobReference:
    return net.Copy(dy)


@operator("Cast")
def cast(
    x: Tensor, *, to: int | str = "float", from_type: int | str | None = None, out: Tensor
) -> Launches:
    """Convert `x` to the type `to`, a member of `DataType`, its name, or NumPy's name.

    Floats become integers by truncation toward zero. A gradient flows only between floats, and
    needs the type of `x` as `from_type`.
    """
    if x.dtype == dtypes.STRING and out.dtype != dtypes.STRING:
        raise Error("it cannot convert strings to numbers")
    if x.dtype != dtypes.STRING and out.dtype == dtypes.STRING:
        yield functools.partial(_spell, x.ravel(), out.ravel())
    elif np.can_cast(x.dtype, out.dtype, "unsafe"):
        yield functools.partial(np.copyto, out, x, "unsafe")
    else:
        # Some of the narrowest types convert only to and from NumPy's own.
        yield lambda: np.copyto(out, x.astype(np.float32), "unsafe")


@cast.infer
def _(x: TensorSpec, *, to: int | str) -> TensorSpec:
    dtype = element_type(to)
    return TensorSpec(x.shape, dtype, x.values if dtype in (np.int32, np.int64) else None)


@cast.gradient
def _(
    net: Net, dy: BlobReference, *, to: int | str, from_type: int | str | None
) -> BlobReference | None:
    if from_type is None:
        raise Error(
            "its gradient needs the input's type. Give that as `from_type`, "
            "or apply StopGradient to its output"
        )
    if not (is_float(element_type(from_type)) and is_float(element_type(to))):
        return None
    return net.Cast(dy, to=from_type, from_type=to)


def _spell(numbers: Tensor, strings: Tensor) -> None:
    pattern = b"%f" if numbers.dtype.kind == "f" else b"%d"
    strings[:] = [pattern % number for number in numbers.tolist()]
