"""Operators that cut tensors, join them, or put borders round them."""

from collections.abc import Sequence

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Operand, Value

_Ints = Sequence[int] | None
_END = np.iinfo(np.int64).max


def _joining_axis(axis: int | None, order: str) -> int:
    return (1 if order == "NCHW" else -1) if axis is None else axis


@exports("Concat")
def concat(
    graph: Builder, *parts: Value, axis: int | None, order: str, add_axis: bool, used: int
) -> list[Value]:
    if add_axis and axis is not None:
        parts = tuple(part.unsqueeze(axis) for part in parts)
    along = _joining_axis(axis, order)
    whole = graph.add("Concat", *parts, axis=along)
    if used == 1:
        return [whole]
    return [whole, graph.vector(*(part.size(along) for part in parts)).cast(np.int32)]


@exports("Split", ignoring="uneven")
def split_tensor(
    graph: Builder,
    x: Value,
    sizes: Value | None = None,
    *,
    split: Sequence[int],
    axis: int | None,
    order: str,
    add_axis: bool,
    outputs: int,
) -> list[Value]:
    along, is_stacked = _joining_axis(axis, order), add_axis and axis is not None
    if is_stacked:
        parts = graph.add_many("Split", outputs, x, [1] * outputs, axis=along)
        return [part.squeeze(along) for part in parts]
    if sizes or split:
        return graph.add_many("Split", outputs, x, graph.either(sizes, split), axis=along)
    if (x.fixed_size(along) or outputs) % outputs == 0 and x.fixed_size(along) != 0:
        return graph.add_many("Split", outputs, x, axis=along, num_outputs=outputs)
    # ONNX leaves no part empty.
    total = x.fixed_size(along) or 0
    edges = np.minimum(np.arange(outputs + 1) * -(-total // outputs), total)
    return graph.add_many("Split", outputs, x, np.diff(edges), axis=along)


@exports("SliceAxes")
def slice_axes(graph: Builder, x: Value, *given: Value, **bounds: Sequence[int]) -> Value:
    names = "starts", "ends", "axes", "steps"
    found: dict[str, Operand] = {**bounds, **dict(zip(names, given, strict=False))}
    return graph.add("Slice", x, *(graph.vector(found[n]) if n in found else None for n in names))


@exports("Slice")
def slice_leading_axes(
    graph: Builder,
    x: Value,
    given_starts: Value | None = None,
    given_ends: Value | None = None,
    *,
    starts: _Ints,
    ends: _Ints,
) -> Value:
    def from_the_end(bounds: Value) -> Value:
        """Caffe2 counts negative bounds from one past the end."""
        if (known := bounds.array) is not None:
            return graph.vector(np.where(known == -1, _END, known + (known < 0)))
        return graph.where(bounds.equals(-1), _END, bounds + (bounds < 0).cast(np.int64))

    bounds = graph.either(given_starts, starts), graph.either(given_ends, ends)
    return graph.add("Slice", x, *map(from_the_end, bounds))


@exports("Pad")
def pad(
    graph: Builder,
    x: Value,
    pads: Value,
    value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str,
) -> Value:
    border = value.scalar() if value and mode == "constant" else None
    if axes is None:
        return graph.add("Pad", x, graph.vector(pads), border, mode=mode)
    return x.pad(pads, axes if axes.array is None else axes.array.tolist(), border, mode=mode)


@exports("Trilu")
def trilu(graph: Builder, x: Value, diagonal: Value | None = None, *, upper: bool) -> Value:
    return graph.add("Trilu", x, diagonal and diagonal.cast(np.int64).scalar(), upper=int(upper))
