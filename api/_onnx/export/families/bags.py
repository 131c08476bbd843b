"""Reducing bags of rows, which ONNX can do only by scattering each row into its bag."""

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value


def _scattered(x: Value, ids: Value, count: Value, how: str = "add", start: float = 0) -> Value:
    """Combine the rows of `x` into `count` rows. ONNX Runtime's ScatterND races on repeated ids."""
    graph = x.graph
    totals = graph.full(graph.vector(count, x.sizes(1)), graph.constant(start, x.dtype))
    places = graph.add("Expand", ids.by_row_of(x), x.sizes())
    return graph.add("ScatterElements", totals, places, x, reduction=how)


def _ends(lengths: Value) -> Value:
    lengths.require_rank(1)
    return lengths.graph.add("CumSum", lengths, np.int64(0))


@exports("LengthsToSegmentIds")
def bag_of_each_item(graph: Builder, lengths: Value) -> Value:
    """Count the bags that end before each item."""
    total = graph.vector(graph.add("ReduceSum", lengths))
    ending = _scattered(graph.full(lengths.sizes(), np.int32(1)), _ends(lengths), total + 1)
    return graph.add("Slice", _ends(ending), [0], total)


@exports("LengthsToRanges")
def ranges(graph: Builder, lengths: Value) -> Value:
    columns = _ends(lengths) - lengths, lengths
    return graph.add("Concat", *(column.unsqueeze(1) for column in columns), axis=1)


@exports("LengthsPool")
def pool(graph: Builder, x: Value, lengths: Value, *, mode: str, if_empty: float = 0) -> Value:
    if mode in ("first", "last"):
        # An empty bag at either end points just outside the rows.
        spare = x.pad([0, 1], [0])
        pooled = spare.take(_ends(lengths) - (lengths if mode == "first" else 1))
    elif mode == "max":
        pooled = _scattered(x, bag_of_each_item(graph, lengths), lengths.size(0), "max", -np.inf)
    else:
        pooled = _scattered(x, bag_of_each_item(graph, lengths), lengths.size(0))
    if mode in ("mean", "sqrt"):
        counts = lengths.cast(x.dtype).by_row_of(x)
        pooled /= counts if mode == "mean" else graph.add("Sqrt", counts)
    if mode == "sum" and not if_empty:
        return pooled
    return graph.where(lengths.equals(0).by_row_of(x), if_empty, pooled)


@exports("LengthsSum", "LengthsMean", "LengthsMax")
def pool_rows(graph: Builder, x: Value, lengths: Value, *, op_type: str) -> Value:
    return pool(graph, x, lengths, mode=op_type.rpartition("Lengths")[2].lower())


@exports("SparseLengthsSum", "SparseLengthsMean")
def pool_ids(graph: Builder, table: Value, ids: Value, lengths: Value, *, op_type: str) -> Value:
    ids.require_rank(1)
    return pool_rows(graph, table.take(ids).cast(np.float32), lengths, op_type=op_type)


@exports("SparseLengthsWeightedSum", ignoring="grad_on_weights")
def pool_weighted_ids(
    graph: Builder, table: Value, weights: Value, ids: Value, lengths: Value
) -> Value:
    ids.require_rank(1)
    rows = table.take(ids).cast(np.float32) * weights.by_row_of(table)
    return pool(graph, rows, lengths, mode="sum")


def _sums_by_id(graph: Builder, ids: Value, values: Value, count: Value | None) -> Value:
    flat = ids.ravel().cast(np.int64)
    rows = values if ids.ndim == 1 else values.reshape(flat.size(0), values.sizes(ids.ndim))
    enough = graph.add("ReduceMax", graph.vector(flat, -1)) + 1
    return _scattered(rows, flat, count or enough)


@exports("SparseToDense")
def sparse_to_dense(
    graph: Builder, ids: Value, values: Value, like: Value | None = None, *, output_first_dim: int
) -> Value:
    stated = graph.vector(output_first_dim) if output_first_dim > 0 else None
    return _sums_by_id(graph, ids, values, like.size(0) if like else stated)


@exports("UnsortedSegmentSum")
def segment_sum(graph: Builder, x: Value, ids: Value, *, num_segments: int) -> Value:
    return _sums_by_id(graph, ids, x, graph.vector(num_segments) if num_segments >= 0 else None)
