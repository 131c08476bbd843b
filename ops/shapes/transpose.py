"""Operators that put axes, channels or steps in another order."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from blobnet.ops.common import axis_index
from blobnet.ops.kernels.copies import copy_view
from blobnet.ops.shapes.channels import Order, around_channels
from blobnet.runtime import (
    BlobReference,
    Error,
    Indices,
    Launches,
    Net,
    Tensor,
    TensorSpec,
    operator,
)

_BlockOrder: TypeAlias = Literal["DCR", "CRD"]


@operator("Transpose")
def transpose(x: Tensor, *, axes: Sequence[int] = (), out: Tensor) -> Launches:
    """Make axis `axes[i]` of `x` the output's axis `i`. By default the axes are reversed."""
    yield copy_view(x.transpose(axes or None), out)


@transpose.infer
def _(x: TensorSpec, *, axes: Sequence[int]) -> TensorSpec:
    order = [axis_index(axis, x.ndim) for axis in axes] or range(x.ndim)[::-1]
    if sorted(order) != list(range(x.ndim)):
        raise Error(f"axes {list(axes)} must name each of the {x.ndim} axes once")
    return TensorSpec((x.shape[axis] for axis in order), x.dtype)


@transpose.gradient
def _(net: Net, dy: BlobReference, *, axes: Sequence[int]) -> BlobReference:
    return net.Transpose(dy, axes=np.argsort([axis % len(axes) for axis in axes]))


def _declare_order_switch(name: str, inverse: str, source: int, target: int, doc: str) -> None:
    def switch(x: Tensor, *, out: Tensor) -> Launches:
        yield copy_view(np.moveaxis(x, source, target), out)

    switch.__doc__ = doc
    declared = operator(name)(switch)

    @declared.infer
    def _(x: TensorSpec) -> TensorSpec:
        if x.ndim < 3:
            raise Error("its input needs a batch axis, a channel axis and at least one more")
        sizes = list(x.shape)
        sizes.insert(target % x.ndim, sizes.pop(source))
        return TensorSpec(sizes, x.dtype)

    declared.gradient(lambda net, dy: net.add(inverse, dy))


_declare_order_switch("NCHW2NHWC", "NHWC2NCHW", 1, -1, "Move the channels from axis 1 to the end.")
_declare_order_switch("NHWC2NCHW", "NCHW2NHWC", -1, 1, "Move the channels from the end to axis 1.")


