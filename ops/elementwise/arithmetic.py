"""Add, Sub, Mul and Div, and the sums and scalings that gradients and optimizers are made of."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from blobnet.ops.common import check_same_type, copy_elements, like_input, same_shapes
from blobnet.ops.elementwise.broadcasts import (
    BROADCASTING,
    Broadcast,
    aligned,
    broadcast_spec,
    sum_into,
    unbroadcast,
)
from blobnet.ops.elementwise.elements import Numeric
from blobnet.ops.elementwise.in_place import Ends, accumulator, ends, span
from blobnet.runtime import (
    MANY,
    BlobReference,
    Error,
    Floats,
    Launches,
    Net,
    Numbers,
    Operator,
    Reals,
    Shape,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)

Combine = Callable[[Tensor, Tensor, Tensor], Launches]
Pair = Sequence[Tensor]


def _combiner(ufunc: np.ufunc, *, commutes: bool = False) -> Combine:
    """Make `combine(a, b, out)`, which applies `ufunc` to tensors with equally many dimensions.

    Kernels serve float32 in the common layouts. NumPy serves the rest, and needs no compiling.
    """

    def by_element(start: int, stop: int, ay: Ends, b: Tensor) -> None:
        (a, y), b = span(ay, start, stop), b[start:stop]
        for i in range(len(y)):
            y[i] = ufunc(a[i], b[i])

    def by_scalar(start: int, stop: int, ay: Ends, b: Tensor) -> None:
        (a, y), value = span(ay, start, stop), b[0]
        for i in range(len(y)):
            y[i] = ufunc(a[i], value)

    def by_row(start: int, stop: int, ay: Ends, b: Tensor) -> None:
        for row in range(start, stop):
            a, other, y = ay[0][row], b[row % len(b)], ay[-1][row]
            if len(other) == 1:
                value = other[0]
                for i in range(len(y)):
                    y[i] = ufunc(a[i], value)
            else:
                for i in range(len(y)):
                    y[i] = ufunc(a[i], other[i])

    elements, scalar, rows = kernel(by_element), kernel(by_scalar), kernel(by_row)

    def combine(a: Tensor, b: Tensor, out: Tensor) -> Launches:
        if commutes and (a.size < b.size or np.may_share_memory(b, out)):
            a, b = b, a
        suits_kernels = out.dtype == np.float32 and out.size and a.shape == out.shape
        if suits_kernels and b.shape == out.shape:
            yield elements.over(out.size, ends(a, out), b.ravel())
        elif suits_kernels and b.size == 1:
            yield scalar.over(out.size, ends(a, out), b.ravel())
        elif suits_kernels and (width := _row_width(out.shape, b.shape)):
            operand = b.reshape(-1, width if b.shape[-1] > 1 else 1)
            yield rows.over(out.size // width, ends(a, out, (-1, width)), operand, cost=width)
        else:
            yield functools.partial(ufunc, a, b, out=out)

    return combine


def _row_width(whole: Shape, part: Shape) -> int | None:
    """Cut `whole` into rows that each meet all of `part`, or its elements one by one in a cycle."""
    wide = [axis for axis, dim in enumerate(part) if dim != 1]
    run = slice(wide[0], wide[-1] + 1)
    if part[run] != whole[run]:
        return None
    return math.prod(whole[run] if run.stop == len(whole) else whole[run.stop :])


add_into = _combiner(np.add, commutes=True)
subtract_into = _combiner(np.subtract)
multiply_into = _combiner(np.multiply, commutes=True)
_divide_reals_into = _combiner(np.divide)


def divide_into(a: Tensor, b: Tensor, out: Tensor) -> Launches:
    if out.dtype.kind == "f":
        yield from _divide_reals_into(a, b, out)
    else:
        yield functools.partial(_divide_integers, a, b, out)


def check_divisor(b: Tensor, out: Tensor) -> None:
    if out.size and not b.all():
        raise Error("it divides an integer by zero")


def _divide_integers(a: Tensor, b: Tensor, out: Tensor) -> None:
    check_divisor(b, out)
    # NumPy's division rounds down, but the remainder from `fmod` is that of truncation.
    np.floor_divide(a - np.fmod(a, b), b, out=out)


def scale_into(x: Tensor, factor: float, out: Tensor) -> Launches:
    yield _scale.over(x.size, ends(x, out), x.dtype.type(factor))


def fold(combine: Combine, xs: Sequence[Tensor], out: Tensor) -> Launches:
    """Combine tensors that broadcast to the shape of `out`, from left to right."""
    check_same_type(*xs)
    total, result = xs[0], accumulator(out, *xs[2:])
    for x in xs[1:]:
        yield from combine(total, x, result)
        total = result
    yield from copy_elements(total, out)


# The four operations


def _declare(name: str, combine: Combine, doc: str) -> Operator:
    def apply(a: Numeric, b: Numeric, *, out: Tensor, **how: Unpack[Broadcast]) -> Launches:
        yield from combine(*aligned(a, b, how), out)

    apply.__doc__ = doc + BROADCASTING
    declared = operator(name, in_place=[(0, 0), (1, 0)])(apply)
    declared.infer(broadcast_spec)
    return declared


add = _declare("Add", add_into, "Add `a` and `b`.")
sub = _declare("Sub", subtract_into, "Subtract `b` from `a`.")
mul = _declare("Mul", multiply_into, "Multiply `a` by `b`.")
div = _declare("Div", divide_into, "Divide `a` by `b`. Integers are truncated toward zero.")


def _shaped_as(x: BlobReference, out: BlobReference, dy: BlobReference) -> BlobReference:
    """Give a blob with the shape of `x`. If `x` was overwritten, `dy` spares keeping a copy."""
    return dy if x == out else x


@add.gradient
def _(net: Net, dy: BlobReference, *, inputs: Any, out: BlobReference, **how: Any) -> Any:
    return net.AddGradient([dy, *(_shaped_as(x, out, dy) for x in inputs)], 2, **how)


@sub.gradient
def _(net: Net, dy: BlobReference, *, inputs: Any, out: BlobReference, **how: Any) -> Any:
    return net.SubGradient([dy, *(_shaped_as(x, out, dy) for x in inputs)], 2, **how)


@mul.gradient
def _(net: Net, dy: BlobReference, *, a: BlobReference, b: BlobReference, **how: Any) -> Any:
    return net.MulGradient([dy, a, b], 2, **how)


@div.gradient
def _(
    net: Net,
    dy: BlobReference,
    *,
    a: BlobReference,
    b: BlobReference,
    out: BlobReference,
    **how: Any,
) -> Any:
    return net.DivGradient([dy, _shaped_as(a, out, dy), b, out], 2, **how)


# Where the forward operator ran in place, Caffe2's backward pass does too.
_OVER_DY = [(0, 0), (0, 1)]


def _sparing(dy: Tensor, da: Tensor, for_a: Launches, for_b: Launches) -> Launches:
    """Fill both gradients, and last the one that overwrites `dy`."""
    for launches in (for_b, for_a) if np.may_share_memory(dy, da) else (for_a, for_b):
        yield from launches


@operator("AddGradient", outputs=2, in_place=_OVER_DY)
def add_gradient(
    dy: Numbers, a: Numbers, b: Numbers, *, out: Pair, **how: Unpack[Broadcast]
) -> Launches:
    """Give the gradients of Add's inputs `a` and `b`, from `dy`, that of its output."""
    check_same_type(dy, a, b)
    for gradient in aligned(out[0], out[1], how):
        yield from sum_into(dy, gradient)


