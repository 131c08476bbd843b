"""Writing and adding rows into a table by id."""

import functools
from collections.abc import Sequence
from typing import Annotated, TypeAlias

import numpy as np

from blobnet.ops.common import as_matrix, check_same_type, copy_elements, run_now
from blobnet.ops.sparse.ids import (
    Shares,
    at_turn,
    check_row_for_each_id,
    check_table,
    checked_rows,
    shared_rows,
    turns,
)
from blobnet.ops.sparse.prefetch import AHEAD, prefetch_row
from blobnet.runtime import (
    MANY,
    BlobReference,
    Elements,
    Error,
    Floats,
    Indices,
    Launch,
    Launches,
    Net,
    Reals,
    Shape,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)

_Summands: TypeAlias = Annotated[Tensor, Elements(np.float32, np.int32, np.int64)]


@operator("SparseToDense")
def sparse_to_dense(
    ids: Indices, values: _Summands, like: Tensor | None = None, *, output_first_dim: int = 0
) -> Tensor:
    """Add each row of `values` to the row of a table of zeros that its id names.

    The table has as many rows as `like`, or `output_first_dim`, or else just enough for the ids.
    The shape of `values` starts with that of `ids`.
    """
    stated = _stated_rows(None if like is None else TensorSpec.of(like), output_first_dim)
    return _sum_by_id(ids, values, stated)


@sparse_to_dense.infer
def _(
    ids: TensorSpec, values: TensorSpec, like: TensorSpec | None, *, output_first_dim: int
) -> TensorSpec | None:
    return _infer_sums(ids, values, _stated_rows(like, output_first_dim))


@sparse_to_dense.gradient
def _(net: Net, dy: BlobReference, *, ids: BlobReference) -> tuple[None, BlobReference]:
    return None, net.Gather([dy, ids])


def _stated_rows(like: TensorSpec | None, output_first_dim: int) -> int | None:
    if like is None:
        return output_first_dim if output_first_dim > 0 else None
    if output_first_dim > 0:
        raise Error("it takes a third input or `output_first_dim`, but not both")
    check_table(like)
    return like.shape[0]


@operator("UnsortedSegmentSum")
def unsorted_segment_sum(x: Floats, ids: Indices, *, num_segments: int = -1) -> Tensor:
    """Sum the rows of `x` that have the same id, into the row of the output with that number.

    The output has `num_segments` rows, or by default just enough for the ids.
    """
    return _sum_by_id(ids, x, num_segments if num_segments >= 0 else None)


@unsorted_segment_sum.infer
def _(x: TensorSpec, ids: TensorSpec, *, num_segments: int) -> TensorSpec | None:
    return _infer_sums(ids, x, num_segments if num_segments >= 0 else None)


@unsorted_segment_sum.gradient
def _(net: Net, dy: BlobReference, *, ids: BlobReference) -> BlobReference:
    return net.Gather([dy, ids])


def _row_shape(ids: Shape, values: Shape) -> Shape:
    if values[: len(ids)] != ids:
        raise Error(f"the shape of the values must start with that of their ids, {list(ids)}")
    return values[len(ids) :]


def _infer_sums(ids: TensorSpec, values: TensorSpec, rows: int | None) -> TensorSpec | None:
    row = _row_shape(ids.shape, values.shape)
    return None if rows is None else TensorSpec((rows, *row), values.dtype)


def _sum_by_id(ids: Tensor, values: Tensor, rows: int | None) -> Tensor:
    rows = int(ids.max(initial=-1)) + 1 if rows is None else rows
    sums = np.zeros((rows, *_row_shape(ids.shape, values.shape)), values.dtype)

    def launches() -> Launches:
        shares = yield from shared_rows(ids, len(sums))
        yield add_rows(as_matrix(sums), shares, values)

    run_now(launches())
    return sums


@operator("JoinSlices", inputs=(2, MANY), outputs=2)
def join_slices(*slices: Tensor, out: Sequence[Tensor]) -> Launches:
    """Join sparse gradients of one table, given as ids, values, ids, values and so on.

    Gives a vector of all the ids, and their rows of values. Repeated ids stay apart.
    """
    ids, values = slices[::2], slices[1::2]
    if any(part.dtype not in (np.int32, np.int64) for part in ids):
        raise Error("the ids must be int32 or int64")
    check_same_type(*values)
    for parts, joined in zip((ids, values), out, strict=True):
        yield functools.partial(np.concatenate, [part.ravel() for part in parts], 0, joined.ravel())


