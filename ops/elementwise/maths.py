"""Mathematical functions of each element."""

import functools

import numpy as np

from blobnet.ops.common import check_same_type, like_input, same_shapes
from blobnet.ops.elementwise.arithmetic import multiply_into
from blobnet.ops.elementwise.elements import Numeric
from blobnet.runtime import BlobReference, Launches, Net, Reals, Tensor, operator


@operator("Exp", in_place=True)
def exp(x: Reals, *, out: Tensor) -> Launches:
    """Raise e to the power `x`."""
    yield functools.partial(np.exp, x, out)


exp.infer(like_input)


@exp.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference) -> BlobReference:
    return net.Mul([dy, out])


@operator("Log", in_place=True)
def log(x: Reals, *, out: Tensor) -> Launches:
    """Give the natural logarithm of `x`."""
    yield functools.partial(np.log, x, out)


log.infer(like_input)


@log.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.Div([dy, x])


@operator("Expm1", in_place=True)
def expm1(x: Reals, *, out: Tensor) -> Launches:
    """Give `exp(x) - 1`, precisely even where `x` is tiny."""
    yield functools.partial(np.expm1, x, out)


expm1.infer(like_input)


@expm1.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.Mul([dy, net.Exp(x)])


@operator("Log1p", in_place=True)
def log1p(x: Reals, *, out: Tensor) -> Launches:
    """Give `log(1 + x)`, precisely even where `x` is tiny."""
    yield functools.partial(np.log1p, x, out)


log1p.infer(like_input)


@log1p.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.Div([dy, net.Affine(x, shift=1.0)])


@operator("Sqr", in_place=True)
def sqr(x: Reals, *, out: Tensor) -> Launches:
    """Give the square of `x`."""
    yield functools.partial(np.square, x, out)


sqr.infer(like_input)


@sqr.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.Scale(net.Mul([dy, x]), scale=2.0)


@operator("Sqrt", in_place=True)
def sqrt(x: Reals, *, out: Tensor) -> Launches:
    """Give the square root of `x`."""
    yield functools.partial(np.sqrt, x, out)


sqrt.infer(like_input)


@sqrt.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference) -> BlobReference:
    return net.Scale(net.Div([dy, out]), scale=0.5)


@operator("Negative", in_place=True)
def negative(x: Numeric, *, out: Tensor) -> Launches:
    """Give `-x`."""
    yield functools.partial(np.negative, x, out)


negative.infer(like_input)


@negative.gradient
def _(net: Net, dy: BlobReference) -> BlobReference:
    return net.Negative(dy)


@operator("Abs")
def absolute(x: Numeric, *, out: Tensor) -> Launches:
    """Give the absolute value of `x`. Its gradient at zero is zero."""
    yield functools.partial(np.absolute, x, out)


absolute.infer(like_input)


@absolute.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.AbsGradient([x, dy])


@operator("AbsGradient")
def absolute_gradient(x: Reals, dy: Reals, *, out: Tensor) -> Launches:
    """Multiply `dy` by the sign of `x`, the input of Abs."""
    check_same_type(x, dy)
    yield functools.partial(np.sign, x, out)
    yield from multiply_into(out, dy, out)


absolute_gradient.infer(same_shapes)


# Steps, which are flat wherever they have a slope


@operator("Sign", in_place=True)
def sign(x: Numeric, *, out: Tensor) -> Launches:
    """Give -1, 0 or 1, by the sign of `x`. NaN stays NaN."""
    yield functools.partial(np.sign, x, out)


@operator("Floor", in_place=True)
def floor(x: Reals, *, out: Tensor) -> Launches:
    """Round `x` down to a whole number."""
    yield functools.partial(np.floor, x, out)


@operator("Ceil", in_place=True)
def ceil(x: Reals, *, out: Tensor) -> Launches:
    """Round `x` up to a whole number."""
    yield functools.partial(np.ceil, x, out)


@operator("Round", in_place=True)
def round_to_nearest(x: Reals, *, out: Tensor) -> Launches:
    """Round `x` to the nearest whole number, and a half to the even one."""
    yield functools.partial(np.rint, x, out)


def _flat(net: Net, dy: BlobReference) -> BlobReference:
    return net.ZerosLike(dy)


for _op in (sign, floor, ceil, round_to_nearest):
    _op.infer(like_input)
    _op.gradient(_flat)