@operator("SubGradient", outputs=2, in_place=_OVER_DY)
def sub_gradient(
    dy: Numbers, a: Numbers, b: Numbers, *, out: Pair, **how: Unpack[Broadcast]
) -> Launches:
    """Give the gradients of Sub's inputs `a` and `b`, from `dy`, that of its output."""
    yield from add_gradient(dy, a, b, out=out, **how)
    yield from scale_into(out[1], -1, out[1])


@operator("MulGradient", outputs=2, in_place=_OVER_DY)
def mul_gradient(
    dy: Numbers, a: Numbers, b: Numbers, *, out: Pair, **how: Unpack[Broadcast]
) -> Launches:
    """Give the gradients of Mul's inputs `a` and `b`, from `dy`, that of its output."""
    check_same_type(dy, a, b)
    (a, b), (da, db) = aligned(a, b, how), aligned(out[0], out[1], how)
    for_a = unbroadcast(functools.partial(multiply_into, dy, b), dy.shape, da)
    for_b = unbroadcast(functools.partial(multiply_into, dy, a), dy.shape, db)
    yield from _sparing(dy, da, for_a, for_b)


@operator("DivGradient", outputs=2, in_place=_OVER_DY)
def div_gradient(
    dy: Reals, a: Reals, b: Reals, y: Reals, *, out: Pair, **how: Unpack[Broadcast]
) -> Launches:
    """Give the gradients of Div's inputs `a` and `b`, from its output `y` and that one's, `dy`."""
    check_same_type(dy, a, b, y)
    (a, b), (da, db) = aligned(a, b, how), aligned(out[0], out[1], how)
    for_a = unbroadcast(functools.partial(divide_into, dy, b), dy.shape, da)
    for_b = unbroadcast(functools.partial(multiply_into, dy, y), dy.shape, db)
    yield from _sparing(dy, da, for_a, for_b)
    yield from divide_into(db, b, db)
    yield from scale_into(db, -1, db)


