"""Operators that bring NCHW images to another size."""

import math
from collections.abc import Sequence
from typing import Literal, TypedDict, Unpack

import numpy as np

from blobnet.runtime import Error, Floats, Launches, Tensor, TensorSpec, kernel, operator


class Resizing(TypedDict, total=False):
    height_scale: float
    width_scale: float
    sizes: Sequence[int]
    align_corners: bool
    order: Literal["NCHW"]


@operator("ResizeNearest")
def resize_nearest(x: Floats, *, out: Tensor, **how: Unpack[Resizing]) -> Launches:
    """Resize NCHW images by repeating or leaving out pixels.

    The new height and width are `sizes`, or else the old ones times `height_scale` and
    `width_scale`, rounded down. Pixel `i` comes from `floor(i / scale)`; with `align_corners`, from
    the nearest pixel when the first and the last of both images coincide.
    """
    if not out.size:
        return
    scales = (None, None) if "sizes" in how or x.shape == out.shape else _scales(how)
    rows, columns = (
        _sources(old, new, scale, how.get("align_corners", False))
        for old, new, scale in zip(x.shape[2:], out.shape[2:], scales, strict=True)
    )
    x, y = _planes(x), _planes(out)
    yield _pick.over(len(x), x, rows, columns, y, cost=2 * y[0].size)


@resize_nearest.infer
def _(x: TensorSpec, **how: Unpack[Resizing]) -> TensorSpec:
    if "sizes" in how:
        return _resized(x, how["sizes"])
    scaled = zip(x.shape[2:], _scales(how), strict=False)
    return _resized(x, [int(np.float32(size) * scale) for size, scale in scaled])


@operator("AdaptiveAveragePool")
def adaptive_average_pool(x: Floats, *, sizes: Sequence[int], out: Tensor) -> Launches:
    """Average NCHW images over a grid of cells, whose height and width in cells are `sizes`.

    Along `n` pixels, cell `i` of `m` reaches from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.
    """
    if out.size:
        x, y = _planes(x), _planes(out)
        yield _average_cells.over(len(x), x, y, cost=x[0].size + y[0].size)


@adaptive_average_pool.infer
def _(x: TensorSpec, *, sizes: Sequence[int]) -> TensorSpec:
    return _resized(x, sizes)


def _resized(x: TensorSpec, sizes: Sequence[int]) -> TensorSpec:
    if x.ndim != 4 or 0 in x.shape[2:]:
        raise Error("its input must have a batch, channels, and a height and width above 0")
    if len(sizes) != 2 or min(sizes) < 0:
        raise Error(f"`sizes` must be a height and a width, not {list(sizes)}")
    return TensorSpec((*x.shape[:2], *sizes), x.dtype)


def _scales(how: Resizing) -> list[np.float32]:
    scales = how.get("height_scale", 1.0), how.get("width_scale", 1.0)
    if not all(0 < scale < math.inf for scale in scales):
        raise Error(f"the scales must be positive and finite, not {list(scales)}")
    return [np.float32(scale) for scale in scales]


def _sources(old: int, new: int, scale: np.float32 | None, align_corners: bool) -> Tensor:
    """Give each new pixel's old one. The rounding is that of float32, as in trained models."""
    places = np.arange(new, dtype=np.float32)
    found: Tensor
    if align_corners:
        found = (places * np.float32((old - 1) / max(new - 1, 1))).astype(np.float64) + 0.5
    else:
        found = places * np.float32(old / new if scale is None else 1 / scale)
    # Unsigned, so that the kernel need not test for indices that count from the end.
    return np.minimum(found.astype(np.uint64), old - 1)


def _planes(images: Tensor) -> Tensor:
    return images.reshape(-1, *images.shape[2:])


@kernel
def _pick(start: int, stop: int, x: Tensor, rows: Tensor, columns: Tensor, y: Tensor) -> None:
    for plane in range(start, stop):
        for row in range(len(rows)):
            target = y[plane, row]
            if row and rows[row] == rows[row - 1]:
                above = y[plane, row - 1]
                for i in range(len(target)):
                    target[i] = above[i]
            else:
                source = x[plane, rows[row]]
                for i in range(len(target)):
                    target[i] = source[columns[i]]


@kernel
def _cell(index: int, cells: int, pixels: int) -> tuple[int, int]:
    return index * pixels // cells, -(-(index + 1) * pixels // cells)


@kernel
def _average_cells(start: int, stop: int, x: Tensor, y: Tensor) -> None:
    for plane in range(start, stop):
        for row in range(y.shape[1]):
            top, bottom = _cell(row, y.shape[1], x.shape[1])
            for column in range(y.shape[2]):
                left, right = _cell(column, y.shape[2], x.shape[2])
                total = 0.0
                for i in range(top, bottom):
                    for j in range(left, right):
                        total += x[plane, i, j]
                y[plane, row, column] = total / ((bottom - top) * (right - left))
