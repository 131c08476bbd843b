"""Straight lines, and the activations that are made by clipping one."""

import numpy as np

from blobnet.ops.common import ONE, ZERO, like_input
from blobnet.ops.elementwise.in_place import Ends, ends, span
from blobnet.runtime import Floats, Launches, Numbers, Tensor, kernel, operator

_SIXTH, _HALF = np.float32(1 / 6), np.float32(0.5)


@operator("Affine", in_place=True)
def affine(x: Numbers, *, scale: float = 1.0, shift: float = 0.0, out: Tensor) -> Launches:
    """Give `x * scale + shift`. For integers, both arguments are first truncated."""
    yield _affine.over(x.size, ends(x, out), x.dtype.type(scale), x.dtype.type(shift))


@operator("HardSigmoid", in_place=True)
def hard_sigmoid(x: Floats, *, alpha: float = 0.2, beta: float = 0.5, out: Tensor) -> Launches:
    """Give `alpha * x + beta`, clipped to between 0 and 1."""
    yield _hard_sigmoid.over(x.size, ends(x, out), np.float32(alpha), np.float32(beta))


@operator("HardSwish", in_place=True)
def hard_swish(x: Floats, *, out: Tensor) -> Launches:
    """Give `x * clip(x + 3, 0, 6) / 6`."""
    yield _hard_swish.over(x.size, ends(x, out))


for _op in (affine, hard_sigmoid, hard_swish):
    _op.infer(like_input)


@kernel
def _affine(start: int, stop: int, xy: Ends, scale: float, shift: float) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        y[i] = x[i] * scale + shift


@kernel
def _clipped(value: np.float32) -> np.float32:
    value = ZERO if value < ZERO else value
    return ONE if value > ONE else value


@kernel
def _hard_sigmoid(start: int, stop: int, xy: Ends, alpha: np.float32, beta: np.float32) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        y[i] = _clipped(x[i] * alpha + beta)


@kernel
def _hard_swish(start: int, stop: int, xy: Ends) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        y[i] = x[i] * _clipped(x[i] * _SIXTH + _HALF)