@operator("ChannelShuffle")
def channel_shuffle(
    x: Tensor, *, group: int = 1, order: Order = "NCHW", kernel: int = 1, out: Tensor
) -> Launches:
    """Cut the channels of `x` into `group` groups, and interleave those.

    `kernel` has no effect; old models carry it.
    """
    outer, channels, inner = around_channels(x.shape, order)
    groups = x.reshape(outer, group, channels // group, inner).swapaxes(1, 2)
    yield copy_view(groups, out.reshape(groups.shape))


@operator("ChannelShuffleGradient")
def channel_shuffle_gradient(
    dy: Tensor, *, group: int = 1, order: Order = "NCHW", out: Tensor
) -> Launches:
    """Undo ChannelShuffle."""
    outer, channels, inner = around_channels(dy.shape, order)
    groups = dy.reshape(outer, channels // group, group, inner).swapaxes(1, 2)
    yield copy_view(groups, out.reshape(groups.shape))


@channel_shuffle.infer
@channel_shuffle_gradient.infer
def _(x: TensorSpec, *, group: int, order: Order) -> TensorSpec:
    channels = around_channels(x.shape, order)[1]
    if group < 1 or channels % group:
        raise Error(f"{channels} channels do not divide into {group} groups")
    return x


@channel_shuffle.gradient
def _(net: Net, dy: BlobReference, *, group: int, order: Order) -> BlobReference:
    return net.ChannelShuffleGradient(dy, group=group, order=order)


@operator("DepthToSpace")
def depth_to_space(
    x: Tensor, *, blocksize: int, mode: _BlockOrder = "DCR", out: Tensor
) -> Launches:
    """Spread the channels of each pixel of NCHW images over a square of `blocksize` pixels a side.

    In `mode` "CRD" the pixels of one square come from neighbouring channels, as in PyTorch's
    pixel shuffle. In "DCR" the channels of one new pixel do.
    """
    yield copy_view(*_as_blocks(x, out, blocksize, mode))


@depth_to_space.infer
def _(x: TensorSpec, *, blocksize: int) -> TensorSpec:
    if x.ndim != 4 or blocksize < 1 or x.shape[1] % blocksize**2:
        raise Error(f"it needs NCHW images whose channels fill squares of {blocksize} a side")
    count, channels, height, width = x.shape
    shape = count, channels // blocksize**2, height * blocksize, width * blocksize
    return TensorSpec(shape, x.dtype)


@depth_to_space.gradient
def _(net: Net, dy: BlobReference, **arguments: Any) -> Any:
    return net.SpaceToDepth(dy, **arguments)


@operator("SpaceToDepth")
def space_to_depth(
    x: Tensor, *, blocksize: int, mode: _BlockOrder = "DCR", out: Tensor
) -> Launches:
    """Undo DepthToSpace."""
    deep, wide = _as_blocks(out, x, blocksize, mode)
    yield copy_view(wide, deep)


@space_to_depth.infer
def _(x: TensorSpec, *, blocksize: int) -> TensorSpec:
    if x.ndim != 4 or blocksize < 1 or x.shape[2] % blocksize or x.shape[3] % blocksize:
        raise Error(f"it needs NCHW images that divide into squares of {blocksize} a side")
    count, channels, height, width = x.shape
    shape = count, channels * blocksize**2, height // blocksize, width // blocksize
    return TensorSpec(shape, x.dtype)


@space_to_depth.gradient
def _(net: Net, dy: BlobReference, **arguments: Any) -> Any:
    return net.DepthToSpace(dy, **arguments)


def _as_blocks(deep: Tensor, wide: Tensor, side: int, mode: _BlockOrder) -> tuple[Tensor, Tensor]:
    """View both by image, channel, row and column within a square, and the square's own."""
    (count, channels), (height, width) = wide.shape[:2], deep.shape[2:]
    if mode == "CRD":
        deep = deep.reshape(count, channels, side, side, height, width)
    else:
        deep = np.moveaxis(deep.reshape(count, side, side, channels, height, width), 3, 1)
    wide = wide.reshape(count, channels, height, side, width, side)
    return deep, wide.transpose(0, 1, 3, 5, 2, 4)


@operator("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Indices, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    """Reverse the first steps of each sequence, as many as its length, and keep the rest."""
    y = x.copy()
    sequences = np.moveaxis(y, _sequence_axes(x, lengths, batch_axis, time_axis), (0, 1))
    for steps, length in zip(sequences, lengths.tolist(), strict=True):
        if not 0 <= length <= len(steps):
            raise Error(f"length {length} is out of range for {len(steps)} steps")
        steps[:length] = steps[:length][::-1]
    return y


@reverse_sequence.infer
def _(x: TensorSpec, lengths: TensorSpec, *, batch_axis: int, time_axis: int) -> TensorSpec:
    _sequence_axes(x, lengths, batch_axis, time_axis)
    return x


@reverse_sequence.gradient
def _(net: Net, dy: BlobReference, *, lengths: BlobReference, **axes: Any) -> Any:
    return net.ReverseSequence([dy, lengths], **axes)


def _sequence_axes(
    x: Tensor | TensorSpec, lengths: Tensor | TensorSpec, batch_axis: int, time_axis: int
) -> tuple[int, int]:
    batch, time = axis_index(batch_axis, x.ndim), axis_index(time_axis, x.ndim)
    if batch == time:
        raise Error("`batch_axis` and `time_axis` must differ")
    if lengths.shape != (x.shape[batch],):
        raise Error(f"it needs a vector of {x.shape[batch]} lengths, one for each sequence")
    return batch, time