def operand_specs(
    dy: TensorSpec, a: TensorSpec, b: TensorSpec, y: TensorSpec | None, **how: Unpack[Broadcast]
) -> list[TensorSpec]:
    """The inference rule of the gradient of an operator that broadcasts."""
    if {dy.shape, (y or dy).shape} != {broadcast_spec(a, b, **how).shape}:
        raise Error("the gradient from above must have the shape of the forward result")
    return [a, b]


for _gradient in (add_gradient, sub_gradient, mul_gradient, div_gradient):
    _gradient.infer(operand_specs)


# Sums and scalings


@operator("Sum", in_place=True)
def sum_tensors(*xs: Numbers, out: Tensor) -> Launches:
    """Add tensors of one shape and type."""
    yield from fold(add_into, xs, out)


sum_tensors.infer(same_shapes)


@sum_tensors.gradient
def _(net: Net, dy: BlobReference, *, xs: Sequence[BlobReference]) -> list[BlobReference]:
    return [dy] * len(xs)


@operator("Scale", in_place=True)
def scale_tensor(x: Reals, *, scale: float = 1.0, out: Tensor) -> Launches:
    """Multiply every element of `x` by `scale`."""
    yield from scale_into(x, scale, out)


scale_tensor.infer(like_input)


@scale_tensor.gradient
def _(net: Net, dy: BlobReference, *, scale: float) -> BlobReference:
    return net.Scale(dy, scale=scale)


@operator("WeightedSum", inputs=(2, MANY), in_place=True)
def weighted_sum(*terms: Floats, grad_on_w: bool = False, out: Tensor) -> Launches:
    """Give `x0 * w0 + x1 * w1 + ...`, from inputs in that order. Each weight is one element.

    The weights get gradients only with `grad_on_w`.
    """
    xs, weights = [x.ravel() for x in terms[::2]], [w.ravel() for w in terms[1::2]]
    result = accumulator(out, *terms[4:])
    total: Tensor = xs[0]
    weight = weights[0]
    if len(xs) == 1:
        yield from multiply_into(total, weight, result.ravel())
    for x, next_weight in zip(xs[1:], weights[1:], strict=True):
        yield _weighted_pair.over(x.size, ends(total, result), weight, x, next_weight)
        total, weight = result, np.ones(1, np.float32)
    yield from copy_elements(result, out)


@weighted_sum.infer
def _(*terms: TensorSpec) -> TensorSpec:
    if len(terms) % 2 or any(weight.size != 1 for weight in terms[1::2]):
        raise Error("each tensor must be followed by its weight, which has one element")
    return same_shapes(*terms[::2])


@weighted_sum.gradient
def _(
    net: Net, dy: BlobReference, *, terms: Sequence[BlobReference], grad_on_w: bool
) -> list[BlobReference | None]:
    gradients: list[BlobReference | None] = []
    for x, weight in zip(terms[::2], terms[1::2], strict=False):
        if grad_on_w:
            gradients += net.MulGradient([dy, x, weight], 2, broadcast=True)
        else:
            gradients += [net.WeightedSum([dy, weight]), None]
    return gradients


@kernel
def _scale(start: int, stop: int, xy: Ends, factor: float) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        y[i] = x[i] * factor


@kernel
def _weighted_pair(start: int, stop: int, ay: Ends, wa: Tensor, b: Tensor, wb: Tensor) -> None:
    (a, y), b = span(ay, start, stop), b[start:stop]
    a_weight, b_weight = wa[0], wb[0]
    for i in range(len(y)):
        y[i] = a[i] * a_weight + b[i] * b_weight
