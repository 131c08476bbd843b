"""Kernels that treat each plane of an image alone: padding, pooling and depthwise convolution.

A plane is first staged: copied with its padding into a buffer that stays in cache. Where windows
are strided, each row is dealt out into one run for each phase of the stride. Then every element of
a window lies at a fixed offset from its first, and neighbouring windows fill a vector.
"""

import math
from collections.abc import Sequence

import numpy as np

from blobnet.ops.linalg import simd
from blobnet.ops.linalg.contraction import offsets
from blobnet.ops.linalg.simd import LANES, Pointer
from blobnet.ops.vision.window import Axis
from blobnet.runtime import Launch, Tensor, kernel

_LOWEST = np.finfo(np.float32).min
_ZERO = np.float32(0)
_NONE = np.empty(0, np.float32)

# What `_slide` makes of a window.
_MAXIMUM, _SCALED_SUM, _WEIGHTED_SUM = range(3)


def pad(x: Tensor, planes: int, axes: Sequence[Axis]) -> tuple[Tensor, Launch]:
    """Give a row for each plane, and a launch that copies the planes there between zeros."""
    staging = _Staging(axes, phases=1)
    padded = np.zeros((planes, staging.size + LANES), np.float32)
    launch = _pad.over(planes, by_plane(x, planes), staging.runs, padded, cost=staging.cost)
    return padded[:, : staging.size], launch


def maxima(x: Tensor, planes: int, axes: Sequence[Axis], y: Tensor) -> Launch:
    """Give each window's maximum. For a window of nothing but padding, it is the lowest float."""
    return _sliding(x, planes, axes, y, _MAXIMUM, _NONE, _NONE, relu=False)


def scaled_sums(x: Tensor, planes: int, axes: Sequence[Axis], y: Tensor, scales: Tensor) -> Launch:
    """Give each window's sum, times the element of `scales` for its place in the plane."""
    readable = np.pad(scales, (0, LANES))
    return _sliding(x, planes, axes, y, _SCALED_SUM, readable, _NONE, relu=False)


def weighted_sums(
    x: Tensor, axes: Sequence[Axis], y: Tensor, weights: Tensor, bias: Tensor, *, relu: bool
) -> Launch:
    """Convolve each channel of NCHW images with its own weights."""
    return _sliding(x, len(x) * len(bias), axes, y, _WEIGHTED_SUM, weights.ravel(), bias, relu=relu)


def pitches(sizes: Sequence[int]) -> list[int]:
    """Give the strides, in elements, of a contiguous array."""
    return [math.prod(sizes[n + 1 :]) for n in range(len(sizes))]


