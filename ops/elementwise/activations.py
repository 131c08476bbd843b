"""Activations. Each gradient but PRelu's reads only the output, so they run in place for free."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from blobnet.ops.common import ONE, ZERO, like_input, same_shapes
from blobnet.ops.elementwise.arithmetic import multiply_into
from blobnet.ops.elementwise.broadcasting import unbroadcast
from blobnet.ops.elementwise.exponentials import (
    EXP_COST,
    exp_of_negative,
    hyperbolic_tangent,
    logistic,
)
from blobnet.ops.elementwise.in_place import Ends, ends, span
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


@operator("Relu", in_place=True)
def relu(x: Floats, *, out: Tensor) -> Launches:
    """Replace the negative elements of `x` with zero."""
    yield _relu.over(x.size, ends(x, out))


@relu.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference) -> BlobReference:
    return net.ReluGradient([out, dy])


@operator("ReluGradient", in_place=[(1, 0)])
def relu_gradient(y: Floats, dy: Floats, *, out: Tensor) -> Launches:
    """Keep `dy` where `y`, the output of Relu, is positive."""
    yield _relu_gradient.over(y.size, y.ravel(), ends(dy, out))


@operator("Sigmoid", in_place=True)
def sigmoid(x: Floats, *, out: Tensor) -> Launches:
    """Give `1 / (1 + exp(-x))`."""
    yield _sigmoid.over(x.size, ends(x, out), cost=EXP_COST)


@sigmoid.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference) -> BlobReference:
    return net.SigmoidGradient([out, dy])


@operator("SigmoidGradient", in_place=[(1, 0)])
def sigmoid_gradient(y: Floats, dy: Floats, *, out: Tensor) -> Launches:
    """Give `dy * y * (1 - y)`, where `y` is the output of Sigmoid."""
    yield _sigmoid_gradient.over(y.size, y.ravel(), ends(dy, out))


@operator("Tanh", in_place=True)
def tanh(x: Floats, *, out: Tensor) -> Launches:
    """Give the hyperbolic tangent of `x`."""
    yield _tanh.over(x.size, ends(x, out), cost=EXP_COST)


@tanh.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference) -> BlobReference:
    return net.TanhGradient([out, dy])


@operator("TanhGradient", in_place=[(1, 0)])
def tanh_gradient(y: Floats, dy: Floats, *, out: Tensor) -> Launches:
    """Give `dy * (1 - y * y)`, where `y` is the output of Tanh."""
    yield _tanh_gradient.over(y.size, y.ravel(), ends(dy, out))


@operator("LeakyRelu", in_place=True)
def leaky_relu(x: Floats, *, alpha: float = 0.01, out: Tensor) -> Launches:
    """Multiply the negative elements of `x` by `alpha`."""
    yield _leaky_relu.over(x.size, ends(x, out), np.float32(alpha))


@leaky_relu.gradient
def _(
    net: Net, dy: BlobReference, *, x: BlobReference, out: BlobReference, alpha: float
) -> BlobReference:
    # Only a positive slope leaves the input's sign in the output.
    return net.LeakyReluGradient([out if alpha > 0 else x, dy], alpha=alpha)


@operator("LeakyReluGradient", in_place=[(1, 0)])
def leaky_relu_gradient(y: Floats, dy: Floats, *, alpha: float = 0.01, out: Tensor) -> Launches:
    """Multiply `dy` by `alpha` where `y`, the output of LeakyRelu, is negative."""
    yield _leaky_relu_gradient.over(y.size, y.ravel(), ends(dy, out), np.float32(alpha))


@operator("Elu", in_place=True)
def elu(x: Floats, *, alpha: float = 1.0, out: Tensor) -> Launches:
    """Replace the negative elements of `x` with `alpha * (exp(x) - 1)`."""
    yield _elu.over(x.size, ends(x, out), np.float32(alpha), cost=EXP_COST)


@elu.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference, alpha: float) -> BlobReference:
    return net.EluGradient([out, dy], alpha=alpha)


@operator("EluGradient", in_place=[(1, 0)])
def elu_gradient(y: Floats, dy: Floats, *, alpha: float = 1.0, out: Tensor) -> Launches:
    """Multiply `dy` by `y + alpha` where `y`, the output of Elu, is negative."""
    yield _elu_gradient.over(y.size, y.ravel(), ends(dy, out), np.float32(alpha))


for _op in (relu, sigmoid, tanh, leaky_relu, elu):
    _op.infer(like_input)
for _op in (relu_gradient, sigmoid_gradient, tanh_gradient, leaky_relu_gradient, elu_gradient):
    _op.infer(same_shapes)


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
    dy: Floats, x: Floats, slope: Floats, *, order: Order = "NCHW", out: Sequence[Tensor]
) -> Launches:
    """Give the gradients of PRelu's inputs `x` and `slope`, from `dy`, that of its output."""
    shape = _by_channel(x.shape, slope.size, order)

    def slope_terms(terms: Tensor) -> Launches:
        yield functools.partial(np.minimum, x.reshape(shape), ZERO, out=terms)
        yield from multiply_into(terms, dy.reshape(shape), terms)

    yield from _sloped(x, dy, slope, order, out[0])
    yield from unbroadcast(slope_terms, shape, out[1].reshape(1, slope.size, 1))


