"""Operators that move elements without computing."""

import math
from collections.abc import Sequence

import numpy as np

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.rules import changed, translates
from blobnet.base.errors import Error
from blobnet.db.proto.blob_pb2 import TensorProto
from blobnet.runtime.schemas.versions import new_input


@translates("reshape", "reshape2", slots="X Shape? ShapeTensor*", keeps_sequences=True)
def reshape(
    net: Builder,
    x: str,
    vector: str | None,
    sizes: list[str],
    *,
    shape: Sequence[int] | None = None,
) -> str:
    if sizes or vector:
        return net.add("Reshape", x, net.integers(sizes or [str(vector)]))
    if shape is None:
        raise Error("it lacks the attribute 'shape'")
    return net.add("Reshape", x, shape=shape)


@translates("squeeze", "squeeze2", keeps_sequences=True)
def squeeze(net: Builder, x: str, *, axes: Sequence[int] = ()) -> str:
    """Paddle passes over an axis whose size is not 1. One of a free size is taken to have it."""
    dims = net.dims(x)
    if not all(-len(dims) <= axis < len(dims) for axis in axes if dims):
        raise Error(f"`axes` must be among those of {x!r}, but are {list(axes)}")
    ones = [axis for axis in axes if not dims or dims[axis] in (1, -1)]
    return net.add("Squeeze", x, dims=ones or None) if ones or not axes else x


@translates("unsqueeze", "unsqueeze2", slots="X AxesTensor? AxesTensorList*", keeps_sequences=True)
def unsqueeze(
    net: Builder, x: str, vector: str | None, listed: list[str], *, axes: Sequence[int] = ()
) -> str:
    """Each new axis is counted in the shape that the earlier ones have made."""
    if vector and not (axes or listed):
        count = math.prod(net.dims(vector))
        listed = net.add_many("Split", max(count, 1), net.integers([vector]), axis=0)
    for axis in axes:
        x = net.add("ExpandDims", x, dims=[axis])
    for given in () if axes else listed:
        x = net.add("ExpandDims", x, net.integers([given]))
    return x


@translates("flatten", "flatten2")
def flatten_to_matrix(net: Builder, x: str, *, axis: int = 1) -> str:
    return net.add("Flatten", x, axis=axis)


@translates("flatten_contiguous_range")
def flatten(net: Builder, x: str, *, start_axis: int = 1, stop_axis: int = 1) -> str:
    merged = net.add("MergeAxes", x, first=start_axis, last=stop_axis)
    return net.cut_like(merged, x) if start_axis or not stop_axis else merged


@translates("transpose", "transpose2")
def transpose(net: Builder, x: str, *, axis: Sequence[int]) -> str:
    if not axis and net.dims(x):
        raise Error("`axis` must name each axis of its input")
    return net.add("Transpose", x, axes=axis)


@translates("concat", slots="X*")
def concat(net: Builder, parts: list[str], *, axis: int = 0) -> str:
    whole = net.add("Concat", *parts, axis=axis)
    return net.cut_like(whole, parts[0]) if axis else whole


@translates("stack", slots="X*", output="Y")
def stack(net: Builder, parts: list[str], *, axis: int = 0) -> str:
    return net.add("Concat", *(net.add("ExpandDims", x, dims=[axis]) for x in parts), axis=axis)


@translates("split", slots="X SectionsTensorList*", output="Out*")
def split(
    net: Builder,
    x: str,
    given: list[str],
    *,
    axis: int = 0,
    num: int = 0,
    sections: Sequence[int] = (),
) -> list[str]:
    lengths: Sequence[str | int] = given or sections
    if not 0 < (count := len(lengths) or num) <= len(net.tensors):
        raise Error(f"it cannot make {count} parts")
    sizes = net.integers(lengths) if lengths else None
    if sizes and (given or -1 in sections):
        is_rest = net.add("EQ", sizes, net.constant(-1))
        spare = net.add("Sub", net.add("Shape", x, axes=[axis]), net.add("ReduceSum", sizes))
        sizes = net.add("Where", is_rest, net.add("Add", sizes, spare), sizes)
    parts = net.add_many("Split", count, x, sizes, axis=axis)
    return [net.cut_like(part, x) for part in parts] if axis else parts


@translates("expand_v2", slots="X Shape? expand_shapes_tensor*")
def expand(
    net: Builder, x: str, vector: str | None, sizes: list[str], *, shape: Sequence[int] = ()
) -> str:
    """A size of -1 is kept, as one of 1 is in broadcasting."""
    return net.add(
        "Expand", x, net.add("Abs", net.integers([vector] if vector else sizes or shape))
    )


@translates("gather", slots="X Index")
def gather(net: Builder, x: str, ids: str, *, axis: int = 0) -> str:
    ids = net.add("Squeeze", ids, dims=[1]) if len(net.dims(ids)) == 2 else ids
    return net.add("Gather", x, ids, axis=axis, wrap_indices=False)


changed("gather", "Take the axis as an input.", new_input("Axis", "The axis to pick along."))


@translates("shuffle_channel")
def shuffle_channel(net: Builder, x: str, *, group: int = 1) -> str:
    return net.add("ChannelShuffle", x, group=group)


@translates("shape", slots="Input")
def shape(net: Builder, x: str) -> str:
    return net.add("Cast", net.add("Shape", x), to=TensorProto.INT32)


@translates("slice", slots="Input StartsTensor? StartsTensorList* EndsTensor? EndsTensorList*")
def slice_axes(
    net: Builder,
    x: str,
    start_vector: str | None,
    start_list: list[str],
    end_vector: str | None,
    end_list: list[str],
    *,
    axes: Sequence[int],
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
) -> str:
    if start_vector or start_list or end_vector or end_list:
        firsts = net.integers([start_vector] if start_vector else start_list or starts)
        lasts = net.integers([end_vector] if end_vector else end_list or ends)
        if decrease_axis:
            # `x[i]` is saved as a slice up to `i + 1`, which is 0 for the last element.
            is_index = net.constant([axis in decrease_axis for axis in axes], np.bool_)
            is_last = net.add("And", is_index, net.add("EQ", lasts, net.constant(0)))
            lasts = net.add("Where", is_last, net.constant(np.iinfo(np.int64).max), lasts)
        box = net.add("SliceAxes", x, firsts, lasts, net.integers(axes))
    elif len(axes) == len(starts) == len(ends):
        box = net.add("SliceAxes", x, axes=axes, starts=starts, ends=ends)
    else:
        raise Error("`axes`, `starts` and `ends` must be equally long")
    if decrease_axis:
        box = net.add("Squeeze", box, dims=decrease_axis)
    return box if 0 in axes else net.cut_like(box, x)
