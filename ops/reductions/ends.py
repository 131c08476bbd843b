"""Sums and means over the first or the last axes, where each may stop at a length of its own."""

from collections.abc import Sequence

import numpy as np

from blobnet.ops.common import as_matrix
from blobnet.runtime import (
    BlobReference,
    Error,
    Ints,
    Net,
    Numbers,
    Tensor,
    TensorSpec,
    operator,
)


def _declare(name: str, *, front: bool, average: bool) -> None:
    def reduce(
        x: Numbers, lengths: Ints | None = None, *, num_reduce_dim: int = 1, out: Tensor
    ) -> None:
        rows, totals = _as_rows(x, num_reduce_dim, front), out.ravel()
        taken, counts = _taken(rows, lengths)
        np.add.reduce(rows, 1, x.dtype, out=totals, where=taken)
        if average:
            # A mean of integers is cut toward zero.
            np.divide(totals, counts, totals, casting="unsafe")

    reduce.__doc__ = (
        f"Give the {'mean' if average else 'sum'} of `x` over its "
        f"{'first' if front else 'last'} `num_reduce_dim` axes.\n\n"
        "Over one axis, `lengths` may say for each result how many elements, from the start, count."
    )
    declared = operator(name)(reduce)

    @declared.infer
    def _(x: TensorSpec, lengths: TensorSpec | None, *, num_reduce_dim: int) -> TensorSpec:
        return _reduced(x, lengths, num_reduce_dim, front)

    @declared.gradient
    def _(
        net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], num_reduce_dim: int
    ) -> BlobReference:
        return net.ReduceEndGradient(
            [dy, *inputs], num_reduce_dim=num_reduce_dim, front=front, average=average
        )


_declare("ReduceFrontSum", front=True, average=False)
_declare("ReduceFrontMean", front=True, average=True)
_declare("ReduceBackSum", front=False, average=False)
_declare("ReduceBackMean", front=False, average=True)


@operator("ReduceEndGradient")
def reduce_end_gradient(
    dy: Numbers,
    x: Tensor,
    lengths: Ints | None = None,
    *,
    num_reduce_dim: int = 1,
    front: bool,
    average: bool,
    out: Tensor,
) -> None:
    """Spread `dy` over the elements of `x` that ReduceFrontSum, or one of its kin, took."""
    rows = _as_rows(out, num_reduce_dim, front)
    taken, counts = _taken(rows, lengths)
    shares = dy.ravel() / counts if average else dy.ravel()
    if lengths is not None:
        out.fill(0)
    np.copyto(rows, shares[:, None], casting="unsafe", where=taken)


@reduce_end_gradient.infer
def _(
    dy: TensorSpec, x: TensorSpec, lengths: TensorSpec | None, *, num_reduce_dim: int, front: bool
) -> TensorSpec:
    y = _reduced(x, lengths, num_reduce_dim, front)
    if dy.size != y.size:
        raise Error(f"the gradient must have {y.size} elements, as the reduction has")
    return TensorSpec(x.shape, dy.dtype)


def _reduced(x: TensorSpec, lengths: TensorSpec | None, count: int, front: bool) -> TensorSpec:
    if not 0 <= count <= x.ndim:
        raise Error(f"it cannot reduce {count} of {x.ndim} axes")
    y = TensorSpec(x.shape[count:] if front else x.shape[: x.ndim - count], x.dtype)
    if lengths is not None and count != 1:
        raise Error("with lengths, it reduces only one axis")
    if lengths is not None and lengths.size != y.size:
        raise Error(f"it needs {y.size} lengths, one for each result")
    return y


def _as_rows(x: Tensor, count: int, front: bool) -> Tensor:
    """View `x` as a matrix with a row for each result."""
    return as_matrix(x, count).T if front else as_matrix(x, x.ndim - count)


def _taken(rows: Tensor, lengths: Tensor | None) -> tuple[Tensor | bool, Tensor | int]:
    """Give which elements of each row count, and what its sum is divided by for a mean."""
    width = rows.shape[1]
    if lengths is None:
        return True, max(width, 1)
    lengths = lengths.ravel()
    stray = lengths[(lengths < 0) | (lengths > width)]
    if stray.size:
        raise Error(f"length {stray[0]} is out of range for an axis of size {width}")
    return np.arange(width) < lengths[:, None], np.maximum(lengths, 1)
