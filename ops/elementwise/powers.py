"""Pow."""

import functools
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from blobnet.ops.common import check_same_type
from blobnet.ops.elementwise.arithmetic import operand_specs
from blobnet.ops.elementwise.broadcasts import Broadcast, aligned, broadcast_spec, unbroadcast
from blobnet.ops.elementwise.in_place import Ends, ends, span
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Net,
    Numbers,
    Reals,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)


@operator("Pow", in_place=[(0, 0), (1, 0)])
def power(
    a: Numbers,
    b: Numbers | None = None,
    *,
    exponent: float | None = None,
    out: Tensor,
    **how: Unpack[Broadcast],
) -> Launches:
    """Raise `a` to the power `b`, which broadcasts as in Add, or else to the power `exponent`.

    A power of integers is truncated toward zero.
    """
    if b is not None:
        a, b = aligned(a, b, how)
    elif (b := np.array(exponent).astype(a.dtype)) != exponent and a.dtype.kind == "i":
        raise Error(f"the exponent of integers must be whole, not {exponent}")
    yield functools.partial(_power_of_reals if a.dtype.kind == "f" else _integer_power, a, b, out)


def _power_of_reals(a: Tensor, b: Tensor, out: Tensor) -> None:
    # GPT-2's activation cubes its input, and NumPy is very slow on negative bases.
    if out.dtype == np.float32 and b.size == 1 and b.item() == 3:
        _cube.over(out.size, ends(a, out))()
    else:
        np.power(a, b, out)


@kernel
def _cube(start: int, stop: int, xy: Ends) -> None:
    x, y = span(xy, start, stop)
    for i in range(len(y)):
        wide = np.float64(x[i])
        y[i] = wide * wide * wide


def _integer_power(a: Tensor, b: Tensor, out: Tensor) -> None:
    is_reciprocal = b < 0
    if (is_reciprocal & (a == 0)).any():
        raise Error("it raises the integer zero to a negative power")
    np.copyto(out, np.where(is_reciprocal, a ** (b & 1) * (abs(a) == 1), a ** np.maximum(b, 0)))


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
    dy: Reals, a: Reals, b: Reals, *, out: Sequence[Tensor], **how: Unpack[Broadcast]
) -> Launches:
    """Give the gradients of Pow's inputs `a` and `b`, from `dy`, that of its output."""
    check_same_type(dy, a, b)
    (a, b), (da, db) = aligned(a, b, how), aligned(out[0], out[1], how)

    def by_base(terms: Tensor) -> Launches:
        yield lambda: np.multiply(dy, np.where(b == 0, 0, b * a ** (b - 1)), terms)

    def by_exponent(terms: Tensor) -> Launches:
        yield lambda: np.multiply(dy, np.where((a == 0) & (b >= 0), 0, a**b * np.log(a)), terms)

    yield from unbroadcast(by_base, dy.shape, da)
    yield from unbroadcast(by_exponent, dy.shape, db)


power_gradient.infer(operand_specs)
