"""Conversions between element types."""

import numpy as np

from blobnet._onnx.files import dtype_of
from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import translates
from blobnet.base.dtypes import DType
from blobnet.base.errors import Error
from blobnet.ops.elementwise.elements import limits_of


@translates("Cast")
def cast(net: Builder, x: str, *, to: int, saturate: int = 1, version: int) -> str:
    return converted(net, x, dtype_of(to), saturate, version)


@translates("CastLike")
def cast_like(net: Builder, x: str, like: str, *, saturate: int = 1, version: int) -> str:
    return converted(net, x, net.dtype(like), saturate, version)


def converted(net: Builder, x: str, dtype: DType, saturate: int, version: int) -> str:
    if dtype == net.dtype(x):
        return x
    if dtype.name == "float8_e8m0fnu":
        raise Error(f"rounding to {dtype} is not supported")
    if saturate and dtype.name.startswith("float8"):
        return net.cast(_saturated(net, x, dtype, version), dtype)
    # ONNX's own functions make most of their constants in this way.
    fixed = net.constants.get(x)
    if fixed is not None and fixed.size == 1 and np.can_cast(fixed.dtype, dtype, "unsafe"):
        with np.errstate(all="ignore"):
            return net.constant(fixed.astype(dtype))
    return net.cast(x, dtype)


def _saturated(net: Builder, x: str, dtype: DType, version: int) -> str:
    wide = np.float64 if net.dtype(x) == np.float64 else np.float32
    x, largest = net.cast(x, wide), float(limits_of(dtype).max)
    clipped = net.add("Clip", x, min=-largest, max=largest, inclusive=True)
    # Before opset 24, infinity becomes NaN in these types.
    if version < 24 and dtype.name.endswith("fnuz"):
        is_infinite = net.add("EQ", net.add("Abs", x), net.constant(np.inf, wide))
        clipped = net.add("Where", is_infinite, x, clipped)
    return net.declare(clipped, wide)


@translates("BitCast")
def bit_cast(net: Builder, x: str, *, to: int) -> str:
    source, target = net.dtype(x), dtype_of(to)
    if _bits(source) != _bits(target):
        raise Error(f"{source} and {target} differ in width")
    return net.add("BitCast", x, to=target.name)


def _bits(dtype: DType) -> int:
    """The types that are narrower than a byte each take a whole one in an array."""
    if dtype.itemsize > 1 or dtype.kind == "b":
        return 8 * dtype.itemsize
    return int(limits_of(dtype).bits)
