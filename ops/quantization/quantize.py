"""From floats to small integers, with a scale that is given or that suits the values."""

import functools
from collections.abc import Sequence

import numpy as np

from blobnet.db.records.floats import is_float
from blobnet.ops.elementwise.elements import limits_of
from blobnet.runtime import (
    Error,
    Floats,
    Launch,
    Launches,
    Tensor,
    TensorSpec,
    kernel,
    no_gradient,
    operator,
)


@operator("Quantize")
def quantize(x: Floats, scale: Floats, zero: Tensor, *, out: Tensor) -> Launches:
    """Give `round(x / scale) + zero`, clipped to the integers of the type of `zero`.

    Ties round to even. `scale` and `zero` are broadcast to the shape of `x`.
    """
    yield _quantizing(x, scale, zero, out)


@quantize.infer
def _(x: TensorSpec, scale: TensorSpec, zero: TensorSpec) -> TensorSpec:
    if is_float(zero.dtype) or zero.dtype.kind in "bcO" or zero.dtype.itemsize > 2:
        raise Error("its zero point must be an integer of at most 16 bits")
    for given in scale, zero:
        pairs = zip(reversed(given.shape), reversed(x.shape), strict=False)
        if given.ndim > x.ndim or any(size not in (1, whole) for size, whole in pairs):
            raise Error("its scale and its zero point must broadcast to the shape of its input")
    return TensorSpec(x.shape, zero.dtype)


@operator("DynamicQuantize", outputs=3)
def dynamic_quantize(x: Floats, *, out: Sequence[Tensor]) -> Launches:
    """Quantize `x` to uint8, over the range of its values and zero.

    The other outputs are the scale, which is 1 if that range is empty, and the zero point.
    """
    y, scale, zero = out
    yield functools.partial(_choose_range, x, scale, zero)
    yield _quantizing(x, scale, zero, y)


@dynamic_quantize.infer
def _(x: TensorSpec) -> tuple[TensorSpec, ...]:
    return TensorSpec(x.shape, np.uint8), TensorSpec(()), TensorSpec((), np.uint8)


quantize.gradient(no_gradient)
dynamic_quantize.gradient(no_gradient)


def _choose_range(x: Tensor, scale: Tensor, zero: Tensor) -> None:
    low, high = x.min(initial=0), x.max(initial=0)
    scale[...] = 1 if low == high else (high - low) / np.float32(255)
    zero[...] = np.fmin(np.rint(-low / scale), 255)


def _quantizing(x: Tensor, scale: Tensor, zero: Tensor, y: Tensor) -> Launch:
    limits = limits_of(y.dtype)
    low, high = np.float32(limits.min), np.float32(limits.max)
    if scale.size == zero.size == 1 and y.dtype.kind in "iu":
        return _quantize.over(x.size, x.ravel(), scale.ravel(), zero.ravel(), low, high, y.ravel())
    return lambda: np.copyto(
        y, np.clip(np.rint(x / scale) + zero.astype(np.float32), low, high), "unsafe"
    )


@kernel
def _quantize(
    start: int,
    stop: int,
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    low: float,
    high: float,
    y: Tensor,
) -> None:
    x, y, step, shift = x[start:stop], y[start:stop], scale[0], np.float32(zero[0])
    for i in range(len(x)):
        level = np.rint(x[i] / step) + shift
        level = level if level > low else low
        y[i] = np.int32(level if level < high else high)
