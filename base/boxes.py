"""Boxes: the parts of an array that slices select."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from blobnet.base.dtypes import Tensor

# The check of a tiling doubles in cost with each axis that is cut.
MOST_CUT_AXES = 6


class Box(NamedTuple):
    start: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Self:
        return cls((0,) * len(shape), tuple(shape))

    @property
    def stop(self) -> tuple[int, ...]:
        return tuple(start + size for start, size in zip(*self, strict=True))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"[{', '.join(f'{a}:{b}' for a, b in zip(self.start, self.stop, strict=True))}]"

    def moved(self, by: tuple[int, ...]) -> "Box":
        return Box(tuple(a + b for a, b in zip(self.start, by, strict=True)), self.shape)

    def overlap(self, other: "Box") -> "Box":
        start, stop = tuple(map(max, self.start, other.start)), map(min, self.stop, other.stop)
        return Box(start, tuple(max(0, b - a) for a, b in zip(start, stop, strict=True)))

    def within(self, outer: "Box") -> tuple[Any, ...]:
        """Give the index of this box in an array that holds `outer`. It always gives a view."""
        bounds = zip(self.start, self.stop, outer.start, strict=True)
        return *(slice(start - base, stop - base) for start, stop, base in bounds), ...

    def cut(self, most: int, axes: int = 3) -> Iterator["Box"]:
        """Cut into runs of at most `most` elements, across the first `axes` axes longer than 1.

        A box that grows along its first axis is still cut in the same places.
        """
        if self.size <= most or not axes:
            yield self
            return
        axis = next(axis for axis, size in enumerate(self.shape) if size > 1)
        length = self.shape[axis]
        step = max(1, most // (self.size // length))
        for low in range(0, length, step):
            start, shape = list(self.start), list(self.shape)
            start[axis], shape[axis] = start[axis] + low, min(step, length - low)
            yield from Box(tuple(start), tuple(shape)).cut(most, axes - 1)


def tiling_fault(boxes: Sequence[Box] | Tensor, shape: tuple[int, ...]) -> str | None:
    """Say how the boxes fail to cover each element of an array exactly once, if they do."""
    return _tiling_fault(np.asarray(boxes, np.int64).tobytes(), len(boxes), tuple(shape))


# A model's layers, and their moments, are cut alike.
@functools.lru_cache(64)
def _tiling_fault(boxes: bytes, count: int, shape: tuple[int, ...]) -> str | None:
    starts, sizes = np.frombuffer(boxes, np.int64).reshape(count, 2, len(shape)).swapaxes(0, 1)
    whole, is_filled = np.array(shape, np.int64), sizes.all(axis=1)
    if len(axes := np.flatnonzero((sizes != whole).any(axis=0))) > MOST_CUT_AXES:
        return f"they cut more than {MOST_CUT_AXES} axes"
    for n in np.flatnonzero(is_filled & (starts > whole - sizes).any(axis=1))[:1]:
        return f"{Box(tuple(starts[n].tolist()), tuple(sizes[n].tolist()))} lies outside it"
    if 0 in shape:
        return None
    # A box is a signed sum of its corners, so in a tiling all corners cancel against the whole's.
    lows = np.vstack([0 * whole, starts[is_filled]])
    highs = lows + np.vstack([whole, sizes[is_filled]])
    corners, signs = np.zeros((1, len(lows)), np.int64), np.ones((1, len(lows)), np.int64)
    signs[0, 0] = -1
    lengths = [shape[axis] + 1 for axis in axes]
    if math.prod(lengths) >= 2**63:
        return "it is too large"
    for axis, length in zip(axes, lengths, strict=True):
        corners = np.vstack([corners * length + ends[:, axis] for ends in (lows, highs)])
        signs = np.vstack([signs, -signs])
    distinct, numbers = np.unique(corners.ravel(), return_inverse=True)
    excess = np.bincount(numbers, signs.ravel())
    for first in np.flatnonzero(excess)[:1]:
        index = 0 * whole
        index[axes] = np.unravel_index(distinct[first], lengths)
        holders = "none" if excess[first] < 0 else "more than one"
        return f"element {index.tolist()} is in {holders} of them"
    return None
