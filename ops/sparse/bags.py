"""Reducing bags of rows. `lengths` cuts the rows, or the ids that name them, into bags in order."""

import functools
from typing import Annotated, TypeAlias

import numpy as np

from blobnet.ops.common import as_matrix
from blobnet.ops.sparse.gather import take_rows
from blobnet.ops.sparse.ids import check_table, check_vectors, checked_offsets, checked_rows
from blobnet.ops.sparse.prefetch import AHEAD, prefetch_row
from blobnet.runtime import (
    BlobReference,
    Elements,
    Error,
    Floats,
    GradientSlice,
    Indices,
    Ints,
    Launches,
    Net,
    Tensor,
    TensorSpec,
    allocate,
    kernel,
    operator,
)

_Table: TypeAlias = Annotated[Tensor, Elements(np.float32, np.float16)]

_UNWEIGHTED = np.empty(0, np.float32)


def _infer_bags(x: TensorSpec, lengths: TensorSpec) -> TensorSpec:
    check_table(x)
    check_vectors(lengths=lengths)
    return TensorSpec((lengths.size, *x.shape[1:]))


def _infer_bags_of_ids(table: TensorSpec, ids: TensorSpec, lengths: TensorSpec) -> TensorSpec:
    check_vectors(ids=ids)
    return _infer_bags(table, lengths)


def _check_weights(weights: TensorSpec, count: int) -> None:
    if weights.shape != (count,):
        raise Error(f"`weights` must be a vector of {count}, one for each id")


def _check_like_output(x: TensorSpec, lengths: TensorSpec, *others: TensorSpec) -> None:
    shape = _infer_bags(x, lengths).shape
    if any(other.shape != shape for other in others):
        raise Error(f"the bags and their gradient must have the shape {list(shape)}")


def _cost_of_a_bag(items: int, bags: Tensor) -> int:
    return items * bags.shape[1] // max(len(bags), 1)


# Sums and means


def _declare(reduction: str, *, mean: bool) -> None:
    def of_rows(x: Floats, lengths: Ints, *, out: Tensor) -> Launches:
        yield from _sum_bags(as_matrix(x), np.arange(len(x)), lengths, out, mean=mean)

    def of_ids(table: _Table, ids: Indices, lengths: Ints, *, out: Tensor) -> Launches:
        rows = yield from checked_rows(ids, len(table))
        yield from _sum_bags(as_matrix(table), rows, lengths, out, mean=mean)

    doc = f"Give the {reduction.lower()} of each bag of {{}}, cut by `lengths`; zeros if empty."
    of_rows.__doc__ = doc.format("the rows of `x`")
    of_ids.__doc__ = doc.format("the rows of `table` at `ids`")
    dense = operator(f"Lengths{reduction}")(of_rows)
    sparse = operator(f"SparseLengths{reduction}")(of_ids)
    dense.infer(_infer_bags)
    sparse.infer(_infer_bags_of_ids)

    @dense.gradient
    def _(
        net: Net, dy: BlobReference, *, x: BlobReference, lengths: BlobReference
    ) -> BlobReference:
        return net.SpreadOverBags([dy, lengths, x], mean=mean)

    @sparse.gradient
    def _(
        net: Net, dy: BlobReference, *, ids: BlobReference, lengths: BlobReference
    ) -> GradientSlice:
        return GradientSlice(ids, net.SpreadOverBags([dy, lengths, ids], mean=mean))


_declare("Sum", mean=False)
_declare("Mean", mean=True)


@operator("SparseLengthsWeightedSum")
def sparse_lengths_weighted_sum(
    table: _Table,
    weights: Floats,
    ids: Indices,
    lengths: Ints,
    *,
    out: Tensor,
    grad_on_weights: bool = False,
) -> Launches:
    """Do as SparseLengthsSum does, but first multiply each id's row by its weight.

    The weights get a gradient only with `grad_on_weights`.
    """
    rows = yield from checked_rows(ids, len(table))
    yield from _sum_bags(as_matrix(table), rows, lengths, out, weights=weights)


