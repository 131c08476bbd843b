"""Tile and OneHot, whose outputs grow by a number that an input may give."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import axis_index, matrix_shape
from blobnet.ops.shapes.copying import copy_view
from blobnet.ops.shapes.sizes import number_from
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Longs,
    Net,
    Numbers,
    Sizes,
    Tensor,
    TensorSpec,
    no_gradient,
    operator,
)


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
    """Join `tiles` copies of `x` along `axis`. Each of the two is an argument or an input."""
    one, copies = _as_copies(x, out)
    yield copy_view(one, copies)


@tile.infer
def _infer_tile(
    x: TensorSpec,
    given_tiles: TensorSpec | None,
    given_axis: TensorSpec | None,
    *,
    tiles: int | None,
    axis: int | None,
) -> TensorSpec | None:
    tiles, axis = number_from(given_tiles, tiles, "tiles"), number_from(given_axis, axis, "axis")
    if tiles is None or axis is None:
        return None
    if tiles < 0:
        raise Error(f"it cannot make {tiles} copies")
    sizes = list(x.shape)
    sizes[axis_index(axis, x.ndim)] *= tiles
    return TensorSpec(sizes, x.dtype)


@tile.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **arguments: Any) -> Any:
    return net.TileGradient([dy, *inputs], **arguments)


@operator("TileGradient")
def tile_gradient(
    dy: Numbers,
    x: Tensor,
    given_tiles: Sizes | None = None,
    given_axis: Sizes | None = None,
    *,
    tiles: int | None = None,
    axis: int | None = None,
    out: Tensor,
) -> Launches:
    """Add up the parts of `dy` that belong to each of Tile's copies of `x`."""
    one, copies = _as_copies(out, dy)
    yield functools.partial(np.add.reduce, copies, 1, out.dtype, one, keepdims=True)


@tile_gradient.infer
def _(
    dy: TensorSpec,
    x: TensorSpec,
    given_tiles: TensorSpec | None,
    given_axis: TensorSpec | None,
    **arguments: Any,
) -> TensorSpec:
    y = _infer_tile(x, given_tiles, given_axis, **arguments)
    if y is not None and y.shape != dy.shape:
        raise Error(f"the gradient must have the tiled shape, {list(y.shape)}")
    return TensorSpec(x.shape, dy.dtype)


def _as_copies(x: Tensor, tiled: Tensor) -> tuple[Tensor, Tensor]:
    """View both with three axes, of which the middle one counts copies."""
    axis = next((axis for axis, size in enumerate(x.shape) if size != tiled.shape[axis]), 0)
    outer, inner = matrix_shape(x.shape, axis)
    return x.reshape(outer, 1, inner), tiled.reshape(outer, tiled.size // max(x.size, 1), inner)


@operator("OneHot")
def one_hot(ids: Longs, size: Sizes, *, out: Tensor) -> None:
    """Give a float32 row of `size` zeros for each id, with a one at the id. Both are int64."""
    if size.dtype != np.int64:
        raise Error("its size must be int64, as its ids are")
    stray = ids[(ids < 0) | (ids >= size.item())]
    if stray.size:
        raise Error(f"id {stray[0]} is out of range for size {size.item()}")
    out.fill(0)
    out[np.arange(len(ids)), ids] = 1


@one_hot.infer
def _(ids: TensorSpec, size: TensorSpec) -> TensorSpec | None:
    if ids.ndim != 1:
        raise Error("its ids must be a vector")
    columns = number_from(size, None, "size")
    if columns is not None and columns < 0:
        raise Error(f"its size cannot be {columns}")
    return None if columns is None else TensorSpec([ids.size, columns])


one_hot.gradient(no_gradient)
