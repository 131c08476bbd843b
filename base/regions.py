"""Regions: the parts of an array that slices select, steps included."""

import functools
import math
from collections.abc import Iterator
from typing import Any, TypeAlias

from blobnet.base.boxes import Box

# For each axis, the positions that are taken, in rising order.
Region: TypeAlias = tuple[range, ...]


@functools.lru_cache(1024)
def whole(shape: tuple[int, ...]) -> Region:
    return tuple(map(range, shape))


def shape_of(region: Region) -> tuple[int, ...]:
    return tuple(map(len, region))


def as_index(region: Region) -> tuple[Any, ...]:
    """Give the index that takes a region from an array. It always gives a view."""
    return *(slice(axis.start, axis.stop, axis.step) for axis in region), ...


def meet(region: Region, box: Box) -> tuple[Region, Region] | None:
    """Give what the two share, if anything: as a region of the first, and of the second."""
    outer, inner = [], []
    for axis, start, stop in zip(region, box.start, box.stop, strict=True):
        first, last = (
            len(range(axis.start, min(end, axis.stop), axis.step)) for end in (start, stop)
        )
        if not (shared := axis[first:last]):
            return None
        outer.append(range(first, last))
        inner.append(range(shared.start - start, shared[-1] + 1 - start, shared.step))
    return tuple(outer), tuple(inner)


def span(region: Region, shape: tuple[int, ...]) -> range:
    """Give the flat positions from a region's first element to its last."""
    first = last = 0
    for axis, size in zip(region, shape, strict=True):
        if not axis:
            return range(0)
        first, last = first * size + axis[0], last * size + axis[-1]
    return range(first, last + 1)


def boxes_between(shape: tuple[int, ...], begin: int, end: int) -> Iterator[Box]:
    """Cut the elements from `begin` up to `end`, in C order, into boxes, in that order."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if not shape:
        yield Box((), ())
    while shape and begin < end:
        start = tuple(begin // stride % size for stride, size in zip(strides, shape, strict=True))
        axis = next(n for n, step in enumerate(strides) if not begin % step and step <= end - begin)
        count = min((end - begin) // strides[axis], shape[axis] - start[axis])
        yield Box(start, (*(1,) * axis, count, *shape[axis + 1 :]))
        begin += count * strides[axis]