@sparse_lengths_weighted_sum.infer
def _(table: TensorSpec, weights: TensorSpec, ids: TensorSpec, lengths: TensorSpec) -> TensorSpec:
    _check_weights(weights, ids.size)
    return _infer_bags_of_ids(table, ids, lengths)


@sparse_lengths_weighted_sum.gradient
def _(
    net: Net, dy: BlobReference, *, inputs: list[BlobReference], grad_on_weights: bool
) -> tuple[GradientSlice, BlobReference | None]:
    table, weights, ids, lengths = inputs
    return (
        GradientSlice(ids, net.SpreadOverBags([dy, lengths, ids, weights])),
        net.BagWeightsGradient([table, ids, lengths, dy]) if grad_on_weights else None,
    )


def _sum_bags(
    table: Tensor,
    rows: Tensor,
    lengths: Tensor,
    out: Tensor,
    *,
    weights: Tensor = _UNWEIGHTED,
    mean: bool = False,
) -> Launches:
    offsets = yield from checked_offsets(lengths, len(rows))
    if table.dtype == np.float16:
        # numba has no float16, so NumPy widens the rows that are needed.
        shape = len(rows), table.shape[1]
        narrow, wide = allocate(shape, np.float16), allocate(shape, np.float32)
        yield from take_rows(table, rows, narrow)
        yield functools.partial(np.copyto, wide, narrow)
        table, rows = wide, np.arange(len(rows))
    out = as_matrix(out)
    cost = _cost_of_a_bag(len(rows), out)
    yield _sum.over(len(out), table, rows, weights, offsets, mean, out, cost=cost)


@kernel
def _sum(
    start: int,
    stop: int,
    table: Tensor,
    rows: Tensor,
    weights: Tensor,
    offsets: Tensor,
    mean: bool,
    out: Tensor,
) -> None:
    for bag in range(start, stop):
        first, end, total = offsets[bag], offsets[bag + 1], out[bag]
        for j in range(len(total)):
            total[j] = 0
        # Unsigned indices spare numba's test for negative ones, which shows when rows are short.
        for i in range(np.uint64(first), np.uint64(end)):
            later = np.uint64(min(int(np.int64(i)) + AHEAD, len(rows) - 1))
            prefetch_row(table, rows[later])
            row, weight = table[np.uint64(rows[i])], weights[i] if len(weights) else np.float32(1)
            for j in range(len(total)):
                total[j] += weight * row[j]
        if mean and end > first:
            for j in range(len(total)):
                total[j] /= np.float32(end - first)


@operator("SpreadOverBags")
def spread_over_bags(
    dy: Floats,
    lengths: Ints,
    items: Tensor,
    weights: Floats | None = None,
    *,
    out: Tensor,
    mean: bool = False,
) -> Launches:
    """Give each of `items` its bag's row of `dy`: the gradient of a sum over bags.

    The row is multiplied by the item's weight, and with `mean` is divided by the bag's length.
    """
    offsets = yield from checked_offsets(lengths, len(items))
    dy, weights = as_matrix(dy), _UNWEIGHTED if weights is None else weights
    cost = _cost_of_a_bag(len(items), dy)
    yield _spread.over(len(dy), dy, weights, offsets, mean, as_matrix(out), cost=cost)


@spread_over_bags.infer
def _(
    dy: TensorSpec, lengths: TensorSpec, items: TensorSpec, weights: TensorSpec | None
) -> TensorSpec:
    check_table(items)
    _check_like_output(dy, lengths, dy)
    if weights is not None:
        _check_weights(weights, items.shape[0])
    return TensorSpec((items.shape[0], *dy.shape[1:]))


