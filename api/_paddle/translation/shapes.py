"""Operators that move elements without computing."""

from collections.abc import Sequence

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.rules import translates
from blobnet.db.errors import Error
from blobnet.db.proto.blob_pb2 import TensorProto


@translates("reshape2", slots="X ShapeTensor*", keeps_sequences=True)
def reshape2(net: Builder, x: str, sizes: list[str], *, shape: Sequence[int] | None = None) -> str:
    if sizes:
        return net.add("Reshape", x, net.integers(sizes))
    if shape is None:
        raise Error("it lacks the attribute 'shape'")
    return net.add("Reshape", x, shape=shape)


@translates("flatten_contiguous_range")
def flatten(net: Builder, x: str, *, start_axis: int = 1, stop_axis: int = 1) -> str:
    merged = net.add("MergeAxes", x, first=start_axis, last=stop_axis)
    return net.cut_like(merged, x) if start_axis or not stop_axis else merged


@translates("transpose2")
def transpose2(net: Builder, x: str, *, axis: Sequence[int]) -> str:
    if not axis and net.dims(x):
        raise Error("`axis` must name each axis of its input")
    return net.add("Transpose", x, axes=axis)


@translates("concat", slots="X*")
def concat(net: Builder, parts: list[str], *, axis: int = 0) -> str:
    whole = net.add("Concat", *parts, axis=axis)
    return net.cut_like(whole, parts[0]) if axis else whole


@translates("shape", slots="Input")
def shape(net: Builder, x: str) -> str:
    return net.add("Cast", net.add("Shape", x), to=TensorProto.INT32)


@translates("slice", slots="Input")
def slice_axes(
    net: Builder,
    x: str,
    *,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    decrease_axis: Sequence[int] = (),
) -> str:
    if not len(axes) == len(starts) == len(ends):
        raise Error("`axes`, `starts` and `ends` must be equally long")
    box = net.add("SliceAxes", x, axes=axes, starts=starts, ends=ends)
    if decrease_axis:
        box = net.add("Squeeze", box, dims=decrease_axis)
    return box if 0 in axes else net.cut_like(box, x)
