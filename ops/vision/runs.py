"""Kernels that visit the elements of a pool's windows one by one, and skip the padding."""

from collections.abc import Sequence

import numpy as np

from blobnet.base.jit import Kernel
from blobnet.ops.kernels import simd
from blobnet.ops.vision import planes
from blobnet.ops.vision.window import Axis
from blobnet.runtime import Launch, Tensor, kernel


def launch(
    visit: Kernel, count: int, axes: Sequence[Axis], pooled: Tensor, images: Tensor, *more: Tensor
) -> Launch:
    """Launch `visit` on runs that pair each window with each of its elements, but no padding.

    A run is (element, window, length): windows side by side, with elements one stride apart.
    A window meets its elements in row-major order.
    """
    *outer, last = axes
    elements, windows = np.zeros((2, 1), np.int64)
    for axis in outer:
        inside = axis.inside().T
        elements = np.add.outer(elements * axis.size, axis.taps().T[inside]).ravel()
        windows = np.add.outer(windows * axis.count, inside.nonzero()[0]).ravel()
    runs = [
        (taps[inside][0], inside.argmax(), inside.sum())
        for taps, inside in zip(last.taps(), last.inside(), strict=True)
        if inside.any()
    ]
    rows = np.stack([elements * last.size, windows * last.count, np.zeros_like(windows)], axis=-1)
    table = (rows[:, None] + np.array(runs, np.int64).reshape(-1, 3)).reshape(-1, 3)
    both = planes.by_plane(pooled, count), planes.by_plane(images, count)
    return visit.over(count, table, last.stride, *both, *more, cost=2 * int(table[:, 2].sum()))


@kernel
def row_maxima(start: int, stop: int, x: Tensor, y: Tensor) -> None:
    for row in range(start, stop):
        largest = x[row, 0]
        for value in x[row]:
            if value > largest or np.isnan(value):
                largest = value
        y[row] = largest


@kernel
def find_first_maxima(
    start: int, stop: int, runs: Tensor, step: int, indices: Tensor, x: Tensor
) -> None:
    for plane in range(start, stop):
        found, values, first = indices[plane], x[plane], plane * x.shape[1]
        for window in range(len(found)):
            found[window] = -1
        for run in range(len(runs)):
            for n in range(runs[run, 2]):
                element, window = runs[run, 0] + n * step, runs[run, 1] + n
                value = values[element]
                if found[window] < 0 or value > values[found[window] - first] or np.isnan(value):
                    found[window] = first + element


@kernel
def add_at(start: int, stop: int, indices: Tensor, dy: Tensor, dx: Tensor) -> None:
    for plane in range(start, stop):
        for n in range(dx.shape[1]):
            dx[plane, n] = 0
        for window in range(dy.shape[1]):
            if indices[plane, window] >= 0:
                dx[plane, indices[plane, window] - plane * dx.shape[1]] += dy[plane, window]


@kernel
def route_to_maxima(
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
def share_out(
    start: int, stop: int, runs: Tensor, step: int, dy: Tensor, dx: Tensor, shares: Tensor
) -> None:
    for plane in range(start, stop):
        for n in range(dx.shape[1]):
            dx[plane, n] = 0
        for run in range(len(runs)):
            element, window = runs[run, 0], runs[run, 1]
            for n in range(runs[run, 2]):
                dx[plane, element + n * step] += dy[plane, window + n] * shares[window + n]
