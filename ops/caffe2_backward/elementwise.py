"""Caffe2's gradients of the operators that work element by element."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from blobnet.ops.caffe2_backward.aliases import restate
from blobnet.ops.common import check_same_type, same_shapes
from blobnet.ops.elementwise.arithmetic import multiply_into
from blobnet.ops.elementwise.broadcasts import Broadcast, aligned_shapes, sum_into, unbroadcast
from blobnet.ops.elementwise.casts import copy
from blobnet.ops.elementwise.extremes import keep_where_equal
from blobnet.ops.shapes.channels import Order
from blobnet.runtime import (
    MANY,
    Error,
    Floats,
    Launches,
    Numbers,
    Reals,
    Shape,
    Tensor,
    TensorSpec,
    operator,
)

restate("CopyOnDeviceLike", copy, "x like")


def _declare_slope(name: str, slope: Callable[[Tensor], Any], *, dy_first: bool = False) -> None:
    def from_x_and_dy(x: Reals, dy: Reals, *, out: Tensor) -> None:
        check_same_type(x, dy)
        np.multiply(dy, slope(x), out)

    def from_dy_and_x(dy: Reals, x: Reals, *, out: Tensor) -> None:
        from_x_and_dy(x, dy, out=out)

    function = from_dy_and_x if dy_first else from_x_and_dy
    function.__doc__ = f"Multiply `dy` by the slope of {name} at `x`."
    operator(f"{name}Gradient", in_place="any")(function).infer(same_shapes)


_declare_slope("Sin", np.cos)
_declare_slope("Cos", lambda x: -np.sin(x))
_declare_slope("Tan", lambda x: np.cos(x) ** -2)
_declare_slope("Asin", lambda x: (1 - x * x) ** -0.5)
_declare_slope("Acos", lambda x: -((1 - x * x) ** -0.5))
_declare_slope("Atan", lambda x: 1 / (1 + x * x))
_declare_slope("Sinh", np.cosh, dy_first=True)
_declare_slope("Cosh", np.sinh, dy_first=True)
_declare_slope("Log1p", lambda x: 1 / (1 + x))
_declare_slope("Erf", lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x))


@operator("SoftplusGradient", in_place=[(1, 0)])
def softplus_gradient(y: Reals, dy: Reals, *, out: Tensor) -> None:
    """Multiply `dy` by the slope that Softplus has where it gives `y`."""
    check_same_type(y, dy)
    np.multiply(dy, -np.expm1(-y), out)


@operator("HardSigmoidGradient", in_place=[(1, 0)])
def hard_sigmoid_gradient(
    y: Reals, dy: Reals, *, alpha: float = 0.2, beta: float = 0.5, out: Tensor
) -> None:
    """Multiply `dy` by the slope that HardSigmoid has where it gives `y`."""
    check_same_type(y, dy)
    out[...] = np.where((y > 0) & (y < 1), dy * alpha, 0)


softplus_gradient.infer(same_shapes)
hard_sigmoid_gradient.infer(same_shapes)


def _declare_extreme(name: str) -> None:
    def gradient(y: Reals, dy: Reals, *xs: Reals, out: Sequence[Tensor]) -> Launches:
        for x, dx in zip(xs, out, strict=True):
            yield from keep_where_equal(dy, x, y, out=dx)

    gradient.__doc__ = f"Give `dy` to each of the inputs of {name} where it equals the output, `y`."

    @operator(f"{name}Gradient", inputs=(3, MANY), outputs=(1, MANY))(gradient).infer
    def _(y: TensorSpec, dy: TensorSpec, *xs: TensorSpec, outputs: int) -> list[TensorSpec]:
        _check_outputs(outputs, len(xs))
        return [same_shapes(dy, y, *xs)] * outputs


_declare_extreme("Max")
_declare_extreme("Min")


@operator("WeightedSumGradient", inputs=(3, MANY), outputs=(1, MANY))
def weighted_sum_gradient(
    dy: Floats, *terms: Floats, grad_on_w: bool = False, out: Sequence[Tensor]
) -> Launches:
    """Give the gradients of WeightedSum's tensors, and then with `grad_on_w` of its weights."""
    dy, xs, weights = dy.ravel(), terms[::2], terms[1::2]
    for weight, dx in zip(weights, out, strict=False):
        yield from multiply_into(dy, weight.ravel(), dx.ravel())
    for x, dweight in zip(xs, out[len(xs) :], strict=False):
        products = functools.partial(multiply_into, dy, x.ravel())
        yield from unbroadcast(products, dy.shape, dweight.ravel())


@weighted_sum_gradient.infer
def _(dy: TensorSpec, *terms: TensorSpec, grad_on_w: bool, outputs: int) -> list[TensorSpec]:
    xs, weights = terms[::2], terms[1::2]
    if len(xs) != len(weights) or any(weight.size != 1 for weight in weights):
        raise Error("each tensor must be followed by its weight, which has one element")
    same_shapes(dy, *xs)
    _check_outputs(outputs, len(terms) if grad_on_w else len(xs))
    return [*xs, *[TensorSpec([1])] * len(weights)]


def _check_outputs(count: int, wanted: int) -> None:
    if count != wanted:
        raise Error(f"it gives {wanted} gradients, but has {count} outputs")


@operator("SumReduceLike")
def sum_reduce_like(
    a: Numbers, b: Tensor, *, axis: int = -1, axis_str: str = "", order: Order = "NCHW", out: Tensor
) -> Launches:
    """Sum `a` to the shape of `b`, which lies among its dimensions as with Add's `broadcast`."""
    yield from sum_into(a, out.reshape(_placed(a.shape, b.shape, axis, axis_str, order)))


@sum_reduce_like.infer
def _(a: TensorSpec, b: TensorSpec, *, axis: int, axis_str: str, order: Order) -> TensorSpec:
    _placed(a.shape, b.shape, axis, axis_str, order)
    return TensorSpec(b.shape, a.dtype)


def _placed(a: Shape, b: Shape, axis: int, axis_str: str, order: Order) -> Shape:
    how = Broadcast(broadcast=True, axis=axis, axis_str=axis_str, order=order)
    return aligned_shapes(a, b, how)[1]
