"""Operators that reduce axes, scan them, or rank their elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value
from blobnet.base.errors import Error


@exports("ReduceSum", "ReduceMean", "ReduceProd", "ReduceL2", "ReduceLogSumExp")
def reduce(
    graph: Builder,
    x: Value,
    given: Value | None = None,
    *,
    op_type: str,
    axes: Sequence[int],
    keepdims: bool,
    noop_with_empty_axes: bool,
) -> Value:
    # ONNX Runtime reduces no negative axis of an empty tensor.
    named = sorted({x.axis(axis) if x.has_shape else axis for axis in axes})
    chosen = graph.either(given, named) if given or named else None
    noop = 1 if noop_with_empty_axes else None
    return graph.add(op_type, x, chosen, keepdims=int(keepdims), noop_with_empty_axes=noop)


@exports("ReduceMax", "ReduceMin")
def reduce_to_extreme(
    graph: Builder, x: Value, *given: Value, op_type: str, finite: bool, **how: Any
) -> Value:
    del how["share_ties"]
    y = reduce(graph, x, *given, op_type=op_type, **how)
    if x.dtype.kind != "f" or not finite or (x.has_shape and all(x.shape)):
        return y
    limits = np.finfo(x.dtype)
    of_nothing = limits.min if op_type == "ReduceMax" else limits.max
    return graph.where(graph.add("Size", x).equals(0), of_nothing, y)


@exports("ReduceFrontSum", "ReduceFrontMean", "ReduceBackSum", "ReduceBackMean")
def reduce_end(
    graph: Builder, x: Value, lengths: Value | None = None, *, op_type: str, num_reduce_dim: int
) -> Value:
    if not 0 <= num_reduce_dim <= x.ndim:
        raise Error(f"it cannot reduce {num_reduce_dim} of {x.ndim} axes")
    is_front, is_mean = "Front" in op_type, op_type.endswith("Mean")
    axes = range(num_reduce_dim) if is_front else range(x.ndim - num_reduce_dim, x.ndim)
    if lengths is None:
        name = "ReduceMean" if is_mean else "ReduceSum"
        return graph.add(name, x, axes, keepdims=0) if axes else x
    rows = x.moveaxis(0, -1) if is_front else x
    counts = lengths.cast(np.int64).reshape(rows.sizes(0, -1))
    is_taken = graph.arange(rows.size(-1)) < counts.unsqueeze(-1)
    sums = graph.where(is_taken, rows, 0).sum(-1)
    return sums / graph.add("Max", counts, 1).cast(x.dtype) if is_mean else sums


@exports("SumElements", "SumSqrElements", "AveragedLoss")
def reduce_all(graph: Builder, x: Value, *, op_type: str, average: bool = True) -> Value:
    total = (x * x if op_type == "SumSqrElements" else x).sum()
    return total / graph.add("Max", graph.add("Size", x), 1).cast(x.dtype) if average else total


@exports("CumSum", "CumProd")
def scan(
    graph: Builder,
    x: Value,
    given: Value | None = None,
    *,
    op_type: str,
    axis: int | None,
    exclusive: bool,
    reverse: bool,
) -> Value:
    along = graph.either(given, axis).scalar()
    return graph.add(op_type, x, along, exclusive=int(exclusive), reverse=int(reverse))


@exports("ArgMax", "ArgMin")
def search(graph: Builder, x: Value, *, op_type: str, **how: int) -> Value:
    return graph.add(op_type, x, **{name: int(value) for name, value in how.items()})


@exports("TopK")
def top_k(
    graph: Builder,
    x: Value,
    given: Value | None = None,
    *,
    k: int | None,
    axis: int,
    largest: bool,
    pad: bool,
    used: int,
) -> list[Value]:
    wanted = graph.either(None if (k or 0) > 0 else given, k)
    most = math.inf if wanted.array is None else wanted.array.item()
    may_pad = pad and most > (x.fixed_size(axis) or 0)
    count = graph.add("Min", wanted, x.size(axis)) if may_pad else wanted
    found = graph.add_many("TopK", 2, x, count, axis=axis, largest=int(largest))
    if used == 3:
        places = graph.arange(graph.add("Size", x)).reshape(x.sizes())
        found.append(graph.add("GatherElements", places, found[1], axis=axis))
    if may_pad:
        pads = graph.vector(0, wanted - count)
        found = [y.pad(pads, [axis], -1 if n else 0) for n, y in enumerate(found)]
    return [*found[:2], *(places.ravel() for places in found[2:])]
