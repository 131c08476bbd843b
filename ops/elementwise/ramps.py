"""Straight lines, and the activations that are made by clipping one."""

import numpy as np

from blobnet.ops.common import ONE, ZERO, like_input
from blobnet.ops.elementwise.in_place import Ends, ends, span
from blobnet.runtime import BlobReference, Launches, Net, Numbers, Reals, Tensor, kernel, operator

_HALF = np.float32(0.5)


@operator("Affine", in_place=True)
def affine(x: Numbers, *, scale: float = 1.0, shift: float = 0.0, out: Tensor) -> Launches:
    """Give `x * scale + shift`. For integers, both arguments are first truncated."""
    yield _affine.over(x.size, ends(x, out), x.dtype.type(scale), x.dtype.type(shift))


@affine.gradient
def _(net: Net, dy: BlobReference, *, scale: float) -> BlobReference:
    return net.Scale(dy, scale=scale)


@operator("HardSigmoid", in_place=True)
def hard_sigmoid(x: Reals, *, alpha: float = 0.2, beta: float = 0.5, out: Tensor) -> Launches:
    """Give `alpha * x + beta`, clipped to between 0 and 1."""
    yield _hard_sigmoid.over(x.size, ends(x, out), np.float32(alpha), np.float32(beta))


@hard_sigmoid.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference, alpha: float) -> BlobReference:
    return net.Scale(net.ClipGradient([out, dy], min=0.0, max=1.0), scale=alpha)


@operator("HardSwish", in_place=True)
def hard_swish(x: Reals, *, out: Tensor) -> Launches:
    """Give `x * clip(x + 3, 0, 6) / 6`."""
    yield _hard_swish.over(x.size, ends(x, out), x.dtype.type(1 / 6))


@hard_swish.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    gate = net.HardSigmoid(x, alpha=1 / 6, beta=0.5)
    through_gate = net.ClipGradient([x, net.Scale(x, scale=1 / 6)], min=-3.0, max=3.0)
    return net.Mul([dy, net.Add([gate, through_gate])])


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
def _hard_swish(start: int, stop: int, xy: Ends, sixth: float) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        y[i] = x[i] * _clipped(x[i] * sixth + _HALF)