def by_plane(x: Tensor, planes: int) -> Tensor:
    return x.reshape(planes, x.size // max(planes, 1))


class _Staging:
    """The layout of a staged plane: `[*padded outer axes, phases, run]`.

    Attributes:
        runs: What to copy, as rows of (source, target, count), in the order of the targets.
    """

    def __init__(self, axes: Sequence[Axis], phases: int) -> None:
        *outer, last = axes
        self._phases, self._run = phases, -(-last.padded // phases)
        layout = [*(axis.padded for axis in outer), phases * self._run]
        self.size, self.pitches = math.prod(layout), pitches(layout)[:-1]

        firsts = np.arange(min(phases, last.size))
        firsts = firsts[np.argsort(self.place(last.before + firsts))]
        sizes = [axis.size for axis in outer]
        corner = sum(axis.before * pitch for axis, pitch in zip(outer, self.pitches, strict=True))
        sources = np.arange(math.prod(sizes))[:, None] * last.size + firsts
        targets = offsets(sizes, self.pitches)[:, None] + corner + self.place(last.before + firsts)
        counts = np.broadcast_to(-((firsts - last.size) // phases), sources.shape)
        self.runs = np.stack([sources, targets, counts], axis=-1).reshape(-1, 3)
        self.cost = self.size // 4 + 8 * len(self.runs)

    def place(self, index: Tensor) -> Tensor:
        """Tell where in its staged row an element of a padded row goes."""
        steps, phase = np.divmod(index, self._phases)
        return np.asarray(phase * self._run + steps)


def _sliding(
    x: Tensor,
    planes: int,
    axes: Sequence[Axis],
    y: Tensor,
    reduction: int,
    factors: Tensor,
    bias: Tensor,
    *,
    relu: bool,
) -> Launch:
    *outer, last = axes
    staging = _Staging(axes, phases=last.stride)
    taps, rows = np.zeros((2, 1), np.int64)
    for axis, pitch in zip(outer, staging.pitches, strict=True):
        taps = np.add.outer(taps, (axis.before + axis.taps()[:, 0]) * pitch)
        rows = np.add.outer(rows, np.arange(axis.count) * axis.stride * pitch)
    taps = np.add.outer(taps, staging.place(last.before + last.taps()[:, 0])).ravel()

    # For each vector of windows: where it starts in the staged plane, and in the output's.
    columns = np.arange(0, last.count, LANES)
    starts = np.add.outer(rows, columns).ravel()
    places = np.add.outer(np.arange(rows.size) * last.count, columns).ravel()
    layout = staging.size + LANES, last.stride, staging.runs, taps, starts, places
    x, y = by_plane(x, planes), by_plane(y, planes)
    cost = staging.cost + len(starts) * (2 * len(taps) + 4)
    return _slide.over(planes, x, y, layout, reduction, factors, bias, relu, cost=cost)


@kernel
def _pad(start: int, stop: int, x: Tensor, runs: Tensor, padded: Tensor) -> None:
    for plane in range(start, stop):
        _stage(x, plane, 1, runs, _ZERO, simd.address(padded, plane * padded.shape[1]))


@simd.Subroutine
def _stage(x: Tensor, plane: int, step: int, runs: Tensor, fill: float, staged: Pointer) -> None:
    """Copy a plane's runs into a buffer whose padding already holds `fill`."""
    simd.keep_loops_plain()
    for run in range(len(runs)):
        first, count = plane * x.shape[1] + runs[run, 0], runs[run, 2]
        source, target = simd.address(x, first), simd.address(staged, runs[run, 1])
        if step > 2 or first + (count + LANES) * step > x.size:
            for n in range(count):
                target[n] = source[n * step]
            continue
        for n in range(0, count, LANES):
            part = simd.load(source, n) if step == 1 else simd.load_alternate(source, 2 * n)
            simd.store(target, n, part)
        # The last vector ran over into padding, or into runs that are still to come.
        simd.store(target, count, simd.splat(fill))


@kernel
def _slide(
    start: int,
    stop: int,
    x: Tensor,
    y: Tensor,
    layout: tuple[int, int, Tensor, Tensor, Tensor, Tensor],
    reduction: int,
    factors: Tensor,
    bias: Tensor,
    relu: bool,
) -> None:
    size, step, runs, taps, starts, places = layout
    fill = _LOWEST if reduction == _MAXIMUM else _ZERO
    staged, spill = np.full(size, fill, np.float32), simd.reserve(LANES)
    for plane in range(start, stop):
        _stage(x, plane, step, runs, fill, simd.address(staged, 0))
        channel = plane % len(bias) if reduction == _WEIGHTED_SUM else 0
        weights, out = (
            simd.address(factors, channel * len(taps)),
            simd.address(y, plane * y.shape[1]),
        )
        for vector in range(len(starts)):
            windows, place = simd.address(staged, starts[vector]), places[vector]
            if reduction == _MAXIMUM:
                result = simd.load(windows, taps[0])
                for k in range(1, len(taps)):
                    result = simd.maximum(result, simd.load(windows, taps[k]))
            elif reduction == _SCALED_SUM:
                result = simd.load(windows, taps[0])
                for k in range(1, len(taps)):
                    result = simd.add(result, simd.load(windows, taps[k]))
                result = simd.multiply(result, simd.load(simd.address(factors, 0), place))
            else:
                result = simd.splat(bias[channel])
                for k in range(len(taps)):
                    result = simd.add_scaled(result, weights[k], simd.load(windows, taps[k]))
                if relu:
                    result = simd.maximum(result, simd.splat(_ZERO))
            # Lanes past the end of a row land on later rows, which overwrite them in their turn.
            if place + LANES <= y.shape[1]:
                simd.store(out, place, result)
            else:
                simd.store(spill, 0, result)
                for lane in range(y.shape[1] - place):
                    out[place + lane] = spill[lane]
