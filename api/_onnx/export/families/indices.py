"""Operators that pick or replace elements by their indices, and those that make indices."""

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value


@exports("Gather", ignoring="wrap_indices dense_gradient")
def gather(graph: Builder, x: Value, ids: Value, *, axis: int, match_outer: bool) -> Value:
    if match_outer and x.axis(axis):
        return gather_slices(graph, x, ids.unsqueeze(-1), batch_dims=x.axis(axis))
    return x.take(ids, axis)


@exports("BatchGather")
def batch_gather(graph: Builder, x: Value, ids: Value, *, match_outer: bool) -> Value:
    return gather(graph, x, ids, axis=1, match_outer=match_outer)


@exports("Embedding")
def embedding(graph: Builder, table: Value, ids: Value, *, padding_id: int | None) -> Value:
    rows = table.take(ids)
    if padding_id is None:
        return rows
    is_padding = ids.cast(np.int64).equals(padding_id)
    return graph.where(is_padding.unsqueeze(*range(1 - table.ndim, 0)), 0, rows)


@exports("GatherElements")
def gather_elements(graph: Builder, x: Value, ids: Value, *, axis: int) -> Value:
    return graph.add("GatherElements", x, ids, axis=axis)


@exports("GatherND")
def gather_slices(graph: Builder, x: Value, ids: Value, *, batch_dims: int) -> Value:
    return graph.add("GatherND", x, ids.cast(np.int64), batch_dims=batch_dims)


@exports("ScatterElements", "ScatterND")
def scatter(
    graph: Builder,
    x: Value,
    ids: Value,
    updates: Value,
    *,
    op_type: str,
    reduction: str,
    axis: int | None = None,
) -> Value:
    def combined(start: Value, terms: Value, how: str) -> Value:
        return graph.add(op_type, start, ids.cast(np.int64), terms, axis=axis, reduction=how)

    if reduction != "mean":
        return combined(x, updates, reduction)
    is_whole = x.dtype.kind in "iu"
    wide = np.dtype(np.int64 if is_whole else np.float64)
    sums = combined(x.cast(wide), updates.cast(wide), "add")
    own, added = (graph.full(y.sizes(), wide.type(1)) for y in (x, updates))
    counts = combined(own, added, "add")
    # The mean of integers is rounded down, but ONNX divides toward zero.
    return ((sums - graph.add("Mod", sums, counts) if is_whole else sums) / counts).cast(x.dtype)


@exports("ScatterAssign")
def scatter_assign(graph: Builder, table: Value, ids: Value, values: Value) -> Value:
    """ONNX does not say which of an id's repeats wins, so each is given the last one's row."""
    ids = ids.ravel().cast(np.int64)
    zeros, places = graph.full(table.size(0), np.int64(0)), graph.arange(ids.size(0))
    lasts = graph.add("ScatterElements", zeros, ids, places, reduction="max").take(ids)
    rows = values.reshape(ids.size(0), table.sizes(1)).take(lasts)
    return graph.add("ScatterND", table, ids.unsqueeze(1), rows)


@exports("NonZero")
def non_zero(graph: Builder, x: Value) -> Value:
    return graph.add("NonZero", x.cast(np.bool_) if x.dtype.itemsize == 8 else x)


@exports("OneHot", ignoring="strict")
def one_hot(graph: Builder, ids: Value, size: Value, *, axis: int) -> Value:
    marks = np.array([0, 1], np.float32)
    if ids.has_shape and not ids.ndim:
        return graph.add("OneHot", ids.ravel(), size.scalar(), marks).squeeze(0)
    return graph.add("OneHot", ids, size.scalar(), marks, axis=axis)


@exports("Unique")
def unique(graph: Builder, x: Value, *, axis: int | None, sorted: bool) -> list[Value]:
    items, firsts, places, counts = graph.add_many("Unique", 4, x, axis=axis, sorted=int(sorted))
    return [items, *(numbers.cast(np.int32) for numbers in (places, firsts, counts))]
