"""Convolution with 3 by 3 filters by Winograd's F(2x2, 3x3), which needs 16 products for 36.

The output is cut into tiles of 2 by 2, each of which depends on a patch of 4 by 4 pixels. Patches
and filters are transformed into 16 *terms*. For each term, a product of matrices sums over the
channels, and a tile follows from its 16 sums. A vector holds a *strip*: `LANES` tiles side by side.
A strip goes through all three stages while it is in the cache, and its padding is never stored.

Terms are differences of pixels, so an infinite pixel may give NaN where the definition is infinite.
"""

import math
from typing import Any

import numpy as np

from blobnet.ops.common import ZERO
from blobnet.ops.linalg import simd, tile
from blobnet.ops.linalg.contraction import contract
from blobnet.ops.linalg.simd import LANES, Pointer, address, least
from blobnet.ops.vision.window import Window
from blobnet.runtime import Launches, Tensor, allocate, kernel

_TERMS = 16
_STRIP_WIDTH = 2 * LANES
_ALONG_ONE_AXIS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
_FILTER_TRANSFORM = np.kron(_ALONG_ONE_AXIS, _ALONG_ONE_AXIS)

# With fewer channels, filters or strips, or emptier strips, the transforms cost what is saved.
_LEAST_CHANNELS = 16
_LEAST_STRIPS = 12
_LEAST_FILLED = 0.6
# A strip's terms must stay in the second-level cache.
_MOST_CHANNELS = 256

# One spare vector for each term staggers them in the cache.
_PANELS_SIZE = _TERMS * (_MOST_CHANNELS + 1) * LANES
_TILE = tile.SUMS
_SUMS_SIZE = _TERMS * _TILE
# How many channels ahead to fetch, since the processor cannot foresee jumps between planes.
_AHEAD = 4


def pays(window: Window, channels: int, filters: int) -> bool:
    """Tell whether an ungrouped convolution can be done this way, and would be faster for it."""
    steps = [(axis.kernel, axis.stride, axis.dilation) for axis in window.axes]
    if window.channels_last or steps != [(3, 1, 1)] * 2:
        return False
    strips = _strips(*window.counts)
    filled = math.prod(window.counts) / (strips * 2 * _STRIP_WIDTH)
    deep = min(channels, filters) >= _LEAST_CHANNELS and channels <= _MOST_CHANNELS
    return deep and strips >= _LEAST_STRIPS and filled >= _LEAST_FILLED


def convolve(x: Tensor, window: Window, y: Tensor, w: Tensor, b: Tensor, *, relu: bool) -> Launches:
    """Fill `y`. The filters are transformed at every run, since training changes them in place."""
    filters, channels = w.shape[:2]
    terms = allocate((filters, _TERMS, channels), np.float32)
    yield from contract("tk,mck->mtc", _FILTER_TRANSFORM, w.reshape(filters, channels, -1), terms)
    rows, corner = (
        np.arange(tile.shape()[0]) * terms[0].size,
        tuple(axis.start for axis in window.axes),
    )
    count, cost = len(x) * _strips(*window.counts), terms.size
    yield _convolve_strips.over(count, x, corner, terms, rows, b, relu, y, cost=cost)


def _strips(height: int, width: int) -> int:
    return math.ceil(height / 2) * math.ceil(width / _STRIP_WIDTH)