@kernel
def _spread(
    start: int, stop: int, dy: Tensor, weights: Tensor, offsets: Tensor, mean: bool, out: Tensor
) -> None:
    for bag in range(start, stop):
        first, end = offsets[bag], offsets[bag + 1]
        part = np.float32(1 / (end - first) if mean else 1)
        for i in range(first, end):
            weight = part * weights[i] if len(weights) else part
            for j in range(dy.shape[1]):
                out[i, j] = weight * dy[bag, j]


@operator("BagWeightsGradient")
def bag_weights_gradient(
    table: Floats, ids: Indices, lengths: Ints, dy: Floats, *, out: Tensor
) -> Launches:
    """Give the dot product of each id's row of `table` with its bag's row of `dy`."""
    rows = yield from checked_rows(ids, len(table))
    offsets = yield from checked_offsets(lengths, len(rows))
    dy = as_matrix(dy)
    cost = _cost_of_a_bag(len(rows), dy)
    yield _dot.over(len(dy), as_matrix(table), rows, offsets, dy, out, cost=cost)


@bag_weights_gradient.infer
def _(table: TensorSpec, ids: TensorSpec, lengths: TensorSpec, dy: TensorSpec) -> TensorSpec:
    _check_like_output(table, lengths, dy)
    return TensorSpec([ids.size])


@kernel(reorder=True)
def _dot(
    start: int, stop: int, table: Tensor, rows: Tensor, offsets: Tensor, dy: Tensor, out: Tensor
) -> None:
    for bag in range(start, stop):
        for i in range(offsets[bag], offsets[bag + 1]):
            row, total = rows[i], np.float32(0)
            for j in range(dy.shape[1]):
                total += table[row, j] * dy[bag, j]
            out[i] = total


# Maxima


@operator("LengthsMax")
def lengths_max(x: Floats, lengths: Ints, *, out: Tensor) -> Launches:
    """Give the maximum of each bag of the rows of `x`, cut by `lengths`; zeros if empty."""
    offsets = yield from checked_offsets(lengths, len(x))
    out = as_matrix(out)
    yield _max.over(len(out), as_matrix(x), offsets, out, cost=_cost_of_a_bag(len(x), out))


lengths_max.infer(_infer_bags)


@lengths_max.gradient
def _(
    net: Net, dy: BlobReference, *, inputs: list[BlobReference], out: BlobReference
) -> BlobReference:
    return net.LengthsMaxGradient([*inputs, out, dy])


@kernel
def _max(start: int, stop: int, x: Tensor, offsets: Tensor, out: Tensor) -> None:
    for bag in range(start, stop):
        first, end = offsets[bag], offsets[bag + 1]
        for j in range(x.shape[1]):
            out[bag, j] = -np.inf if end > first else 0
        for i in range(first, end):
            for j in range(x.shape[1]):
                out[bag, j] = np.maximum(out[bag, j], x[i, j])


@operator("LengthsMaxGradient")
def lengths_max_gradient(
    x: Floats, lengths: Ints, y: Floats, dy: Floats, *, out: Tensor
) -> Launches:
    """Send `dy` to every element of `x` that equals its bag's maximum, `y`."""
    offsets = yield from checked_offsets(lengths, len(x))
    x, y, dy, out = map(as_matrix, (x, y, dy, out))
    yield _max_gradient.over(len(y), x, offsets, y, dy, out, cost=_cost_of_a_bag(len(x), y))


@lengths_max_gradient.infer
def _(x: TensorSpec, lengths: TensorSpec, y: TensorSpec, dy: TensorSpec) -> TensorSpec:
    _check_like_output(x, lengths, y, dy)
    return x


@kernel
def _max_gradient(
    start: int, stop: int, x: Tensor, offsets: Tensor, y: Tensor, dy: Tensor, dx: Tensor
) -> None:
    for bag in range(start, stop):
        for i in range(offsets[bag], offsets[bag + 1]):
            for j in range(x.shape[1]):
                dx[i, j] = dy[bag, j] if x[i, j] == y[bag, j] else np.float32(0)
