"""Expand and Tile, which repeat a tensor."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import axis_index, broadcast_shape, run_now
from blobnet.ops.kernels.copies import copy_view
from blobnet.ops.shapes.sizes import number_from, sizes_from, with_values
from blobnet.runtime import BlobReference, Error, Launches, Net, Sizes, Tensor, TensorSpec, operator


@operator("Expand")
def expand(
    x: Tensor, given_shape: Sizes | None = None, *, shape: Sequence[int] | None = None, out: Tensor
) -> Launches:
    """Broadcast `x` against `shape`, which is an argument or an input, as NumPy does."""
    yield copy_view(x, out)


@expand.infer
def _(
    x: TensorSpec, given_shape: TensorSpec | None, *, shape: Sequence[int] | None
) -> TensorSpec | None:
    if (wanted := sizes_from(given_shape, shape, "shape")) is None:
        return None
    if min(wanted, default=0) < 0 or (both := broadcast_shape(x.shape, tuple(wanted))) is None:
        raise Error(f"shape {list(x.shape)} does not broadcast against {list(wanted)}")
    return TensorSpec(both, x.dtype)


@expand.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.ExpandGradient([dy, x])


@operator("ExpandGradient")
def expand_gradient(dy: Tensor, x: Tensor, *, out: Tensor) -> Launches:
    """Sum `dy` over the axes along which Expand repeated `x`."""
    yield from _sum_copies(dy, out.reshape((1,) * (dy.ndim - x.ndim) + x.shape))


@expand_gradient.infer
def _(dy: TensorSpec, x: TensorSpec) -> TensorSpec:
    pairs = zip(x.shape[::-1], dy.shape[::-1], strict=False)
    if x.ndim > dy.ndim or any(old not in (1, new) for old, new in pairs):
        raise Error(f"shape {list(x.shape)} does not broadcast to {list(dy.shape)}")
    return TensorSpec(x.shape, dy.dtype)


@operator("Tile")
def tile(
    x: Tensor,
    given_tiles: Sizes | None = None,
    given_axis: Sizes | None = None,
    *,
    tiles: int | None = None,
    axis: int | None = None,
    out: Tensor,
) -> Launches:
    """Join `tiles` copies of `x` along `axis`. Each of the two is an argument or an input.

    Without an axis, the second input holds a number of copies for every axis.
    """
    yield copy_view(*_as_copies(x, out))


@tile.infer
def _infer_tile(
    x: TensorSpec,
    given_tiles: TensorSpec | None,
    given_axis: TensorSpec | None,
    *,
    tiles: int | None,
    axis: int | None,
) -> TensorSpec | None:
    counts: Sequence[int] | None = None
    if given_tiles is not None and given_axis is None and axis is None:
        if given_tiles.shape != (x.ndim,):
            raise Error(f"it needs 'axis', or a number of copies for each of the {x.ndim} axes")
        counts = given_tiles.values
    else:
        tiles = number_from(given_tiles, tiles, "tiles")
        axis = number_from(given_axis, axis, "axis")
        if tiles is not None and axis is not None:
            place = axis_index(axis, x.ndim)
            counts = [tiles if n == place else 1 for n in range(x.ndim)]
    if counts is None:
        return None
    if min(counts, default=0) < 0:
        raise Error(f"it cannot make {min(counts)} copies")
    return TensorSpec((size * count for size, count in zip(x.shape, counts, strict=True)), x.dtype)


@tile.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **arguments: Any) -> Any:
    return net.TileGradient([dy, *inputs], **arguments)


@operator("TileGradient")
def tile_gradient(
    dy: Tensor,
    x: Tensor | None = None,
    given_tiles: Sizes | None = None,
    given_axis: Sizes | None = None,
    *,
    tiles: int | None = None,
    axis: int | None = None,
) -> Tensor:
    """Add up the parts of `dy` that belong to each of Tile's copies of `x`.

    Caffe2 leaves `x` out, so that any inputs for `tiles` and `axis` follow `dy`.
    """
    given = [tensor for tensor in (dy, x, given_tiles, given_axis) if tensor is not None]
    whole = [TensorSpec.of(tensor) for tensor in given[:2]]
    count = 2 if _has_x(*whole) else 1
    spec = _infer_tile_gradient(*whole[:count], *with_values(given[count:]), tiles=tiles, axis=axis)
    assert spec is not None
    dx = np.empty(spec.shape, spec.dtype)
    one, copies = _as_copies(dx, dy)
    run_now(_sum_copies(copies, one))
    return dx


@tile_gradient.infer
def _infer_tile_gradient(
    dy: TensorSpec, *given: TensorSpec, tiles: int | None, axis: int | None
) -> TensorSpec | None:
    inputs = [*given, None, None]
    if not _has_x(dy, *given[:1]):
        return _one_copy(
            dy, number_from(inputs[0], tiles, "tiles"), number_from(inputs[1], axis, "axis")
        )
    y = _infer_tile(given[0], inputs[1], inputs[2], tiles=tiles, axis=axis)
    if y is not None and y.shape != dy.shape:
        raise Error(f"the gradient must have the tiled shape, {list(y.shape)}")
    return TensorSpec(given[0].shape, dy.dtype)


def _has_x(dy: TensorSpec, second: TensorSpec | None = None) -> bool:
    """Beside a gradient of floats, one integer is a number of copies."""
    return second is not None and (second.size, second.dtype.kind, dy.dtype.kind) != (1, "i", "f")


def _one_copy(tiled: TensorSpec, tiles: int | None, axis: int | None) -> TensorSpec | None:
    if tiles is None or axis is None:
        return None
    shape, axis = list(tiled.shape), axis_index(axis, tiled.ndim)
    if tiles < 1 or shape[axis] % tiles:
        raise Error(f"an axis of size {shape[axis]} does not hold {tiles} copies")
    shape[axis] //= tiles
    return TensorSpec(shape, tiled.dtype)


def _as_copies(x: Tensor, tiled: Tensor) -> tuple[Tensor, Tensor]:
    """View both with an axis that counts copies before each of their own, to broadcast."""
    pairs = [(new // max(old, 1), old) for old, new in zip(x.shape, tiled.shape, strict=True)]
    one = [size for _, old in pairs for size in (1, old)]
    return x.reshape(one), tiled.reshape([size for pair in pairs for size in pair])


def _sum_copies(copies: Tensor, one: Tensor) -> Launches:
    axes = tuple(axis for axis, size in enumerate(one.shape) if size != copies.shape[axis])
    if axes:
        yield functools.partial(np.add.reduce, copies, axes, one.dtype, one, keepdims=True)
    else:
        yield copy_view(copies, one)
