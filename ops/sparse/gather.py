"""Picking slices of a tensor by id."""

import functools
import math

import numpy as np

from blobnet.ops.common import as_matrix, axis_index, like_input
from blobnet.ops.sparse.ids import Prepared, checked_rows, share_out
from blobnet.ops.sparse.prefetch import AHEAD, prefetch_row
from blobnet.ops.sparse.scatter import add_rows
from blobnet.runtime import (
    BlobReference,
    Error,
    Gradient,
    GradientSlice,
    Indices,
    Launches,
    Net,
    Numbers,
    Tensor,
    TensorSpec,
    allocate,
    kernel,
    operator,
)


@operator("Gather")
def gather(
    x: Tensor,
    ids: Indices,
    *,
    out: Tensor,
    axis: int = 0,
    wrap_indices: bool | None = None,
    match_outer: bool = False,
    dense_gradient: bool = False,
) -> Launches:
    """Pick the slices of `x` at `ids` along `axis`. The shape of `ids` takes that axis's place.

    With `wrap_indices`, which is the default for axis 0, negative ids count from the end. With
    `match_outer`, `ids` starts with the dimensions of `x` before `axis`, and each of those outer
    positions has ids of its own. On axis 0 the gradient is sparse, unless `dense_gradient` is set.
    """
    rows = yield from _rows_of_matrix(x, ids, axis, wrap_indices, match_outer)
    yield from take_rows(_matrix_after(x, axis), rows, out)


@gather.infer
def _infer_gather(x: TensorSpec, ids: TensorSpec, *, axis: int, match_outer: bool) -> TensorSpec:
    axis = axis_index(axis, x.ndim)
    outer, inner = x.shape[:axis], x.shape[axis + 1 :]
    if match_outer and ids.shape[:axis] != outer:
        raise Error(f"with `match_outer`, the shape of `ids` must start with {list(outer)}")
    shape = (ids.shape if match_outer else outer + ids.shape) + inner
    if x.ndim == 1 and x.values is not None and ids.values is not None:
        known = [x.values[i] for i in ids.values if -x.size <= i < x.size]
        return TensorSpec(shape, x.dtype, known if len(known) == ids.size else None)
    return TensorSpec(shape, x.dtype)


@gather.gradient
def _(
    net: Net,
    dy: BlobReference,
    *,
    x: BlobReference,
    ids: BlobReference,
    axis: int,
    wrap_indices: bool | None,
    match_outer: bool,
    dense_gradient: bool,
) -> Gradient:
    if axis == 0 and not dense_gradient:
        return GradientSlice(ids, dy)
    return net.GatherGradient(
        [x, ids, dy], axis=axis, wrap_indices=wrap_indices, match_outer=match_outer
    )


@operator("GatherGradient")
def gather_gradient(
    x: Tensor,
    ids: Indices,
    dy: Numbers,
    *,
    out: Tensor,
    axis: int = 0,
    wrap_indices: bool | None = None,
    match_outer: bool = False,
) -> Launches:
    """Add each slice of `dy` to the place that Gather took it from, in zeros shaped like `x`."""
    picked = _infer_gather(TensorSpec.of(x), TensorSpec.of(ids), axis=axis, match_outer=match_outer)
    if TensorSpec.of(dy) != picked:
        raise Error(f"`dy` must be {picked}, as the output of Gather is")
    rows = yield from _rows_of_matrix(x, ids, axis, wrap_indices, match_outer)
    shares = yield from share_out(rows)
    yield functools.partial(out.fill, 0)
    yield add_rows(_matrix_after(out, axis), shares, dy)


gather_gradient.infer(like_input)


@operator("BatchGather")
def batch_gather(x: Tensor, ids: Indices, *, out: Tensor, match_outer: bool = False) -> Launches:
    """Do as Gather does on axis 1, so that `ids` picks from each example of a batch."""
    yield from gather(x, ids, out=out, axis=1, match_outer=match_outer)


@batch_gather.infer
def _(x: TensorSpec, ids: TensorSpec, *, match_outer: bool) -> TensorSpec:
    return _infer_gather(x, ids, axis=1, match_outer=match_outer)


@batch_gather.gradient
def _(
    net: Net, dy: BlobReference, *, x: BlobReference, ids: BlobReference, match_outer: bool
) -> BlobReference:
    return net.GatherGradient([x, ids, dy], axis=1, match_outer=match_outer)


def _matrix_after(x: Tensor, axis: int) -> Tensor:
    return as_matrix(x, axis_index(axis, x.ndim) + 1)


def _rows_of_matrix(
    x: Tensor, ids: Tensor, axis: int, wrap: bool | None, match_outer: bool
) -> Prepared[Tensor]:
    """Give the rows of `_matrix_after(x, axis)` that `ids` pick, so that any axis is axis 0."""
    rows = yield from checked_rows(ids, x.shape[axis], wrap=axis == 0 if wrap is None else wrap)
    outer = math.prod(x.shape[:axis])
    if outer == 1:
        return rows
    own = rows.reshape(outer, -1) if match_outer and outer else rows[np.newaxis]
    shifted = allocate((outer, own.shape[1]), np.int64)
    yield functools.partial(np.add, own, np.arange(outer)[:, np.newaxis] * x.shape[axis], shifted)
    return shifted.ravel()


def take_rows(table: Tensor, rows: Tensor, out: Tensor) -> Launches:
    """Fill `out` with rows of a matrix. They must have been checked."""
    out = out.reshape(len(rows), table.shape[1])
    if table.dtype.hasobject or table.itemsize % 4:
        # In its default mode, `take` checks again and goes through a buffer.
        yield functools.partial(table.take, rows, 0, out, "clip")
    else:
        # As words, all the wide types share one compilation.
        table, out = table.view(np.uint32), out.view(np.uint32)
        yield _take_rows.over(len(rows), table, rows, out, cost=table.shape[1])


@kernel
def _take_rows(start: int, stop: int, table: Tensor, rows: Tensor, out: Tensor) -> None:
    for i in range(start, stop):
        prefetch_row(table, rows[min(i + AHEAD, stop - 1)])
        row = rows[i]
        for j in range(table.shape[1]):
            out[i, j] = table[row, j]
