"""Operators that tell shapes, change them, or move elements to other places."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import translates
from blobnet.base.errors import Error


def _add_with_sizes(
    net: Builder, op_type: str, x: str, sizes: dict[str, str | None], count: int = 1, **others: Any
) -> list[str]:
    """Add an operator that takes `sizes` as further inputs, or as arguments of those names.

    Arguments serve if the file fixes them all, since inputs have to be compared on every run.
    """
    given = {name: blob for name, blob in sizes.items() if blob}
    if any(blob not in net.constants for blob in given.values()):
        return net.add_many(op_type, count, x, *given.values(), **others)
    fixed = {name: net.constants[blob].ravel().tolist() for name, blob in given.items()}
    return net.add_many(op_type, count, x, **fixed, **others)


@translates("Shape")
def shape_of(net: Builder, x: str, *, start: int = 0, end: int | None = None) -> str:
    if not start and end is None:
        return net.add("Shape", x)
    if axes := range(len(net.shape(x) or ()))[start:end]:
        return net.add("Shape", x, axes=axes)
    end = np.iinfo(np.int64).max if end is None else end
    return net.add("SliceAxes", net.add("Shape", x), axes=[0], starts=[start], ends=[end])


@translates("Size")
def size_of(net: Builder, x: str) -> str:
    return net.add("Size", x)


@translates("Reshape")
def reshape(net: Builder, x: str, shape: str, *, allowzero: int = 0) -> str:
    return _add_with_sizes(net, "Reshape", x, {"shape": shape}, 2, allowzero=bool(allowzero))[0]


@translates("Flatten")
def flatten(net: Builder, x: str, *, axis: int) -> str:
    return net.add("Flatten", x, axis=axis)


@translates("Squeeze")
def squeeze(
    net: Builder, x: str, given: str | None = None, *, axes: Sequence[int] | None = None
) -> str:
    if given:
        return _add_with_sizes(net, "Squeeze", x, {"dims": given})[0]
    return net.add("Squeeze", x, dims=axes or None)


@translates("Unsqueeze")
def unsqueeze(net: Builder, x: str, given: str | None = None, *, axes: Sequence[int] = ()) -> str:
    if given:
        return _add_with_sizes(net, "ExpandDims", x, {"dims": given})[0]
    return net.add("ExpandDims", x, dims=axes)


@translates("Transpose")
def transpose(net: Builder, x: str, *, perm: Sequence[int] | None = None) -> str:
    return net.add("Transpose", x, axes=perm)


@translates("Concat")
def concat(net: Builder, *parts: str, axis: int) -> str:
    return net.add("Concat", *parts, axis=axis)


@translates("Split")
def split_tensor(
    net: Builder,
    x: str,
    sizes: str | None = None,
    *,
    axis: int,
    split: Sequence[int] | None = None,
    num_outputs: int | None = None,
    outputs: int,
) -> list[str]:
    if sizes:
        return _add_with_sizes(net, "Split", x, {"split": sizes}, outputs, axis=axis)
    if num_outputs is None:
        return net.add_many("Split", len(split or ()) or outputs, x, axis=axis, split=split)
    if num_outputs != outputs:
        raise Error(f"it has {outputs} outputs, but num_outputs={num_outputs}")
    return net.add_many("Split", outputs, x, axis=axis, uneven=True)


@translates("Slice")
def slice_by_attributes(
    net: Builder,
    x: str,
    *,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None = None,
) -> str:
    return net.add("SliceAxes", x, starts=starts, ends=ends, axes=axes)


@translates("Slice", since=10)
def slice_by_inputs(
    net: Builder, x: str, starts: str, ends: str, axes: str | None = None, steps: str | None = None
) -> str:
    if steps and not axes:
        axes = net.add("Range", net.constant(0), net.add("Size", starts), net.constant(1))
    bounds = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    return _add_with_sizes(net, "SliceAxes", x, bounds)[0]


@translates("Expand")
def expand(net: Builder, x: str, shape: str) -> str:
    return _add_with_sizes(net, "Expand", x, {"shape": shape})[0]


@translates("Tile")
def tile(net: Builder, x: str, repeats: str) -> str:
    return net.add("Tile", x, repeats)


@translates("Pad")
def pad_by_attributes(
    net: Builder,
    x: str,
    *,
    pads: Sequence[int],
    mode: Literal["constant", "reflect", "edge"],
    value: float,
) -> str:
    border = net.constant(value, net.dtype(x)) if value else None
    return net.add("Pad", x, net.constant(pads, np.int64), border, mode=mode)


@translates("Pad", since=11)
def pad_by_inputs(
    net: Builder,
    x: str,
    pads: str,
    value: str | None = None,
    axes: str | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> str:
    if axes and not value:
        value = net.constant(0, net.dtype(x))
    return net.add("Pad", x, pads, value, axes, mode=mode)


def _declare_blocks(op_type: str) -> None:
    @translates(op_type)
    def move(net: Builder, x: str, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> str:
        return net.add(op_type, x, blocksize=blocksize, mode=mode)


_declare_blocks("DepthToSpace")
_declare_blocks("SpaceToDepth")


@translates("ReverseSequence")
def reverse_sequence(net: Builder, x: str, lengths: str, *, batch_axis: int, time_axis: int) -> str:
    return net.add("ReverseSequence", x, lengths, batch_axis=batch_axis, time_axis=time_axis)
