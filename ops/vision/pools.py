"""Pooling: the maximum or the mean of each window, channel by channel."""

import functools
import math
from collections.abc import Sequence
from typing import Literal, Unpack

import numpy as np

from blobnet.ops.linalg.contraction import contract
from blobnet.ops.vision import planes, runs
from blobnet.ops.vision.window import Axis, Window, WindowArguments
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Launches,
    Net,
    Shape,
    Tensor,
    TensorSpec,
    allocate,
    no_gradient,
    operator,
)


class PoolArguments(WindowArguments, total=False):
    global_pooling: bool
    count_include_pad: bool
    count_even_pad: bool
    ceil_mode: bool
    divisor: int
    ties: Literal["all", "first"]


@operator("MaxPool")
def max_pool(x: Floats, *, out: Tensor, **arguments: Unpack[PoolArguments]) -> Launches:
    """Give the maximum of each window, ignoring padding.

    The window is given as for Conv. With `global_pooling`, it is the whole image. `ceil_mode`
    rounds the number of windows up, but leaves out a last one that would start after the image.
    Every tied maximum gets the gradient, unless `ties` is "first".
    """
    count, axes = _window(x.shape, arguments).planes(x.shape)
    if _is_whole(axes):
        rows = planes.by_plane(x, count)
        yield runs.row_maxima.over(count, rows, out.ravel(), cost=rows.shape[1])
    elif out.size:
        yield planes.maxima(x, count, axes, out)


@operator("AveragePool")
def average_pool(x: Floats, *, out: Tensor, **arguments: Unpack[PoolArguments]) -> Launches:
    """Give the mean of each window. Padding counts, as zeros, only with `count_include_pad`.

    `count_even_pad` counts it too, but no more of it after the image than there is before.
    `divisor` takes the place of every count. The window is given as for MaxPool.
    """
    count, axes = _window(x.shape, arguments).planes(x.shape)
    shares = _shares(axes, arguments)
    if _is_whole(axes):
        size = math.prod(axis.size for axis in axes)
        yield from contract("nk,k->n", x.reshape(count, size), shares.repeat(size), out.ravel())
    elif out.size:
        yield planes.scaled_sums(x, count, axes, out, shares)


@max_pool.infer
@average_pool.infer
def _pooled(x: TensorSpec, **arguments: Unpack[PoolArguments]) -> TensorSpec:
    window = _window(x.shape, arguments)
    if 0 in window.kernel:
        raise Error("it cannot pool over an image without pixels")
    shape = window.shape(x.shape[0], x.shape[window.channel_axis], window.counts)
    return TensorSpec(shape, x.dtype)


@max_pool.gradient
def _(
    net: Net,
    dy: BlobReference,
    *,
    x: BlobReference,
    out: BlobReference,
    **arguments: Unpack[PoolArguments],
) -> BlobReference:
    return net.MaxPoolGradient([x, out, dy], **arguments)


@average_pool.gradient
def _(
    net: Net, dy: BlobReference, *, x: BlobReference, **arguments: Unpack[PoolArguments]
) -> BlobReference:
    # The output is not read, so `dy` stands in for it and later operators may overwrite it.
    return net.AveragePoolGradient([x, dy, dy], **arguments)


@operator("MaxPoolIndices")
def max_pool_indices(
    x: Floats, *, column_major: bool = False, out: Tensor, **arguments: Unpack[PoolArguments]
) -> Launches:
    """Give the index in the flattened `x` of each window's first maximum, for MaxUnpool.

    With `column_major`, the pixels of an image are numbered with the first axis running fastest.
    A window of nothing but padding gives -1.
    """
    count, axes = _window(x.shape, arguments).planes(x.shape)
    yield runs.launch(runs.find_first_maxima, count, axes, out, x)
    if column_major:
        sizes = [axis.size for axis in axes]
        numbers = np.arange(x.size).reshape(count, *sizes[::-1])
        renumbered = np.append(np.moveaxis(numbers.T, -1, 0), -1)
        yield functools.partial(renumbered.take, out, out=out)


@max_pool_indices.infer
def _(x: TensorSpec, **arguments: Unpack[PoolArguments]) -> TensorSpec:
    return TensorSpec(_pooled(x, **arguments).shape, np.int64)


max_pool_indices.gradient(no_gradient)


@operator("MaxPoolGradient")
def max_pool_gradient(
    x: Floats, y: Floats, dy: Floats, *, out: Tensor, **arguments: Unpack[PoolArguments]
) -> Launches:
    """Add each element of `dy` wherever its window of `x` equals `y`, the output of MaxPool."""
    count, axes = _window(x.shape, arguments).planes(x.shape)
    if arguments.get("ties") == "first":
        indices = allocate(y.shape, np.int64)
        yield runs.launch(runs.find_first_maxima, count, axes, indices, x)
        rows = (planes.by_plane(each, count) for each in (indices, dy, out))
        yield runs.add_at.over(count, *rows, cost=(x.size + y.size) // max(count, 1))
    else:
        yield runs.launch(runs.route_to_maxima, count, axes, dy, out, x.ravel(), y.ravel())


@operator("AveragePoolGradient")
def average_pool_gradient(
    x: Floats, y: Floats, dy: Floats, *, out: Tensor, **arguments: Unpack[PoolArguments]
) -> Launches:
    """Share each element of `dy` over its window. Of `x` and `y`, only the shapes are read."""
    count, axes = _window(x.shape, arguments).planes(x.shape)
    yield runs.launch(runs.share_out, count, axes, dy, out, _shares(axes, arguments))


@max_pool_gradient.infer
@average_pool_gradient.infer
def _(
    x: TensorSpec, y: TensorSpec, dy: TensorSpec, **arguments: Unpack[PoolArguments]
) -> TensorSpec:
    pooled = _pooled(x, **arguments)
    if not y.shape == dy.shape == pooled.shape:
        raise Error(f"the output and its gradient must be {pooled}")
    return x


def _window(images: Shape, arguments: PoolArguments) -> Window:
    place = Window.covering if arguments.get("global_pooling") else Window.sliding
    return place(images, arguments)


def _is_whole(axes: Sequence[Axis]) -> bool:
    """Whether a plane is a single window, which leaves no neighbours to fill a vector with."""
    return all(axis.is_tiled and axis.count == 1 for axis in axes)


def _counts(axis: Axis, arguments: PoolArguments) -> Tensor:
    """Tell how many elements of each window count toward its mean."""
    if arguments.get("count_include_pad"):
        return np.asarray((axis.taps() < axis.end - axis.overhang).sum(axis=0))
    margin = axis.before if arguments.get("count_even_pad") else 0
    return np.asarray(axis.inside(margin).sum(axis=0))


def _shares(axes: Sequence[Axis], arguments: PoolArguments) -> Tensor:
    """Give, for each window of a plane, the weight of one element in its mean."""
    divisors = functools.reduce(np.multiply.outer, [_counts(x, arguments) for x in axes]).ravel()
    if "divisor" in arguments:
        if arguments["divisor"] < 1:
            raise Error(f"`divisor` must be 1 or more, not {arguments['divisor']}")
        divisors = np.full_like(divisors, arguments["divisor"])
    return np.asarray(1 / np.maximum(divisors, 1), np.float32)
