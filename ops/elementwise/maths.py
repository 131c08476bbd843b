"""Mathematical functions of each element."""

import functools
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from blobnet.ops.common import ZERO, like_input, same_shapes
from blobnet.ops.elementwise.arithmetic import fold, multiply_into, operand_specs
from blobnet.ops.elementwise.broadcasting import Broadcast, aligned, broadcast_spec, unbroadcast
from blobnet.ops.elementwise.in_place import Ends, ends, span
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Launches,
    Net,
    Numbers,
    Reals,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)

_LARGEST = float(np.finfo(np.float32).max)


@operator("Exp", in_place=True)
def exp(x: Floats, *, out: Tensor) -> Launches:
    """Raise e to the power `x`."""
    yield functools.partial(np.exp, x, out)


@exp.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference) -> BlobReference:
    return net.Mul([dy, out])


@operator("Log", in_place=True)
def log(x: Floats, *, out: Tensor) -> Launches:
    """Give the natural logarithm of `x`."""
    yield functools.partial(np.log, x, out)


@log.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.Div([dy, x])


@operator("Sqr", in_place=True)
def sqr(x: Floats, *, out: Tensor) -> Launches:
    """Give the square of `x`."""
    yield functools.partial(np.square, x, out)


@sqr.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.Scale(net.Mul([dy, x]), scale=2.0)


@operator("Sqrt", in_place=True)
def sqrt(x: Reals, *, out: Tensor) -> Launches:
    """Give the square root of `x`."""
    yield functools.partial(np.sqrt, x, out)


@sqrt.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference) -> BlobReference:
    return net.Scale(net.Div([dy, out]), scale=0.5)


@operator("Negative", in_place=True)
def negative(x: Numbers, *, out: Tensor) -> Launches:
    """Give `-x`."""
    yield functools.partial(np.negative, x, out)


@negative.gradient
def _(net: Net, dy: BlobReference) -> BlobReference:
    return net.Negative(dy)


@operator("Abs")
def absolute(x: Floats, *, out: Tensor) -> Launches:
    """Give the absolute value of `x`. Its gradient at zero is zero."""
    yield functools.partial(np.absolute, x, out)


@absolute.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.AbsGradient([x, dy])


@operator("AbsGradient")
def absolute_gradient(x: Floats, dy: Floats, *, out: Tensor) -> Launches:
    """Multiply `dy` by the sign of `x`, the input of Abs."""
    yield functools.partial(np.sign, x, out)
    yield from multiply_into(out, dy, out)


@operator("Clip", in_place=True)
def clip(x: Floats, *, min: float = -_LARGEST, max: float = _LARGEST, out: Tensor) -> Launches:
    """Bring each element of `x` within `min` and `max`. No gradient flows at either bound."""
    yield _clip.over(x.size, ends(x, out), np.float32(min), np.float32(max))


@clip.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference, min: float, max: float) -> BlobReference:
    return net.ClipGradient([out, dy], min=min, max=max)


@operator("ClipGradient", in_place=[(1, 0)])
def clip_gradient(
    y: Floats, dy: Floats, *, min: float = -_LARGEST, max: float = _LARGEST, out: Tensor
) -> Launches:
    """Keep `dy` where `y`, the output of Clip, lies strictly between `min` and `max`."""
    yield _clip_gradient.over(y.size, y.ravel(), ends(dy, out), np.float32(min), np.float32(max))


for _op in (exp, log, sqr, sqrt, negative, absolute, clip):
    _op.infer(like_input)
for _op in (absolute_gradient, clip_gradient):
    _op.infer(same_shapes)


@kernel
def _clip(start: int, stop: int, xy: Ends, low: np.float32, high: np.float32) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        raised = low if x[i] < low else x[i]
        y[i] = high if raised > high else raised


@kernel
def _clip_gradient(
    start: int, stop: int, y: Tensor, gradients: Ends, low: np.float32, high: np.float32
) -> None:
    y, (dy, dx) = y[start:stop], span(gradients, start, stop)
    for i in range(len(dx)):
        above = dy[i]
        dx[i] = above if (low < y[i]) & (y[i] < high) else ZERO