@prelu_gradient.infer
def _(dy: TensorSpec, x: TensorSpec, slope: TensorSpec) -> list[TensorSpec]:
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


# Some kernels add zero to what they let through. Otherwise, in place, the compiler would skip
# the unchanged elements with masked stores, which are several times slower than plain ones.


@kernel
def _relu(start: int, stop: int, xy: Ends) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        y[i] = ZERO if x[i] < 0 else x[i] + ZERO


@kernel
def _relu_gradient(start: int, stop: int, y: Tensor, gradients: Ends) -> None:
    y, (dy, dx) = y[start:stop], span(gradients, start, stop)
    for i in range(len(dx)):
        above = dy[i] + ZERO
        dx[i] = above if y[i] > 0 else ZERO


@kernel
def _sigmoid(start: int, stop: int, xy: Ends) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        y[i] = logistic(x[i])


@kernel
def _sigmoid_gradient(start: int, stop: int, y: Tensor, gradients: Ends) -> None:
    y, (dy, dx) = y[start:stop], span(gradients, start, stop)
    for i in range(len(dx)):
        dx[i] = dy[i] * y[i] * (ONE - y[i])


@kernel
def _tanh(start: int, stop: int, xy: Ends) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        y[i] = hyperbolic_tangent(x[i])


@kernel
def _tanh_gradient(start: int, stop: int, y: Tensor, gradients: Ends) -> None:
    y, (dy, dx) = y[start:stop], span(gradients, start, stop)
    for i in range(len(dx)):
        dx[i] = dy[i] * (ONE - y[i] * y[i])


@kernel
def _leaky_relu(start: int, stop: int, xy: Ends, alpha: np.float32) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        y[i] = x[i] * (alpha if x[i] < 0 else ONE)


@kernel
def _leaky_relu_gradient(
    start: int, stop: int, y: Tensor, gradients: Ends, alpha: np.float32
) -> None:
    y, (dy, dx) = y[start:stop], span(gradients, start, stop)
    for i in range(len(dx)):
        dx[i] = dy[i] * (alpha if y[i] < 0 else ONE)


@kernel
def _elu(start: int, stop: int, xy: Ends, alpha: np.float32) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        value = x[i] + ZERO
        curved = alpha * (exp_of_negative(-abs(value)) - ONE)
        y[i] = curved if value < 0 else value


@kernel
def _elu_gradient(start: int, stop: int, y: Tensor, gradients: Ends, alpha: np.float32) -> None:
    y, (dy, dx) = y[start:stop], span(gradients, start, stop)
    for i in range(len(dx)):
        dx[i] = dy[i] * (y[i] + alpha if y[i] < 0 else ONE)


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
