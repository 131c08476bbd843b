"""Resampling, in which each new element is a weighted sum of a few old ones: its taps.

Resizing, sampling on a grid and pooling over regions differ only in their taps, and the gradient
of each is the same resampling with the taps transposed.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping

import numpy as np

from blobnet.ops.common import copy_elements
from blobnet.runtime import Launch, Launches, Tensor, allocate, kernel


@dataclasses.dataclass(frozen=True)
class Taps:
    """A sparse matrix that takes `old` elements to `new` ones. `targets` are in order."""

    old: int
    new: int
    targets: Tensor
    sources: Tensor
    weights: Tensor

    @classmethod
    def of(cls, old: int, sources: Tensor, weights: Tensor | None = None) -> Taps:
        """Read tables with a row for each new element. Without weights, each row is one source."""
        if weights is None:
            sources, weights = sources[:, None], np.ones((len(sources), 1), np.float32)
        # Dropped, so that an infinity does not spread to where it has no weight.
        counts = weights != 0
        return cls(old, len(sources), counts.nonzero()[0], sources[counts], weights[counts])

    def transposed(self) -> Taps:
        order = np.argsort(self.sources, kind="stable")
        targets, sources = self.sources[order], self.targets[order]
        return Taps(self.new, self.old, targets, sources, self.weights[order])

    @functools.cached_property
    def only_picks(self) -> bool:
        return np.array_equal(self.targets, np.arange(self.new)) and bool(np.all(self.weights == 1))

    @property
    def changes_nothing(self) -> bool:
        return self.only_picks and np.array_equal(self.sources, np.arange(self.old))

    def along(self, axis: int, x: Tensor, y: Tensor) -> Launch:
        """Resample one axis. Only picking serves for other elements than float32 and float64."""
        if x.dtype not in (np.float32, np.float64):
            return functools.partial(x.take, self.sources, axis, y, "clip")
        outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
        # Unsigned, so that the kernels need not test for indices that count from the end.
        starts = np.searchsorted(self.targets, np.arange(self.new + 1)).astype(np.uint64)
        sources = self.sources.astype(np.uint64)
        table = starts, sources, self.weights.astype(x.dtype)
        if inner != 1:
            x, y = x.reshape(outer, self.old, inner), y.reshape(outer * self.new, inner)
            cost = (inner // 4 + 4) * (1 + len(sources) // max(self.new, 1))
            return _weigh_rows.over(len(y), x, *table, y, cost=cost)
        x, y = x.reshape(outer, self.old), y.reshape(outer, self.new)
        if self.only_picks:
            return _pick_elements.over(outer, x, sources, y, cost=self.new)
        return _weigh_elements.over(outer, x, *table, y, cost=2 * len(sources) + self.new)

    def applied(self, rows: Tensor) -> Tensor:
        """Give a matrix with each of its rows resampled."""
        result = np.empty((len(rows), self.new), rows.dtype)
        self.along(1, np.ascontiguousarray(rows), result)()
        return result


def resample(x: Tensor, by_axis: Mapping[int, Taps], out: Tensor) -> Launches:
    """Fill `out`, by resampling one axis after another."""

    def turn(axis: int) -> tuple[bool, int]:
        # Outer axes are cheaper, since they move whole rows. So they get the larger tensors.
        grows = by_axis[axis].new > by_axis[axis].old
        return grows, -axis if grows else axis

    axes = sorted((axis for axis, taps in by_axis.items() if not taps.changes_nothing), key=turn)
    if not axes:
        yield from copy_elements(x, out)
    for axis in axes:
        shape = (*x.shape[:axis], by_axis[axis].new, *x.shape[axis + 1 :])
        y = out if axis == axes[-1] else allocate(shape, x.dtype)
        yield by_axis[axis].along(axis, x, y)
        x = y


def spread(dy: Tensor, by_axis: Mapping[int, Taps], out: Tensor) -> Launches:
    """Fill `out` with the gradient of what `resample` takes."""
    return resample(dy, {axis: taps.transposed() for axis, taps in by_axis.items()}, out)


@kernel
def _pick_elements(start: int, stop: int, x: Tensor, sources: Tensor, y: Tensor) -> None:
    for row in range(start, stop):
        for n in range(len(sources)):
            y[row, n] = x[row, sources[n]]


@kernel
def _weigh_elements(
    start: int, stop: int, x: Tensor, starts: Tensor, sources: Tensor, weights: Tensor, y: Tensor
) -> None:
    for row in range(start, stop):
        for n in range(y.shape[1]):
            total = np.float32(0)
            for k in range(starts[n], starts[n + 1]):
                total += weights[k] * x[row, sources[k]]
            y[row, n] = total


@kernel
def _weigh_rows(
    start: int, stop: int, x: Tensor, starts: Tensor, sources: Tensor, weights: Tensor, y: Tensor
) -> None:
    for row in range(start, stop):
        block, n = divmod(row, len(starts) - 1)
        target = y[row]
        if starts[n] == starts[n + 1]:
            for i in range(len(target)):
                target[i] = 0
        for k in range(starts[n], starts[n + 1]):
            weight, source = weights[k], x[block, sources[k]]
            if k == starts[n]:
                for i in range(len(target)):
                    target[i] = weight * source[i]
            else:
                for i in range(len(target)):
                    target[i] += weight * source[i]