# Powers


@operator("Pow", in_place=[(0, 0), (1, 0)])
def power(
    a: Floats,
    b: Floats | None = None,
    *,
    exponent: float | None = None,
    out: Tensor,
    **how: Unpack[Broadcast],
) -> Launches:
    """Raise `a` to the power `b`, which broadcasts as in Add, or else to the power `exponent`."""
    operands = (a, exponent) if b is None else aligned(a, b, how)
    yield functools.partial(np.power, *operands, out)


@power.infer
def _(
    a: TensorSpec, b: TensorSpec | None, *, exponent: float | None, **how: Unpack[Broadcast]
) -> TensorSpec:
    if b is None and exponent is None:
        raise Error("it needs a second input, or the argument `exponent`")
    return a if b is None else broadcast_spec(a, b, **how)


@power.gradient
def _(net: Net, dy: BlobReference, *, a: BlobReference, b: BlobReference | None, **how: Any) -> Any:
    exponent = how.pop("exponent")
    if b is not None:
        return net.PowGradient([dy, a, b], 2, **how)
    # With an exponent of 0, the formula would give 0 times infinity at 0.
    term = net.Mul([dy, net.Pow(a, exponent=exponent - 1)]) if exponent else dy
    return net.Scale(term, scale=exponent)


@operator("PowGradient", outputs=2)
def power_gradient(
    dy: Floats, a: Floats, b: Floats, *, out: Sequence[Tensor], **how: Unpack[Broadcast]
) -> Launches:
    """Give the gradients of Pow's inputs `a` and `b`, from `dy`, that of its output."""
    (a, b), (da, db) = aligned(a, b, how), aligned(out[0], out[1], how)

    def by_base(terms: Tensor) -> Launches:
        yield lambda: np.multiply(dy, np.where(b == 0, 0, b * a ** (b - 1)), terms)

    def by_exponent(terms: Tensor) -> Launches:
        yield lambda: np.multiply(dy, np.where((a == 0) & (b > 0), 0, a**b * np.log(a)), terms)

    yield from unbroadcast(by_base, dy.shape, da)
    yield from unbroadcast(by_exponent, dy.shape, db)


power_gradient.infer(operand_specs)


# Extremes


def _declare_extreme(name: str, ufunc: np.ufunc, which: str) -> None:
    def combine(a: Tensor, b: Tensor, out: Tensor) -> Launches:
        yield functools.partial(ufunc, a, b, out=out)

    def extreme(*xs: Floats, out: Tensor) -> Launches:
        yield from fold(combine, xs, out)

    def gradient(
        net: Net, dy: BlobReference, *, xs: Sequence[BlobReference], out: BlobReference
    ) -> list[BlobReference]:
        return [net.KeepWhereEqual([dy, x, out]) for x in xs]

    extreme.__doc__ = (
        f"Give the {which} of tensors of one shape, element by element.\n\n"
        "Each input that ties for it gets the whole gradient."
    )
    declared = operator(name, in_place=True)(extreme)
    declared.infer(same_shapes)
    declared.gradient(gradient)


_declare_extreme("Max", np.maximum, "largest")
_declare_extreme("Min", np.minimum, "smallest")


@operator("KeepWhereEqual")
def keep_where_equal(x: Floats, a: Floats, b: Floats, *, out: Tensor) -> Launches:
    """Keep `x` where `a` equals `b`, and give zero elsewhere. It differentiates Max and Min."""
    yield _keep_where_equal.over(x.size, x.ravel(), a.ravel(), b.ravel(), out.ravel())


keep_where_equal.infer(same_shapes)


@kernel
def _keep_where_equal(start: int, stop: int, x: Tensor, a: Tensor, b: Tensor, y: Tensor) -> None:
    x, a, b, y = x[start:stop], a[start:stop], b[start:stop], y[start:stop]
    for i in range(len(y)):
        value = x[i]
        y[i] = value if a[i] == b[i] else ZERO
