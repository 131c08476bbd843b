"""Kernels that treat each plane of an image alone: pooling and depthwise convolution.

A plane is first staged: copied with its padding into a buffer that stays in cache. Where windows
are strided, each row is dealt out into one run for each phase of the stride. Then every element of
a window lies at a fixed offset from its first, and neighbouring windows fill a vector.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from blobnet.ops.common import ZERO, offsets
from blobnet.ops.kernels import simd
from blobnet.ops.kernels.simd import LANES, Pointer, address
from blobnet.ops.vision.window import Axis
from blobnet.runtime import Launch, Tensor, kernel

_LOWEST = np.finfo(np.float32).min
_NOTHING = np.float32(-np.inf)
_NONE = np.empty(0, np.float32)
_NO_BIAS = np.zeros(1, np.float32)

# Vectors of windows that are reduced together, so that none waits for its own last result.
_ABREAST = 4
_RESULTS = _ABREAST * LANES

# The staged plane, where in it each vector starts, the offsets within a window, and their number.
_Windows: TypeAlias = tuple[Pointer, Pointer, Pointer, int]


def maxima(x: Tensor, planes: int, axes: Sequence[Axis], y: Tensor) -> Launch:
    """Give each window's maximum. For a window of nothing but padding, it is the lowest float."""
    return _sliding(x, planes, axes, y)


def scaled_sums(x: Tensor, planes: int, axes: Sequence[Axis], y: Tensor, scales: Tensor) -> Launch:
    """Give each window's sum, times the element of `scales` for its place in the plane."""
    ones = np.ones(math.prod(axis.kernel for axis in axes), np.float32)
    return _sliding(x, planes, axes, y, ones, scales=np.pad(scales, (0, LANES)))


def weighted_sums(
    x: Tensor, axes: Sequence[Axis], y: Tensor, weights: Tensor, bias: Tensor, *, relu: bool
) -> Launch:
    """Convolve each channel of NCHW images with its own weights."""
    return _sliding(x, len(x) * len(bias), axes, y, weights.ravel(), bias, relu=relu)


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
    weights: Tensor = _NONE,
    bias: Tensor = _NO_BIAS,
    scales: Tensor = _NONE,
    relu: bool = False,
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
    starts, places = (np.pad(at, (0, -len(at) % _ABREAST), "edge") for at in (starts, places))
    layout = staging.size + LANES, last.stride, staging.runs, taps, starts, places
    x, y = by_plane(x, planes), by_plane(y, planes)
    cost = staging.cost + len(starts) * (2 * len(taps) + 4)
    return _slide.over(planes, x, y, layout, weights, bias, scales, relu, cost=cost)


@kernel
def _stage(x: Tensor, plane: int, step: int, runs: Tensor, fill: float, staged: Pointer) -> None:
    """Copy a plane's runs into a buffer whose padding already holds `fill`."""
    simd.keep_loops_plain()
    for run in range(len(runs)):
        first, count = plane * x.shape[1] + runs[run, 0], runs[run, 2]
        source, target = address(x, first), address(staged, runs[run, 1])
        if step > 2 or first + (count + LANES) * step > x.size:
            for n in range(count):
                target[n] = source[n * step]
            continue
        for n in range(0, count, LANES):
            simd.store(target, n, simd.load_spaced(source, n * step, step))
        # The last vector ran over into padding, or into runs that are still to come.
        simd.store(target, count, simd.splat(fill))


@kernel
def _slide(
    start: int,
    stop: int,
    x: Tensor,
    y: Tensor,
    layout: tuple[int, int, Tensor, Tensor, Tensor, Tensor],
    weights: Tensor,
    bias: Tensor,
    scales: Tensor,
    relu: bool,
) -> None:
    """Weigh each window with its plane's row of `weights`, or without any take its maximum."""
    simd.keep_loops_plain()
    size, step, runs, taps, starts, places = layout
    fill, results = ZERO if len(weights) else _LOWEST, simd.reserve(_RESULTS)
    staged, area = np.full(size, fill, np.float32), y.shape[1]
    for plane in range(start, stop):
        _stage(x, plane, step, runs, fill, address(staged, 0))
        channel, out = plane % len(bias), address(y, plane * area)
        for first in range(0, len(starts), _ABREAST):
            windows = address(staged, 0), address(starts, first), address(taps, 0), len(taps)
            if len(weights):
                _weigh(windows, address(weights, channel * len(taps)), bias[channel], results)
            else:
                _maximize(windows, results)
            for n in range(_ABREAST):
                result, place = simd.load(results, n * LANES), address(places, first)[n]
                if len(scales):
                    result = simd.multiply(result, simd.load(address(scales, 0), place))
                if relu:
                    result = simd.maximum(simd.splat(ZERO), result)
                # Lanes past the end of a row land on later rows, which overwrite them in turn.
                if place + LANES <= area:
                    simd.store(out, place, result)
                else:
                    simd.store(results, 0, result)
                    for lane in range(area - place):
                        out[place + lane] = results[lane]


@kernel
def _weigh(windows: _Windows, weights: Pointer, bias: float, results: Pointer) -> None:
    staged, starts, taps, count = windows
    r0 = r1 = r2 = r3 = simd.splat(bias)
    for k in range(count):
        tap = address(staged, taps[k])
        r0 = simd.add_scaled(r0, weights[k], simd.load(tap, starts[0]))
        r1 = simd.add_scaled(r1, weights[k], simd.load(tap, starts[1]))
        r2 = simd.add_scaled(r2, weights[k], simd.load(tap, starts[2]))
        r3 = simd.add_scaled(r3, weights[k], simd.load(tap, starts[3]))
    simd.store_all(results, r0, r1, r2, r3)


@kernel
def _maximize(windows: _Windows, results: Pointer) -> None:
    staged, starts, taps, count = windows
    r0 = r1 = r2 = r3 = simd.splat(_NOTHING)
    for k in range(count):
        tap = address(staged, taps[k])
        r0 = simd.maximum(r0, simd.load(tap, starts[0]))
        r1 = simd.maximum(r1, simd.load(tap, starts[1]))
        r2 = simd.maximum(r2, simd.load(tap, starts[2]))
        r3 = simd.maximum(r3, simd.load(tap, starts[3]))
    simd.store_all(results, r0, r1, r2, r3)
