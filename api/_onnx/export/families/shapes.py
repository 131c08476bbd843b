"""Operators that tell shapes, change them, or put axes in another order."""

from collections.abc import Sequence

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value
from blobnet.base.errors import Error

_Ints = Sequence[int] | None


@exports("Shape")
def shape_of(graph: Builder, x: Value, *, axes: Sequence[int]) -> Value:
    return graph.vector(*map(x.size, axes)) if axes else x.sizes()


@exports("Size")
def size_of(graph: Builder, x: Value) -> Value:
    return graph.add("Size", x)


@exports("Reshape")
def reshape(
    graph: Builder, x: Value, given: Value | None = None, *, shape: _Ints, allowzero: bool | None
) -> list[Value]:
    y = graph.add("Reshape", x, graph.either(given, shape), allowzero=1 if allowzero else None)
    return [y, x.sizes().cast(given.dtype if given else np.int64)]


@exports("ResizeLike")
def resize_like(graph: Builder, x: Value, like: Value) -> Value:
    return x.reshape(like.sizes())


@exports("Flatten")
def flatten(graph: Builder, x: Value, *, axis: int) -> Value:
    return x.as_matrix(axis)


@exports("FlattenToVec")
def flatten_to_vector(graph: Builder, x: Value) -> Value:
    return x.ravel()


@exports("MergeAxes")
def merge_axes(graph: Builder, x: Value, *, first: int, last: int) -> Value:
    if not x.ndim:
        return x.ravel()
    start, stop = x.axis(first), x.axis(last) + 1
    if (start, stop) == (1, x.ndim):
        return x.as_matrix()
    return x.reshape(
        x.sizes(0, start), graph.add("ReduceProd", x.sizes(start, stop)), x.sizes(stop)
    )


@exports("Squeeze")
def squeeze(graph: Builder, x: Value, given: Value | None = None, *, dims: _Ints) -> Value:
    if given is None and dims is None:
        return graph.add("Squeeze", x)
    axes = graph.either(given, dims and sorted(set(dims)))
    # To ONNX, no axes may mean all of them.
    return x if axes.fixed_size(0) == 0 else graph.add("Squeeze", x, axes)


@exports("ExpandDims")
def expand_dims(graph: Builder, x: Value, given: Value | None = None, *, dims: _Ints) -> Value:
    return graph.add("Unsqueeze", x, graph.either(given, dims and sorted(set(dims))))


@exports("Expand")
def expand(graph: Builder, x: Value, given: Value | None = None, *, shape: _Ints) -> Value:
    return graph.add("Expand", x, graph.either(given, shape))


@exports("Tile")
def tile(
    graph: Builder,
    x: Value,
    given_tiles: Value | None = None,
    given_axis: Value | None = None,
    *,
    tiles: int | None,
    axis: int | None,
) -> Value:
    counts = graph.either(given_tiles, tiles)
    if given_axis or axis is not None:
        ones = graph.vector([1] * x.ndim)
        counts = graph.add("ScatterElements", ones, graph.either(given_axis, axis), counts)
    return graph.add("Tile", x, counts)


@exports("Transpose")
def transpose(graph: Builder, x: Value, *, axes: Sequence[int]) -> Value:
    if not axes:
        return graph.add("Transpose", x)
    x.require_rank(len(axes))
    return x.transpose(*(axis % len(axes) for axis in axes))


@exports("NCHW2NHWC", "NHWC2NCHW")
def switch_order(graph: Builder, x: Value, *, op_type: str) -> Value:
    if x.ndim < 3:
        raise Error("its input needs a batch axis, a channel axis and at least one more")
    return x.moveaxis(1, -1) if op_type == "NCHW2NHWC" else x.moveaxis(-1, 1)


@exports("ChannelShuffle", ignoring="kernel")
def channel_shuffle(graph: Builder, x: Value, *, group: int, order: str) -> Value:
    axis = x.axis(1 if order == "NCHW" else -1)
    groups = x.reshape(x.sizes(0, axis), group, x.size(axis) / group, x.sizes(axis + 1))
    return groups.moveaxis(axis, axis + 1).reshape(x.sizes())


@exports("DepthToSpace")
def depth_to_space(graph: Builder, x: Value, *, blocksize: int, mode: str) -> Value:
    return graph.add("DepthToSpace", x, blocksize=blocksize, mode=mode)


@exports("SpaceToDepth")
def space_to_depth(graph: Builder, x: Value, *, blocksize: int, mode: str) -> Value:
    y = graph.add("SpaceToDepth", x, blocksize=blocksize)
    return y if mode == "DCR" else channel_shuffle(graph, y, group=blocksize**2, order="NCHW")


@exports("ReverseSequence")
def reverse_sequence(
    graph: Builder, x: Value, lengths: Value, *, batch_axis: int, time_axis: int
) -> Value:
    batch, time, lengths = x.axis(batch_axis), x.axis(time_axis), lengths.cast(np.int64)
    if {batch, time} == {0, 1}:
        return graph.add("ReverseSequence", x, lengths, batch_axis=batch, time_axis=time)
    order = [time, batch, *(axis for axis in range(x.ndim) if axis not in (batch, time))]
    y = graph.add("ReverseSequence", x.transpose(*order), lengths)
    return y.transpose(*np.argsort(order).tolist())
