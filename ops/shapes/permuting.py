"""Operators that put axes, or channels, in another order."""

from collections.abc import Sequence

import numpy as np

from blobnet.ops.common import axis_index
from blobnet.ops.shapes.channels import Order, around_channels
from blobnet.ops.shapes.copying import copy_view
from blobnet.runtime import BlobReference, Error, Launches, Net, Tensor, TensorSpec, operator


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
