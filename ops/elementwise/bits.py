"""Operators on the bits of each element."""

import functools
from typing import Literal

import numpy as np

from blobnet.ops.common import check_same_type
from blobnet.ops.elementwise.broadcasts import broadcast_spec
from blobnet.ops.elementwise.casts import element_type
from blobnet.ops.elementwise.elements import Integers
from blobnet.runtime import Error, Launches, Tensor, TensorSpec, no_gradient, operator


def _combined(a: TensorSpec, b: TensorSpec) -> TensorSpec:
    return broadcast_spec(a, b)


def _declare(name: str, ufunc: np.ufunc, symbol: str) -> None:
    def combine(a: Integers, b: Integers, *, out: Tensor) -> Launches:
        check_same_type(a, b)
        yield functools.partial(ufunc, a, b, out)

    combine.__doc__ = f"Give `a {symbol} b`. The inputs broadcast as in NumPy."
    declared = operator(name)(combine)
    declared.infer(_combined)
    declared.gradient(no_gradient)


_declare("BitwiseAnd", np.bitwise_and, "&")
_declare("BitwiseOr", np.bitwise_or, "|")
_declare("BitwiseXor", np.bitwise_xor, "^")


@operator("BitShift")
def bit_shift(
    a: Integers, b: Integers, *, direction: Literal["LEFT", "RIGHT"], out: Tensor
) -> Launches:
    """Give `a << b` or `a >> b`. The inputs broadcast as in NumPy.

    A count that is negative, or not below the type's width, shifts every bit out.
    """
    check_same_type(a, b)
    yield functools.partial(np.left_shift if direction == "LEFT" else np.right_shift, a, b, out)


bit_shift.infer(_combined)
bit_shift.gradient(no_gradient)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int | str, out: Tensor) -> Launches:
    """Read the bits of `x` as the type `to`, which is given as in Cast and has the same width."""
    yield functools.partial(np.copyto, out, x.view(out.dtype))


@bit_cast.infer
def _(x: TensorSpec, *, to: int | str) -> TensorSpec:
    dtype = element_type(to)
    if dtype.hasobject or x.dtype.hasobject or dtype.itemsize != x.dtype.itemsize:
        raise Error(f"it needs two numeric types of one width, not {x.dtype} and {dtype}")
    return TensorSpec(x.shape, dtype)


bit_cast.gradient(no_gradient)
