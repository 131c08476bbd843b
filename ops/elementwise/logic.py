"""Comparisons, logic, and choosing elements by a condition."""

import functools
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from blobnet.ops.common import check_same_type, same_shapes
from blobnet.ops.elementwise.broadcasts import (
    BROADCASTING,
    Broadcast,
    aligned,
    broadcast_spec,
    common_shape,
)
from blobnet.ops.elementwise.elements import Comparable
from blobnet.runtime import (
    BlobReference,
    Bools,
    Error,
    Launches,
    Net,
    Tensor,
    TensorSpec,
    no_gradient,
    operator,
)


def _verdicts(a: TensorSpec, b: TensorSpec, **how: Unpack[Broadcast]) -> TensorSpec:
    return TensorSpec(broadcast_spec(a, b, **how).shape, np.bool_)


def _declare_comparison(name: str, ufunc: np.ufunc, symbol: str) -> None:
    def compare(a: Comparable, b: Comparable, *, out: Tensor, **how: Unpack[Broadcast]) -> Launches:
        yield functools.partial(ufunc, *aligned(a, b, how), out)

    compare.__doc__ = f"Give `a {symbol} b`, as bools.{BROADCASTING}"
    declared = operator(name)(compare)
    declared.infer(_verdicts)
    declared.gradient(no_gradient)


def _declare_connective(name: str, ufunc: np.ufunc) -> None:
    def connect(a: Bools, b: Bools, *, out: Tensor, **how: Unpack[Broadcast]) -> Launches:
        yield functools.partial(ufunc, *aligned(a, b, how), out)

    connect.__doc__ = f"Give `a {name.lower()} b`, element by element.{BROADCASTING}"
    declared = operator(name, in_place=True)(connect)
    declared.infer(_verdicts)
    declared.gradient(no_gradient)


_declare_comparison("EQ", np.equal, "==")
_declare_comparison("NE", np.not_equal, "!=")
_declare_comparison("LT", np.less, "<")
_declare_comparison("LE", np.less_equal, "<=")
_declare_comparison("GT", np.greater, ">")
_declare_comparison("GE", np.greater_equal, ">=")
_declare_connective("And", np.logical_and)
_declare_connective("Or", np.logical_or)


@operator("Not")
def logical_not(x: Bools, *, out: Tensor) -> Launches:
    """Give `not x`, element by element."""
    yield functools.partial(np.logical_not, x, out)


@logical_not.infer
def _(x: TensorSpec) -> TensorSpec:
    return TensorSpec(x.shape, np.bool_)


logical_not.gradient(no_gradient)


@operator("Where")
def where(
    condition: Bools, a: Tensor, b: Tensor, *, broadcast_on_rows: bool = False, out: Tensor
) -> Launches:
    """Take `a` where `condition` holds, and `b` elsewhere. All three broadcast as in NumPy.

    With `broadcast_on_rows`, `condition` is a vector instead, which chooses whole rows.
    """
    check_same_type(a, b)
    if broadcast_on_rows:
        condition = condition.reshape(condition.shape + (1,) * (a.ndim - 1))
    yield lambda: np.copyto(out, np.where(condition, a, b))


@where.infer
def _(
    condition: TensorSpec, a: TensorSpec, b: TensorSpec, *, broadcast_on_rows: bool
) -> TensorSpec:
    if not broadcast_on_rows:
        return TensorSpec(common_shape(condition, a, b), a.dtype)
    if condition.ndim != 1 or condition.shape != a.shape[:1]:
        raise Error("with `broadcast_on_rows`, it needs a vector with one condition for each row")
    return same_shapes(a, b)


@where.gradient
def _(
    net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], broadcast_on_rows: bool
) -> list[BlobReference | None]:
    (condition, a, b), zeros = inputs, net.ZerosLike(dy)
    da = net.Where([condition, dy, zeros], broadcast_on_rows=broadcast_on_rows)
    db = net.Where([condition, zeros, dy], broadcast_on_rows=broadcast_on_rows)
    return [None, net.ExpandGradient([da, a]), net.ExpandGradient([db, b])]