@join_slices.infer
def _(*slices: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    if len(slices) % 2:
        raise Error("its inputs must be pairs of ids and values")
    ids, values = slices[::2], slices[1::2]
    row, *others = {_row_shape(i.shape, v.shape) for i, v in zip(ids, values, strict=True)}
    if others:
        raise Error("the rows of all the values must have the same shape")
    count = sum(part.size for part in ids)
    id_type = np.int64 if any(part.dtype == np.int64 for part in ids) else np.int32
    return TensorSpec([count], id_type), TensorSpec((count, *row), values[0].dtype)


@operator("ScatterAssign", in_place=True)
def scatter_assign(table: Tensor, ids: Indices, values: Tensor, *, out: Tensor) -> Launches:
    """Replace the rows of `table` at `ids` with those of `values`. Of repeats, the last wins."""
    check_same_type(table, values)
    rows = yield from checked_rows(ids, len(table))
    yield from copy_elements(table, out)
    out = as_matrix(out)
    yield functools.partial(out.__setitem__, rows, values.reshape(ids.size, out.shape[1]))


@scatter_assign.infer
def _(table: TensorSpec, ids: TensorSpec, values: TensorSpec) -> TensorSpec:
    check_row_for_each_id(table, ids, values)
    return table


@scatter_assign.gradient
def _(
    net: Net, dy: BlobReference, *, ids: BlobReference, values: BlobReference
) -> tuple[BlobReference, None, BlobReference]:
    indices = net.ExpandDims(ids, dims=[-1])
    dtable, dvalues = net.ScatterGradient([dy, indices, values], 2)
    return dtable, None, dvalues


@operator("ScatterWeightedSum", inputs=(5, MANY), in_place=True)
def scatter_weighted_sum(
    table: Reals, weight: Floats, ids: Indices, *terms: Reals, out: Tensor
) -> Launches:
    """Scale the rows of `table` at `ids` by `weight`, then add weighted rows to them.

    `terms` are pairs: values, with a row for each id, and a weight of one element. A row whose id
    is repeated is scaled, and added to, once for each repeat.
    """
    check_same_type(table, *terms[::2])
    shares = yield from shared_rows(ids, len(table))
    yield from copy_elements(table, out)
    yield _scale_rows.bind(as_matrix(out), shares.rows, weight.ravel())
    for values, factor in zip(terms[::2], terms[1::2], strict=True):
        yield add_rows(as_matrix(out), shares, values, factor)


@scatter_weighted_sum.infer
def _(table: TensorSpec, weight: TensorSpec, ids: TensorSpec, *terms: TensorSpec) -> TensorSpec:
    if len(terms) % 2 or any(factor.size != 1 for factor in (weight, *terms[1::2])):
        raise Error("the table and each tensor of values must be followed by one weight")
    for values in terms[::2]:
        check_row_for_each_id(table, ids, values)
    return table


def add_rows(table: Tensor, shares: Shares, values: Tensor, weight: Tensor | None = None) -> Launch:
    """Give a launch that adds `weight * values` to the shared rows of a matrix."""
    values = values.reshape(len(shares.rows), table.shape[1])
    weight = np.ones(1, table.dtype) if weight is None else weight.ravel()
    return shares.launch(_add_rows, table, values, weight, cost=values.size)


@kernel
def _add_rows(
    start: int, stop: int, shares: Shares, table: Tensor, values: Tensor, weight: Tensor
) -> None:
    factor = weight[0]
    for turn in range(*turns(shares, start, stop)):
        later_i, later_row = at_turn(shares, turn + AHEAD)
        prefetch_row(values, later_i)
        prefetch_row(table, later_row)
        i, row = at_turn(shares, turn)
        for j in range(table.shape[1]):
            table[row, j] += factor * values[i, j]


@kernel
def _scale_rows(table: Tensor, rows: Tensor, weight: Tensor) -> None:
    factor = weight[0]
    if factor != 1:
        for row in rows:
            for j in range(table.shape[1]):
                table[row, j] *= factor
