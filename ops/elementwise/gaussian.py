"""The error function, and Gelu, which weighs a value by the normal distribution."""

import math
from typing import Literal, TypeAlias

import numpy as np

from blobnet.ops.common import ONE, check_same_type, like_input, same_shapes
from blobnet.ops.elementwise.arithmetic import multiply_into
from blobnet.ops.elementwise.exponentials import EXP_COST, exp_of_negative, logistic, polynomial
from blobnet.ops.elementwise.in_place import Ends, mapped, span
from blobnet.ops.implied import recognise_caffe2s_order
from blobnet.runtime import BlobReference, Launches, Net, Reals, Tensor, kernel, operator

Approximation: TypeAlias = Literal["none", "tanh"]

_COST = 2 * EXP_COST
_HALF, _ROOT_OF_HALF = np.float32(0.5), np.float32(math.sqrt(0.5))
_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
# Gelu's tanh form is `x * sigmoid(x * (_LINEAR + _CUBIC * x * x))`.
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR

# erf(x) / x as a series in x squared, highest power first. It is exact to a float32 up to a half.
_ERF_SERIES = tuple(
    np.float32(2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)))
    for n in reversed(range(7))
)
# log(erfc(x)) / x, as a minimax fit from 0 to 4 by which erfc is off by under 2e-9. Past 4, where
# erfc is itself below float32's precision, it keeps falling.
_LOG_ERFC_FIT = tuple(
    np.float32(coefficient)
    for coefficient in (
        *(-8.6455644e-07, 1.6965366e-05, -0.00014370947, 0.000672606377, -0.00168676976),
        *(0.000143013714, 0.0191800874, -0.102790511, -0.636617038, -1.1283793),
    )
)


@operator("Erf", in_place=True)
def erf(x: Reals, *, out: Tensor) -> Launches:
    """Give the error function of `x`."""
    yield mapped(_erf, np.vectorize(math.erf, [np.float64]), x, out, cost=_COST)


@erf.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    log_slope = net.Affine(net.Sqr(x), scale=-1.0, shift=math.log(2 / math.sqrt(math.pi)))
    return net.Mul([dy, net.Exp(log_slope)])


@operator("Gelu", in_place=True)
def gelu(x: Reals, *, approximate: Approximation = "none", out: Tensor) -> Launches:
    """Give `x * (1 + erf(x / sqrt(2))) / 2`.

    With `approximate="tanh"`, `tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))` stands for the erf.
    """
    if approximate == "tanh":
        yield mapped(_tanh_gelu, lambda x: x * _tanh_gate(x), x, out, cost=_COST)
    else:
        yield mapped(_gelu, lambda x: x * _gate(x), x, out, cost=_COST)


@gelu.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference, approximate: str) -> BlobReference:
    return net.GeluGradient([x, dy], approximate=approximate)


@operator("GeluGradient")
def gelu_gradient(
    x: Reals,
    dy: Reals,
    *,
    approximate: Approximation = "none",
    caffe2_order: bool = False,
    out: Tensor,
) -> Launches:
    """Multiply `dy` by the slope of Gelu at `x`.

    With `caffe2_order`, `dy` comes first. A backward pass of Caffe2's is known without it.
    """
    if caffe2_order:
        x, dy = dy, x
    check_same_type(x, dy)
    if approximate == "tanh":
        yield mapped(_tanh_gelu_slope, _tanh_slope, x, out, cost=_COST)
    else:
        yield mapped(_gelu_slope, _slope, x, out, cost=_COST)
    yield from multiply_into(out, dy, out)


erf.infer(like_input)
gelu.infer(like_input)
gelu_gradient.infer(same_shapes)


# For float64


def _gate(x: Tensor) -> Tensor:
    return np.asarray(np.vectorize(math.erfc, [np.float64])(-x / math.sqrt(2)) / 2)


def _slope(x: Tensor) -> Tensor:
    return np.asarray(_gate(x) + x * _DENSITY_AT_ZERO * np.exp(-x * x / 2))


def _tanh_gate(x: Tensor) -> Tensor:
    return np.asarray(1 / (1 + np.exp(-x * (_LINEAR + _CUBIC * x * x))))


def _tanh_slope(x: Tensor) -> Tensor:
    return np.asarray(_tanh_gate(x) * (1 + _tanh_gate(-x) * x * (_LINEAR + 3 * _CUBIC * x * x)))


# For float32


@kernel
def _erfc_of_positive(x: np.float32) -> np.float32:
    tail: np.float32 = exp_of_negative(x * polynomial(_LOG_ERFC_FIT, x))
    return tail


@kernel
def _normal_cdf(x: np.float32) -> np.float32:
    tail: np.float32 = _HALF * _erfc_of_positive(abs(x) * _ROOT_OF_HALF)
    return tail if x < 0 else ONE - tail


@kernel
def gelu_of(x: np.float32) -> np.float32:
    share: np.float32 = _normal_cdf(x)
    return x * share


@kernel
def tanh_gelu_of(x: np.float32) -> np.float32:
    gate: np.float32 = logistic(x * (np.float32(_LINEAR) + np.float32(_CUBIC) * x * x))
    return x * gate


@kernel
def _erf(start: int, stop: int, xy: Ends) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        value = x[i]
        near, tail = value * polynomial(_ERF_SERIES, value * value), _erfc_of_positive(abs(value))
        far = tail - ONE if value < 0 else ONE - tail
        # Near zero, that difference cancels.
        y[i] = near if abs(value) < _HALF else far


@kernel
def _gelu(start: int, stop: int, xy: Ends) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        y[i] = gelu_of(x[i])


@kernel
def _gelu_slope(start: int, stop: int, xy: Ends) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        density = np.float32(_DENSITY_AT_ZERO) * exp_of_negative(-_HALF * x[i] * x[i])
        y[i] = _normal_cdf(x[i]) + x[i] * density


@kernel
def _tanh_gelu(start: int, stop: int, xy: Ends) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        y[i] = tanh_gelu_of(x[i])


@kernel
def _tanh_gelu_slope(start: int, stop: int, xy: Ends) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        square = x[i] * x[i]
        gate = logistic(x[i] * (np.float32(_LINEAR) + np.float32(_CUBIC) * square))
        steepness = np.float32(_LINEAR) + np.float32(3 * _CUBIC) * square
        y[i] = gate + gate * (ONE - gate) * x[i] * steepness


recognise_caffe2s_order(gelu_gradient, x_at=1)
