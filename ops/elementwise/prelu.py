"""PRelu, whose slopes are learned."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from blobnet.ops.common import ONE, ZERO, same_shapes
from blobnet.ops.elementwise.arithmetic import multiply_into
from blobnet.ops.elementwise.broadcasts import unbroadcast
from blobnet.ops.elementwise.in_place import Ends, ends
from blobnet.ops.shapes.channels import Order
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Launches,
    Net,
    Shape,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)


@operator("PRelu", in_place=True)
def prelu(x: Floats, slope: Floats, *, order: Order = "NCHW", out: Tensor) -> Launches:
    """Multiply the negative elements of `x` by `slope`: one for all, or one for each channel."""
    yield from _sloped(x, x, slope, order, out)


@prelu.infer
def _(x: TensorSpec, slope: TensorSpec, *, order: Order) -> TensorSpec:
    _by_channel(x.shape, slope.size, order)
    return x


@prelu.gradient
def _(
    net: Net, dy: BlobReference, *, x: BlobReference, slope: BlobReference, order: Order
) -> Sequence[BlobReference]:
    gradients: Sequence[BlobReference] = net.PReluGradient([dy, x, slope], 2, order=order)
    return gradients


@operator("PReluGradient", outputs=2)
def prelu_gradient(
    dy: Floats,
    x: Floats,
    slope: Floats,
    fourth: Floats | None = None,
    *,
    order: Order = "NCHW",
    out: Sequence[Tensor],
) -> Launches:
    """Give the gradients of PRelu's inputs `x` and `slope`, from `dy`, that of its output.

    Four inputs are Caffe2's: `y`, `dy`, `x` and `slope`.
    """
    if fourth is not None:
        dy, x, slope = x, slope, fourth
    shape = _by_channel(x.shape, slope.size, order)

    def slope_terms(terms: Tensor) -> Launches:
        yield functools.partial(np.minimum, x.reshape(shape), ZERO, out=terms)
        yield from multiply_into(terms, dy.reshape(shape), terms)

    yield from _sloped(x, dy, slope, order, out[0])
    yield from unbroadcast(slope_terms, shape, out[1].reshape(1, slope.size, 1))


@prelu_gradient.infer
def _(*inputs: TensorSpec) -> list[TensorSpec]:
    dy, x, slope = inputs[-3:]
    return [same_shapes(x, dy), slope]


def _by_channel(shape: Shape, slopes: int, order: Order) -> Shape:
    """Regroup `shape` as what comes before the channels, the channels, and what comes after."""
    if slopes == 1:
        return 1, 1, math.prod(shape)
    axis = 1 if order == "NCHW" else len(shape) - 1
    if not 0 <= axis < len(shape) or shape[axis] != slopes:
        raise Error(f"it needs one slope, or one for each channel of its {order} input")
    return math.prod(shape[:axis]), slopes, math.prod(shape[axis + 1 :])


def _sloped(x: Tensor, values: Tensor, slope: Tensor, order: Order, out: Tensor) -> Launches:
    """Multiply `values` by their channel's slope wherever `x` is not positive."""
    before, channels, after = _by_channel(x.shape, slope.size, order)
    rows, width = (before, channels) if after == 1 else (before * channels, after)
    slopes = slope.reshape((1, channels) if after == 1 else (channels, 1))
    shape = rows, width
    yield _prelu.over(rows, ends(x, out, shape), values.reshape(shape), slopes, cost=width)


@kernel
def _prelu(start: int, stop: int, xy: Ends, scaled: Tensor, slopes: Tensor) -> None:
    for row in range(start, stop):
        x, y = xy[0][row], xy[-1][row]
        values = y if len(xy) == 1 else scaled[row]
        slope = slopes[row % len(slopes)]
        if len(slope) == 1:
            shared = slope[0]
            for i in range(len(y)):
                y[i] = values[i] * (ONE if x[i] > 0 else shared)
        else:
            for i in range(len(y)):
                own = slope[i]
                y[i] = values[i] * (ONE if x[i] > 0 else own)
