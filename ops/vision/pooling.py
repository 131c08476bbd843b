"""Pooling: the maximum or the mean of each window, channel by channel."""

import functools
import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from blobnet.db.jit import Kernel
from blobnet.ops.linalg import simd
from blobnet.ops.linalg.contraction import contract
from blobnet.ops.vision import planes
from blobnet.ops.vision.window import Axis, Window, WindowArguments
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Launch,
    Launches,
    Net,
    Shape,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)


class PoolArguments(WindowArguments, total=False):
    global_pooling: bool
    count_include_pad: bool
    count_even_pad: bool


@operator("MaxPool")
def max_pool(x: Floats, *, out: Tensor, **arguments: Unpack[PoolArguments]) -> Launches:
    """Give the maximum of each window, ignoring padding. Every tied maximum gets the gradient.

    The window is given as for Conv. With `global_pooling`, it is the whole image.
    """
    count, axes = _window(x.shape, arguments).planes(x.shape)
    if _is_whole(axes):
        rows = planes.by_plane(x, count)
        yield _row_maxima.over(count, rows, out.ravel(), cost=rows.shape[1])
    elif out.size:
        yield planes.maxima(x, count, axes, out)


@operator("AveragePool")
def average_pool(x: Floats, *, out: Tensor, **arguments: Unpack[PoolArguments]) -> Launches:
    """Give the mean of each window. Padding counts, as zeros, only with `count_include_pad`.

    `count_even_pad` counts it too, but no more of it after the image than there is before.
    The window is given as for Conv. With `global_pooling`, it is the whole image.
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


@operator("MaxPoolGradient")
def max_pool_gradient(
    x: Floats, y: Floats, dy: Floats, *, out: Tensor, **arguments: Unpack[PoolArguments]
) -> Launches:
    """Add each element of `dy` wherever its window of `x` equals `y`, the output of MaxPool."""
    count, axes = _window(x.shape, arguments).planes(x.shape)
    yield _backward(_route_to_maxima, count, axes, dy, out, x.ravel(), y.ravel())


@operator("AveragePoolGradient")
def average_pool_gradient(
    x: Floats, y: Floats, dy: Floats, *, out: Tensor, **arguments: Unpack[PoolArguments]
) -> Launches:
    """Share each element of `dy` over its window. Of `x` and `y`, only the shapes are read."""
    count, axes = _window(x.shape, arguments).planes(x.shape)
    yield _backward(_share_out, count, axes, dy, out, _shares(axes, arguments))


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


def _inside(axis: Axis, margin: int = 0) -> Tensor:
    taps = axis.taps()
    return (taps >= -margin) & (taps < axis.size + margin)


def _shares(axes: Sequence[Axis], arguments: PoolArguments) -> Tensor:
    """Give, for each window of a plane, the weight of one element in its mean."""
    with_padding = arguments.get("count_include_pad", False)
    evenly = arguments.get("count_even_pad", False)
    counts = [(_inside(axis, axis.before * evenly) | with_padding).sum(axis=0) for axis in axes]
    divisors = functools.reduce(np.multiply.outer, counts).ravel()
    return np.asarray(1 / np.maximum(divisors, 1), np.float32)


def _backward(
    spread: Kernel, count: int, axes: Sequence[Axis], dy: Tensor, dx: Tensor, *more: Tensor
) -> Launch:
    """Launch `spread` on runs that pair each window with each of its elements, but no padding.

    A run is (element, window, length): windows side by side, with elements one stride apart.
    """
    *outer, last = axes
    elements, windows = np.zeros((2, 1), np.int64)
    for axis in outer:
        inside = _inside(axis).T
        elements = np.add.outer(elements * axis.size, axis.taps().T[inside]).ravel()
        windows = np.add.outer(windows * axis.count, inside.nonzero()[0]).ravel()
    runs = [
        (taps[inside][0], inside.argmax(), inside.sum())
        for taps, inside in zip(last.taps(), _inside(last), strict=True)
        if inside.any()
    ]
    rows = np.stack([elements * last.size, windows * last.count, np.zeros_like(windows)], axis=-1)
    table = (rows[:, None] + np.array(runs, np.int64).reshape(-1, 3)).reshape(-1, 3)
    dy, dx = planes.by_plane(dy, count), planes.by_plane(dx, count)
    return spread.over(count, table, last.stride, dy, dx, *more, cost=2 * int(table[:, 2].sum()))


@kernel
def _row_maxima(start: int, stop: int, x: Tensor, y: Tensor) -> None:
    for row in range(start, stop):
        largest = x[row, 0]
        for value in x[row]:
            if value > largest or np.isnan(value):
                largest = value
        y[row] = largest


@kernel
def _route_to_maxima(
    start: int, stop: int, runs: Tensor, step: int, dy: Tensor, dx: Tensor, x: Tensor, y: Tensor
) -> None:
    for plane in range(start, stop):
        for n in range(dx.shape[1]):
            dx[plane, n] = 0
        for run in range(len(runs)):
            element, window = plane * dx.shape[1] + runs[run, 0], plane * dy.shape[1] + runs[run, 1]
            values, below = simd.address(x, element), simd.address(dx, element)
            maxima, above = simd.address(y, window), simd.address(dy, window)
            for n in range(runs[run, 2]):
                gradient = above[n]
                below[n * step] += gradient if values[n * step] == maxima[n] else np.float32(0)


@kernel
def _share_out(
    start: int, stop: int, runs: Tensor, step: int, dy: Tensor, dx: Tensor, shares: Tensor
) -> None:
    for plane in range(start, stop):
        for n in range(dx.shape[1]):
            dx[plane, n] = 0
        for run in range(len(runs)):
            element, window = runs[run, 0], runs[run, 1]
            for n in range(runs[run, 2]):
                dx[plane, element + n * step] += dy[plane, window + n] * shares[window + n]
