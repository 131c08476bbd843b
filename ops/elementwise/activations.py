"""Activations. Most gradients read only the output, and so let them run in place for free."""

import numpy as np

from blobnet.ops.common import ONE, ZERO, like_input, same_shapes
from blobnet.ops.elementwise.exponentials import (
    EXP_COST,
    exp_of_negative,
    hyperbolic_tangent,
    log_of_one_plus,
    logistic,
)
from blobnet.ops.elementwise.in_place import Ends, ends, mapped, span
from blobnet.runtime import (
    BlobReference,
    Floats,
    Launches,
    Net,
    Reals,
    Tensor,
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
def sigmoid(x: Reals, *, out: Tensor) -> Launches:
    """Give `1 / (1 + exp(-x))`."""
    yield mapped(_sigmoid, lambda x: 1 / (1 + np.exp(-x)), x, out, cost=EXP_COST)


@sigmoid.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference) -> BlobReference:
    return net.SigmoidGradient([out, dy])


@operator("SigmoidGradient", in_place=[(1, 0)])
def sigmoid_gradient(y: Reals, dy: Reals, *, out: Tensor) -> Launches:
    """Give `dy * y * (1 - y)`, where `y` is the output of Sigmoid."""
    yield _sigmoid_gradient.over(y.size, y.ravel(), ends(dy, out))


@operator("Tanh", in_place=True)
def tanh(x: Reals, *, out: Tensor) -> Launches:
    """Give the hyperbolic tangent of `x`."""
    yield mapped(_tanh, np.tanh, x, out, cost=EXP_COST)


@tanh.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference) -> BlobReference:
    return net.TanhGradient([out, dy])


@operator("TanhGradient", in_place=[(1, 0)])
def tanh_gradient(y: Reals, dy: Reals, *, out: Tensor) -> Launches:
    """Give `dy * (1 - y * y)`, where `y` is the output of Tanh."""
    yield _tanh_gradient.over(y.size, y.ravel(), ends(dy, out))


@operator("LeakyRelu", in_place=True)
def leaky_relu(x: Reals, *, alpha: float = 0.01, from_left: bool = False, out: Tensor) -> Launches:
    """Multiply the negative elements of `x` by `alpha`.

    The slope at zero is 1, or with `from_left` it is `alpha`.
    """
    yield _leaky_relu.over(x.size, ends(x, out), np.float32(alpha))


@leaky_relu.gradient
def _(
    net: Net,
    dy: BlobReference,
    *,
    x: BlobReference,
    out: BlobReference,
    alpha: float,
    from_left: bool,
) -> BlobReference:
    # Only a positive slope leaves the input's sign in the output.
    return net.LeakyReluGradient([out if alpha > 0 else x, dy], alpha=alpha, from_left=from_left)


@operator("LeakyReluGradient", in_place=[(1, 0)])
def leaky_relu_gradient(
    y: Reals, dy: Reals, *, alpha: float = 0.01, from_left: bool = False, out: Tensor
) -> Launches:
    """Multiply `dy` by `alpha` where `y`, the output of LeakyRelu, is negative."""
    yield _leaky_relu_gradient.over(y.size, y.ravel(), ends(dy, out), np.float32(alpha), from_left)


@operator("Elu", in_place=True)
def elu(x: Reals, *, alpha: float = 1.0, from_left: bool = False, out: Tensor) -> Launches:
    """Replace the negative elements of `x` with `alpha * (exp(x) - 1)`.

    The slope at zero is 1, or with `from_left` it is `alpha`.
    """
    yield mapped(_elu, _elu_formula, x, out, alpha, cost=EXP_COST)


def _elu_formula(x: Tensor, alpha: float) -> Tensor:
    return np.where(x < 0, alpha * np.expm1(x), x)


@elu.gradient
def _(
    net: Net, dy: BlobReference, *, out: BlobReference, alpha: float, from_left: bool
) -> BlobReference:
    return net.EluGradient([out, dy], alpha=alpha, from_left=from_left)


@operator("EluGradient", in_place=[(1, 0)])
def elu_gradient(
    y: Reals, dy: Reals, *, alpha: float = 1.0, from_left: bool = False, out: Tensor
) -> Launches:
    """Multiply `dy` by `y + alpha` where `y`, the output of Elu, is negative."""
    yield _elu_gradient.over(y.size, y.ravel(), ends(dy, out), np.float32(alpha), from_left)


@operator("Softplus", in_place=True)
def softplus(x: Reals, *, out: Tensor) -> Launches:
    """Give `log(1 + exp(x))`."""
    yield mapped(_softplus, lambda x: np.logaddexp(0, x), x, out, cost=2 * EXP_COST)


@softplus.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.Mul([dy, net.Sigmoid(x)])


for _op in (relu, sigmoid, tanh, leaky_relu, elu, softplus):
    _op.infer(like_input)
for _op in (relu_gradient, sigmoid_gradient, tanh_gradient, leaky_relu_gradient, elu_gradient):
    _op.infer(same_shapes)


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
def _is_left(y: float, from_left: bool) -> bool:
    return (y < 0) | (from_left & (y == 0))


@kernel
def _leaky_relu_gradient(
    start: int, stop: int, y: Tensor, gradients: Ends, alpha: np.float32, from_left: bool
) -> None:
    y, (dy, dx) = y[start:stop], span(gradients, start, stop)
    for i in range(len(dx)):
        dx[i] = dy[i] * (alpha if _is_left(y[i], from_left) else ONE)


@kernel
def _elu(start: int, stop: int, xy: Ends, alpha: np.float32) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        value = x[i] + ZERO
        curved = alpha * (exp_of_negative(-abs(value)) - ONE)
        y[i] = curved if value < 0 else value


@kernel
def _elu_gradient(
    start: int, stop: int, y: Tensor, gradients: Ends, alpha: np.float32, from_left: bool
) -> None:
    y, (dy, dx) = y[start:stop], span(gradients, start, stop)
    for i in range(len(dx)):
        dx[i] = dy[i] * (y[i] + alpha if _is_left(y[i], from_left) else ONE)


@kernel
def _softplus(start: int, stop: int, xy: Ends) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        y[i] = (ZERO if x[i] < 0 else x[i]) + log_of_one_plus(exp_of_negative(-abs(x[i])))