@kernel
def _convolve_strips(
    start: int,
    stop: int,
    x: Tensor,
    corner: tuple[int, int],
    terms: Tensor,
    rows: Tensor,
    bias: Tensor,
    relu: bool,
    y: Tensor,
) -> None:
    """`corner` is where the first window starts, and `rows` where filters do within `terms`."""
    simd.keep_loops_plain()
    panels, sums = simd.reserve(_PANELS_SIZE), simd.reserve(_SUMS_SIZE)
    channels, (_, filters, height, width) = x.shape[1], y.shape
    down, across = (height + 1) // 2, (width + _STRIP_WIDTH - 1) // _STRIP_WIDTH
    pitch = (channels + 1) * LANES
    for strip in range(start, stop):
        n, top, left = strip // across // down, strip // across % down * 2, strip % across
        left *= _STRIP_WIDTH
        _transform_patches(x, n, top + corner[0], left + corner[1], panels, pitch)
        for first in range(0, filters, tile.rows()):
            count = least(tile.rows(), filters - first)
            for term in range(_TERMS):
                weights = address(terms, (first * _TERMS + term) * channels)
                panel, sizes = address(panels, term * pitch), (count, channels, LANES)
                tile.multiply(
                    (weights, address(rows, 0), 1),
                    (panel, LANES),
                    sizes,
                    panel,
                    address(sums, term * _TILE),
                )
            for m in range(first, first + count):
                target = address(y, ((n * filters + m) * height + top) * width + left)
                room = height - top, width - left
                _store_tiles(
                    address(sums, (m - first) * tile.columns()), bias[m], relu, target, width, room
                )


@kernel
def _transform_patches(x: Tensor, n: int, top: int, left: int, panels: Pointer, pitch: int) -> None:
    """Lay the terms of a strip of image `n` out as `[term, channel, lane]`."""
    simd.keep_loops_plain()
    _, channels, height, width = x.shape
    for channel in range(channels):
        plane = address(x, (n * channels + channel) * height * width)
        for i in range(4):
            row, end = address(plane, (top + i) * width), width if 0 <= top + i < height else 0
            for column in range(0, _STRIP_WIDTH + 1, LANES):
                simd.prefetch(row, _AHEAD * height * width + left + column + 1)
            d0, d1 = simd.load_pairs(row, left, end)
            d2, d3 = simd.load_pairs(row, left + 2, end)
            _spread(d0, d1, d2, d3, address(panels, 4 * i * pitch + channel * LANES), pitch)
        for j in range(4):
            at, step = address(panels, j * pitch + channel * LANES), 4 * pitch
            d0, d1 = simd.load(at, 0), simd.load(at, step)
            _spread(d0, d1, simd.load(at, 2 * step), simd.load(at, 3 * step), at, step)


@kernel
def _spread(d0: Any, d1: Any, d2: Any, d3: Any, terms: Pointer, step: int) -> None:
    """Transform four pixels along one axis."""
    simd.store(terms, 0, simd.subtract(d0, d2))
    simd.store(terms, step, simd.add(d1, d2))
    simd.store(terms, 2 * step, simd.subtract(d2, d1))
    simd.store(terms, 3 * step, simd.subtract(d3, d1))


@kernel
def _gather(sums: Pointer, step: int) -> tuple[Any, Any]:
    """Give the two outputs that four sums along one axis stand for."""
    s0, s1 = simd.load(sums, 0), simd.load(sums, step)
    s2, s3 = simd.load(sums, 2 * step), simd.load(sums, 3 * step)
    return simd.add(s0, simd.add(s1, s2)), simd.add(simd.subtract(s1, s2), s3)


@kernel
def _store_tiles(
    sums: Pointer, bias: float, relu: bool, target: Pointer, width: int, room: tuple[int, int]
) -> None:
    """Finish one filter's strip, as far as there is `room` downward and across. Spoils `sums`."""
    simd.keep_loops_plain()
    for j in range(4):
        upper, lower = _gather(address(sums, j * _TILE), 4 * _TILE)
        simd.store(sums, j * _TILE, upper)
        simd.store(sums, (4 + j) * _TILE, lower)
    for i in range(least(2, room[0])):
        even, odd = _gather(address(sums, 4 * i * _TILE), _TILE)
        even, odd = simd.add(even, simd.splat(bias)), simd.add(odd, simd.splat(bias))
        if relu:
            even, odd = simd.maximum(simd.splat(ZERO), even), simd.maximum(simd.splat(ZERO), odd)
        simd.store_pairs(address(target, i * width), even, odd, room[1])
