"""Boxes: the parts of an array that slices select."""

import collections
import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self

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

    def overlap(self, other: "Box") -> "Box":
        start, stop = tuple(map(max, self.start, other.start)), map(min, self.stop, other.stop)
        return Box(start, tuple(max(0, b - a) for a, b in zip(start, stop, strict=True)))

    def within(self, outer: "Box") -> tuple[Any, ...]:
        """Give the index of this box in an array that holds `outer`. It always gives a view."""
        bounds = zip(self.start, self.stop, outer.start, strict=True)
        return *(slice(start - base, stop - base) for start, stop, base in bounds), ...

    def cut(self, most: int, axes: int = 3) -> Iterator["Box"]:
        """Cut into runs of about `most` elements, across the first `axes` axes longer than 1."""
        if self.size <= most or not axes:
            yield self
            return
        axis = next(axis for axis, size in enumerate(self.shape) if size > 1)
        length = self.shape[axis]
        count = min(length, -(-self.size // most))
        for low, high in itertools.pairwise(length * n // count for n in range(count + 1)):
            start, shape = list(self.start), list(self.shape)
            start[axis], shape[axis] = start[axis] + low, high - low
            yield from Box(tuple(start), tuple(shape)).cut(most, axes - 1 if count == length else 0)


def tiling_fault(boxes: Collection[Box], shape: tuple[int, ...]) -> str | None:
    """Say how the boxes fail to cover each element of an array exactly once, if they do."""
    whole = Box.whole(shape)
    if len(boxes) == 1 and whole in boxes:
        return None
    axes = [n for n in range(len(shape)) if any(box.shape[n] != shape[n] for box in boxes)]
    if len(axes) > MOST_CUT_AXES:
        return f"they cut more than {MOST_CUT_AXES} axes"
    if outside := [box for box in boxes if box.size and box.overlap(whole) != box]:
        return f"{outside[0]} lies outside it"
    # A box is a signed sum of its corners, so in a tiling all corners cancel against the whole's.
    excess: collections.Counter[tuple[int, ...]] = collections.Counter()
    for sign, box in [(-1, whole), *((1, box) for box in boxes)]:
        ends = [((box.start[n], 1), (box.stop[n], -1)) for n in axes]
        for corner in itertools.product(*ends) if box.size else ():
            excess[tuple(at for at, _ in corner)] += sign * math.prod(s for _, s in corner)
    first = min((corner for corner, count in excess.items() if count), default=None)
    if first is None:
        return None
    index = [dict(zip(axes, first, strict=True)).get(n, 0) for n in range(len(shape))]
    return f"element {index} is in {'none' if excess[first] < 0 else 'more than one'} of them"
