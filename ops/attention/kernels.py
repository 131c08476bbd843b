"""The softmax between the two products of attention, and the way back through it.

Scores come as rows that are padded to whole vectors. A mask has an element for each key, and its
other axes broadcast.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import ONE, ZERO
from blobnet.ops.elementwise.exponentials import EXP_COST, exp_of_negative
from blobnet.ops.kernels import simd
from blobnet.ops.kernels.layouts import Axes, first_element, merged, offset_of, table_of
from blobnet.ops.kernels.simd import LANES, Pointer, address, least
from blobnet.runtime import Launch, Shape, Tensor, kernel

_NOTHING = np.float32(-np.inf)
# The scores that go through the softmax together, and so stay in the first cache.
_SCORES_AT_ONCE = 4096


def weigh(padded: Tensor, shape: Shape, masks: Sequence[Tensor], how: Mapping[str, Any]) -> Launch:
    """Turn scores of this `shape` into weights, as Attention's arguments say."""
    rows, overwrites = padded.reshape(-1, padded.shape[-1]), bool(how.get("overwrites"))
    options = overwrites, len(masks) > overwrites, bool(how.get("zero_nans"))
    given = *_described(masks or [rows[0]], shape), np.float32(how.get("scale", 1)), *options
    return _weigh.over(len(rows), rows, shape[-1], *given, cost=(EXP_COST + 2) * rows.shape[1] / 2)


def go_back(
    weights: Tensor, slopes: Tensor, shape: Shape, masks: Sequence[Tensor], how: Mapping[str, Any]
) -> Launch:
    """Turn `slopes` from the weights' gradient into the scores', and `weights` into the mask's."""
    rows = [x.reshape(-1, x.shape[-1]) for x in (weights, slopes)]
    first, _, layouts = _described(masks or [rows[0][0]], shape)
    options = np.float32(how.get("scale", 1)), bool(how.get("overwrites"))
    return _go_back.over(len(rows[0]), *rows, shape[-1], first, layouts, *options, cost=shape[-1])


def _described(masks: Sequence[Tensor], shape: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """Give the first mask and the last, and the table of where their rows lie."""
    layouts = table_of([[_rows_of(mask, shape) for mask in masks]])
    return first_element(masks[0]), first_element(masks[-1]), layouts


def _rows_of(mask: Tensor, shape: Shape) -> Axes:
    """Give the axes by which the rows of a mask follow each other, once it is broadcast."""
    own = zip(mask.shape[-2::-1], mask.strides[-2::-1], strict=True)
    steps = [stride // mask.itemsize * (size > 1) for size, stride in own] + [0] * len(shape)
    return merged(zip(shape[-2::-1], steps, strict=False))


@kernel
def _weigh(
    start: int,
    stop: int,
    scores: Tensor,
    keys: int,
    overwriting: Tensor,
    added: Tensor,
    layouts: Tensor,
    scale: np.float32,
    overwrites: bool,
    adds: bool,
    zero_nans: bool,
) -> None:
    """Turn rows of scores into weights. `layouts` tells where the rows of the masks lie."""
    simd.prefer_wide_vectors()
    pitch, last = scores.shape[1], (layouts.shape[1] - 1) * layouts.shape[2]
    count = simd.quotient(_SCORES_AT_ONCE - 1, pitch) + 1
    for first in range(start, stop, count):
        end = least(first + count, stop)
        for n in range(first, end):
            row = address(scores, n * pitch)
            old = address(overwriting, offset_of(address(layouts, 0), n))
            more = address(added, offset_of(address(layouts, last), n))
            _shift(row, keys, scale, (old, overwrites), (more, adds))
        block = address(scores, first * pitch)
        for i in range((end - first) * pitch):
            block[i] = exp_of_negative(block[i])
        for n in range(first, end):
            _normalise(address(scores, n * pitch), pitch, zero_nans)


@kernel
def _shift(
    row: Pointer,
    keys: int,
    scale: np.float32,
    overwriting: tuple[Pointer, bool],
    added: tuple[Pointer, bool],
) -> None:
    """Scale and mask a row, and subtract its maximum. Its padding comes to count for nothing."""
    simd.keep_loops_plain()
    top = nothing = simd.splat(_NOTHING)
    for j in range(0, keys, LANES):
        lanes = least(LANES, keys - j)
        x = simd.multiply(simd.load_lanes(row, j, 0, lanes), simd.splat(scale))
        if overwriting[1]:
            x = simd.unless_zero(simd.load_lanes(overwriting[0], j, 0, lanes), x)
        if added[1]:
            x = simd.add(x, simd.load_lanes(added[0], j, 0, lanes))
        x = simd.splice(x, nothing, lanes)
        simd.store(row, j, x)
        top = simd.maximum(top, x)
    top = simd.splat(simd.largest_lane(top))
    for j in range(0, keys, LANES):
        simd.store(row, j, simd.subtract(simd.load(row, j), top))


@kernel
def _normalise(row: Pointer, length: int, zero_nans: bool) -> None:
    simd.keep_loops_plain()
    sums = zeros = simd.splat(ZERO)
    for j in range(0, length, LANES):
        sums = simd.add(sums, simd.load(row, j))
    total = simd.sum_of_lanes(sums)
    factor, is_void = simd.splat(ONE / total), zero_nans and math.isnan(total)
    for j in range(0, length, LANES):
        simd.store(row, j, zeros if is_void else simd.multiply(simd.load(row, j), factor))


@kernel
def _go_back(
    start: int,
    stop: int,
    weights: Tensor,
    slopes: Tensor,
    keys: int,
    overwriting: Tensor,
    layouts: Tensor,
    scale: np.float32,
    overwrites: bool,
) -> None:
    simd.keep_loops_plain()
    for n in range(start, stop):
        y, dy = address(weights, n * weights.shape[1]), address(slopes, n * weights.shape[1])
        mask, sums = address(overwriting, offset_of(address(layouts, 0), n)), simd.splat(ZERO)
        for j in range(0, keys, LANES):
            above = simd.load_lanes(dy, j, 0, least(LANES, keys - j))
            simd.store(dy, j, above)
            sums = simd.add(sums, simd.multiply(simd.load(y, j), above))
        expected = simd.splat(simd.sum_of_lanes(sums))
        for j in range(0, keys, LANES):
            below = simd.multiply(simd.load(y, j), simd.subtract(simd.load(dy, j), expected))
            simd.store(y, j, below)
            simd.store(dy, j, simd.multiply(below, simd.splat(scale)))
        for j in range(keys if overwrites else 0):
            dy[j] = ZERO if mask[j] else dy[j]
