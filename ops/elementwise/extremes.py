"""The largest and the smallest of several tensors, element by element."""

import functools
from collections.abc import Sequence

import numpy as np

from blobnet.ops.common import ZERO, check_same_type
from blobnet.ops.elementwise.arithmetic import fold
from blobnet.ops.elementwise.broadcasts import common_shape
from blobnet.ops.elementwise.elements import Numeric
from blobnet.runtime import (
    BlobReference,
    Launches,
    Net,
    Reals,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)


def _broadcast_spec(*xs: TensorSpec) -> TensorSpec:
    return TensorSpec(common_shape(*xs), xs[0].dtype)


def _gradient(
    net: Net,
    dy: BlobReference,
    *,
    xs: Sequence[BlobReference],
    out: BlobReference,
    share_ties: bool,
) -> list[BlobReference]:
    if share_ties:
        ones = net.OnesLike(dy)
        winners = net.Sum([net.KeepWhereEqual([ones, x, out]) for x in xs])
        dy = net.Div([dy, winners])
    return [net.ExpandGradient([net.KeepWhereEqual([dy, x, out]), x]) for x in xs]


def _declare(name: str, ufunc: np.ufunc, which: str) -> None:
    def combine(a: Tensor, b: Tensor, out: Tensor) -> Launches:
        yield functools.partial(ufunc, a, b, out=out)

    def extreme(*xs: Numeric, share_ties: bool = False, out: Tensor) -> Launches:
        yield from fold(combine, xs, out)

    extreme.__doc__ = (
        f"Give the {which} of tensors that broadcast as in NumPy, element by element.\n\n"
        "Each input that ties for it gets the whole gradient, or with `share_ties` an equal part."
    )
    declared = operator(name, in_place=True)(extreme)
    declared.infer(_broadcast_spec)
    declared.gradient(_gradient)


_declare("Max", np.maximum, "largest")
_declare("Min", np.minimum, "smallest")


@operator("KeepWhereEqual")
def keep_where_equal(x: Reals, a: Reals, b: Reals, *, out: Tensor) -> Launches:
    """Keep `x` where `a` equals `b`, and give zero elsewhere. It differentiates Max and Min."""
    check_same_type(x, a, b)
    if x.shape == a.shape == b.shape:
        yield _keep_where_equal.over(x.size, x.ravel(), a.ravel(), b.ravel(), out.ravel())
    else:
        yield lambda: np.copyto(out, np.where(a == b, x, 0))


keep_where_equal.infer(_broadcast_spec)


@keep_where_equal.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference]) -> BlobReference:
    x, a, b = inputs
    return net.ExpandGradient([net.KeepWhereEqual([dy, a, b]), x])


@kernel
def _keep_where_equal(start: int, stop: int, x: Tensor, a: Tensor, b: Tensor, y: Tensor) -> None:
    x, a, b, y = x[start:stop], a[start:stop], b[start:stop], y[start:stop]
    for i in range(len(y)):
        value = x[i]
        y[i] = value if a[i] == b[i] else ZERO
