"""Convolution with 3 by 3 filters by Winograd's F(2x2, 3x3), which needs 16 products for 36.

The output is cut into tiles of 2 by 2, each of which depends on a patch of 4 by 4 pixels. Patches
and filters are transformed into 16 *terms*. For each term, a product of matrices sums over the
channels, and a tile follows from its 16 sums. Rows of tiles go through all three stages a few at a
time, so that their terms stay in the cache. The padding is never stored.

Terms are differences of pixels, so an infinite pixel may give NaN where the definition is infinite.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from blobnet.ops.kernels import simd
from blobnet.ops.kernels.simd import LANES, Pointer, address, quotient
from blobnet.ops.linalg.contraction import contract
from blobnet.ops.vision.window import Window
from blobnet.runtime import (
    Error,
    Floats,
    Launches,
    Tensor,
    TensorSpec,
    kernel,
    operator,
    scratch,
)
from blobnet.runtime.schemas.schema import own_operators

_TERMS = 16
_ALONG_ONE_AXIS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
_FILTER_TRANSFORM = np.kron(_ALONG_ONE_AXIS, _ALONG_ONE_AXIS)

# With fewer channels or filters, the transforms cost what is saved.
LEAST_CHANNELS = 32
# The same for that of the filters, with fewer tiles.
_LEAST_TILES = 12 * LANES
# The terms and sums of the tiles that go together (2 MiB), unless that would be too few tiles.
_AT_ONCE = 1 << 19

_Four: TypeAlias = tuple[Any, Any, Any, Any]


def pays(window: Window, images: int, channels: int, filters: int) -> bool:
    """Tell whether an ungrouped convolution can be done this way, and would be faster for it."""
    steps = [(axis.kernel, axis.stride, axis.dilation) for axis in window.axes]
    if window.channels_last or steps != [(3, 1, 1)] * 2:
        return False
    tiles = images * window.counts[0] * window.counts[1] // 4
    return min(channels, filters) >= LEAST_CHANNELS and tiles >= _LEAST_TILES


def convolve(x: Tensor, window: Window, y: Tensor, w: Tensor, b: Tensor, *, relu: bool) -> Launches:
    """Fill `y`. The filters are transformed at every run, since training changes them in place."""
    terms = scratch((_TERMS, *w.shape[:2]))
    yield from contract("tk,mck->tmc", _FILTER_TRANSFORM, w.reshape(*w.shape[:2], -1), terms)
    yield from _by_terms(x, window, y, terms, b, relu)


@operator("PackFilters")
def pack_filters(w: Floats, *, out: Tensor) -> None:
    """Give filters of shape `[M, C, 3, 3]` as the terms of PackedConv. Rewrite passes make it."""
    np.einsum("tk,mck->tmc", _FILTER_TRANSFORM, w.reshape(*w.shape[:2], 9), out=out)


@pack_filters.infer
def _(w: TensorSpec) -> TensorSpec:
    if w.shape[2:] != (3, 3):
        raise Error("it needs filters of 3 by 3")
    return TensorSpec((_TERMS, *w.shape[:2]))


own_operators["PackFilters"].prepares_constants = True


@operator("PackedConv")
def packed_conv(
    x: Floats, terms: Floats, b: Floats, *, pads: Sequence[int], relu: bool = False, out: Tensor
) -> Launches:
    """Compute Conv of NCHW images with 3 by 3 filters, and with `relu` Relu too.

    Rewrite passes make it. `terms` is the filters after Winograd's transform: `[16, M, C]`.
    """
    if out.size:
        yield from _by_terms(
            x, Window.sliding(x.shape, {"kernel": 3, "pads": pads}), out, terms, b, relu
        )


@packed_conv.infer
def _(x: TensorSpec, terms: TensorSpec, b: TensorSpec, *, pads: Sequence[int]) -> TensorSpec:
    if x.ndim != 4 or terms.shape != (_TERMS, b.size, x.shape[1]):
        raise Error(f"it needs NCHW images with the {terms.shape[-1]} channels of the weights")
    window = Window.sliding(x.shape, {"kernel": 3, "pads": pads})
    return TensorSpec(window.shape(x.shape[0], b.size, window.counts))


def _by_terms(
    x: Tensor, window: Window, y: Tensor, terms: Tensor, b: Tensor, relu: bool
) -> Launches:
    (_, filters, channels), corner = terms.shape, tuple(axis.start for axis in window.axes)
    down, across = (-(-count // 2) for count in window.counts)
    most = -(-max(_AT_ONCE // (_TERMS * (channels + filters)), _LEAST_TILES) // across)
    count = -(-len(x) * down // -(-len(x) * down // most))
    # A row's last vector runs over, and odd numbers stagger the rows and the terms in the cache.
    pitch = (-(-count * across // LANES) + 1 | 1) * LANES
    patches, sums = (scratch((_TERMS, rows | 1, pitch)) for rows in (channels, filters))
    for first in range(0, len(x) * down, count):
        rows = first, min(first + count, len(x) * down), down, across
        tiles, cost = (rows[1] - first) * across, (rows[1] - first) * (across + LANES) * 4
        yield _transform_patches.over(channels, x, corner, rows, patches, cost=cost)
        yield from contract(
            "tmc,tcn->tmn", terms, patches[:, :channels, :tiles], sums[:, :filters, :tiles]
        )
        yield _finish_tiles.over(filters, sums, rows, b, relu, y, cost=cost)


@kernel
def _transform_patches(
    start: int, stop: int, x: Tensor, corner: tuple[int, int], rows: _Four, terms: Tensor
) -> None:
    """`corner` is where the first window starts.

    `rows` gives the first and the end of the rows of tiles, counted through all images; how many an
    image has; and how many tiles a row has.
    """
    (_, channels, height, width), (first, end, down, across) = x.shape, rows
    pitch = terms.shape[1] * terms.shape[2]
    for channel in range(start, stop):
        for row in range(first, end):
            n = quotient(row, down)
            plane = address(x, (n * channels + channel) * height * width)
            top = 2 * (row - n * down) + corner[0]
            for column in range(0, across, LANES):
                left = 2 * column + corner[1]
                a = _row_of_patches(plane, top, left, height, width)
                b = _row_of_patches(plane, top + 1, left, height, width)
                c = _row_of_patches(plane, top + 2, left, height, width)
                d = _row_of_patches(plane, top + 3, left, height, width)
                at = address(terms, channel * terms.shape[2] + (row - first) * across + column)
                _store_column(_spread(a[0], b[0], c[0], d[0]), at, 0, pitch)
                _store_column(_spread(a[1], b[1], c[1], d[1]), at, 1, pitch)
                _store_column(_spread(a[2], b[2], c[2], d[2]), at, 2, pitch)
                _store_column(_spread(a[3], b[3], c[3], d[3]), at, 3, pitch)


@kernel
def _row_of_patches(plane: Pointer, i: int, left: int, height: int, width: int) -> _Four:
    simd.always_inline()
    row, end = address(plane, i * width), width if 0 <= i < height else 0
    d0, d1 = simd.load_pairs(row, left, end)
    d2, d3 = simd.load_pairs(row, left + 2, end)
    return _spread(d0, d1, d2, d3)  # type: ignore[no-any-return]


@kernel
def _spread(d0: Any, d1: Any, d2: Any, d3: Any) -> _Four:
    """Transform four pixels along one axis."""
    return simd.subtract(d0, d2), simd.add(d1, d2), simd.subtract(d2, d1), simd.subtract(d3, d1)


@kernel
def _store_column(column: _Four, terms: Pointer, j: int, pitch: int) -> None:
    simd.store(terms, j * pitch, column[0])
    simd.store(terms, (4 + j) * pitch, column[1])
    simd.store(terms, (8 + j) * pitch, column[2])
    simd.store(terms, (12 + j) * pitch, column[3])


@kernel
def _finish_tiles(
    start: int, stop: int, sums: Tensor, rows: _Four, bias: Tensor, relu: bool, y: Tensor
) -> None:
    (_, filters, height, width), (first, end, down, across) = y.shape, rows
    pitch = sums.shape[1] * sums.shape[2]
    for m in range(start, stop):
        for row in range(first, end):
            n = quotient(row, down)
            top = 2 * (row - n * down)
            for column in range(0, across, LANES):
                at = address(sums, m * sums.shape[2] + (row - first) * across + column)
                a, b = _column_of_sums(at, 0, pitch), _column_of_sums(at, 1, pitch)
                c, d = _column_of_sums(at, 2, pitch), _column_of_sums(at, 3, pitch)
                target = address(y, ((n * filters + m) * height + top) * width + 2 * column)
                remaining = width - 2 * column
                _store_row(_gather(a[0], b[0], c[0], d[0]), bias[m], relu, target, remaining)
                if top + 1 < height:
                    target = address(target, width)
                    _store_row(_gather(a[1], b[1], c[1], d[1]), bias[m], relu, target, remaining)


@kernel
def _column_of_sums(sums: Pointer, j: int, pitch: int) -> tuple[Any, Any]:
    s0, s1 = simd.load(sums, j * pitch), simd.load(sums, (4 + j) * pitch)
    s2, s3 = simd.load(sums, (8 + j) * pitch), simd.load(sums, (12 + j) * pitch)
    return _gather(s0, s1, s2, s3)  # type: ignore[no-any-return]


@kernel
def _gather(s0: Any, s1: Any, s2: Any, s3: Any) -> tuple[Any, Any]:
    """Give the two outputs that four sums along one axis stand for."""
    return simd.add(s0, simd.add(s1, s2)), simd.add(simd.subtract(s1, s2), s3)


@kernel
def _store_row(
    pair: tuple[Any, Any], bias: float, relu: bool, target: Pointer, remaining: int
) -> None:
    simd.always_inline()
    even, odd = simd.add(pair[0], simd.splat(bias)), simd.add(pair[1], simd.splat(bias))
    if relu:
        even, odd = simd.rectified(even), simd.rectified(odd)
    simd.store_pairs(target, even, odd, remaining)
