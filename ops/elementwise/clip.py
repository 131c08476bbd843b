"""Clip."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import ZERO, check_same_type, like_input, same_shapes
from blobnet.ops.elementwise.elements import Numeric
from blobnet.ops.elementwise.in_place import Ends, ends, span
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Net,
    Reals,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)

_LARGEST = float(np.finfo(np.float32).max)


@operator("Clip", in_place=True)
def clip(
    x: Numeric,
    low: Numeric | None = None,
    high: Numeric | None = None,
    *,
    min: float = -_LARGEST,
    max: float = _LARGEST,
    inclusive: bool = False,
    out: Tensor,
) -> Launches:
    """Bring each element of `x` within `min` and `max`. If those cross, `max` wins.

    The inputs `low` and `high`, of one element each, replace the bounds. Integers need them.
    An element that lies exactly at a bound gets a gradient only with `inclusive`.
    """
    low, high = _bounds(x, low, high, min, max)
    if x.dtype == np.float32:
        yield _clip.over(x.size, ends(x, out), low, high)
    else:
        yield functools.partial(np.clip, x, low.reshape(()), high.reshape(()), out)


clip.infer(like_input)


@clip.gradient
def _(
    net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], out: BlobReference, **how: Any
) -> list[BlobReference]:
    x, *bounds = inputs
    # The output does not tell an element that was at a bound from one that was beyond it.
    dx = net.ClipGradient([x if how["inclusive"] else out, dy, *bounds], **how)
    if not bounds:
        return [dx]
    clipped = net.Sub([dy, dx])
    at_high = net.KeepWhereEqual([clipped, out, bounds[1]])
    terms = zip([net.Sub([clipped, at_high]), at_high], bounds, strict=True)
    return [dx, *(net.ExpandGradient([term, bound]) for term, bound in terms)]


@operator("ClipGradient", in_place=[(1, 0)])
def clip_gradient(
    y: Reals,
    dy: Reals,
    low: Reals | None = None,
    high: Reals | None = None,
    *,
    min: float = -_LARGEST,
    max: float = _LARGEST,
    inclusive: bool = False,
    out: Tensor,
) -> Launches:
    """Keep `dy` where `y` lies strictly between Clip's bounds, or with `inclusive` also at one."""
    check_same_type(y, dy)
    low, high = _bounds(y, low, high, min, max)
    yield _clip_gradient.over(y.size, y.ravel(), ends(dy, out), low, high, inclusive)


@clip_gradient.infer
def _(y: TensorSpec, dy: TensorSpec) -> TensorSpec:
    return same_shapes(y, dy)


def _bounds(
    x: Tensor, low: Tensor | None, high: Tensor | None, least: float, most: float
) -> tuple[Tensor, Tensor]:
    if low is None:
        if x.dtype.kind != "f":
            raise Error("the bounds of integers must be given as inputs")
        widest = np.finfo(x.dtype).max
        # The defaults stand for the type's own limits.
        least, most = -widest if least == -_LARGEST else least, widest if most == _LARGEST else most
        return np.array([least], x.dtype), np.array([most], x.dtype)
    if high is None or low.size != 1 or high.size != 1:
        raise Error("bounds that are inputs must both be given, with one element each")
    check_same_type(x, low, high)
    return low.ravel(), high.ravel()


@kernel
def _clip(start: int, stop: int, xy: Ends, lows: Tensor, highs: Tensor) -> None:
    (x, y), low, high = span(xy, start, stop), lows[0], highs[0]
    for i in range(len(y)):
        raised = low if x[i] < low else x[i]
        y[i] = high if raised > high else raised


@kernel
def _clip_gradient(
    start: int, stop: int, y: Tensor, gradients: Ends, lows: Tensor, highs: Tensor, inclusive: bool
) -> None:
    y, (dy, dx), low, high = y[start:stop], span(gradients, start, stop), lows[0], highs[0]
    for i in range(len(dx)):
        above = dy[i]
        within, reached = (low < y[i]) & (y[i] < high), (low <= y[i]) & (y[i] <= high)
        dx[i] = above if within | (inclusive & reached) else ZERO
