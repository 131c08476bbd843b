"""Where a rank's shard of a DTensor lies in the whole. PyTorch tells only of its first element."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from blobnet.base.boxes import Box

# The indices that a shard has along one axis, in the order in which it keeps them.
_Runs: TypeAlias = list[range]


class Split(NamedTuple):
    """One dimension of a mesh cuts `axis` into `chunks`, of which this rank has number `own`.

    With several `stripes`, the axis is cut into those first, and the rank has a chunk of each.
    """

    axis: int
    chunks: int
    own: int
    stripes: int


class Shard(NamedTuple):
    shape: tuple[int, ...]
    # For each box of the whole, the box of the shard that holds it.
    boxes: dict[Box, Box]


def splits_of(placements: Sequence[Any], mesh: Any) -> tuple[Split, ...]:
    """Raises `TypeError` if the ranks' shards are not simply parts of the whole."""
    splits = []
    position = mesh.get_coordinate() or [0] * mesh.ndim
    for placement, count, index in zip(placements, mesh.shape, position, strict=True):
        if type(placement).__name__ in ("Shard", "_StridedShard"):
            splits.append(Split(placement.dim, count, index, getattr(placement, "split_factor", 1)))
        elif count > 1 and not placement.is_replicate():
            raise TypeError(
                f"a DTensor that is {placement!r} has no values until it is redistributed"
            )
    return tuple(splits)


@functools.lru_cache(1024)
def shard_of(shape: tuple[int, ...], splits: tuple[Split, ...]) -> Shard:
    axes = [
        _runs(length, [split for split in splits if split.axis % len(shape) == axis])
        for axis, length in enumerate(shape)
    ]
    boxes = {}
    for corner in itertools.product(*map(_with_offsets, axes)):
        sizes = tuple(len(run) for run, _ in corner)
        start, offset = tuple(run.start for run, _ in corner), tuple(at for _, at in corner)
        boxes[Box(start, sizes)] = Box(offset, sizes)
    return Shard(tuple(sum(map(len, runs)) for runs in axes), boxes)


def _runs(length: int, splits: list[Split]) -> _Runs:
    runs = [range(length)]
    for split in _in_order_of_cutting(splits):
        stripes = (_chunk(runs, split.stripes, stripe) for stripe in range(split.stripes))
        runs = [run for stripe in stripes for run in _chunk(stripe, split.chunks, split.own)]
    return runs


def _in_order_of_cutting(splits: list[Split]) -> list[Split]:
    """FSDP cuts what later dimensions of the mesh have cut already, and notes that as stripes.

    Taken at their word, those would misplace some uneven shards.
    """
    if not splits:
        return []
    first, *later = splits
    if first.stripes > 1 and first.stripes == math.prod(split.chunks for split in later):
        return [*_in_order_of_cutting(later), first._replace(stripes=1)]
    return [first, *_in_order_of_cutting(later)]


def _chunk(runs: _Runs, count: int, index: int) -> _Runs:
    """As `torch.chunk` cuts: all are as long as the first, until nothing is left."""
    size = -(-sum(map(len, runs)) // count)
    start, stop = size * index, size * (index + 1)
    parts = (run[max(0, start - at) : max(0, stop - at)] for run, at in _with_offsets(runs))
    return [part for part in parts if part]


def _with_offsets(runs: _Runs) -> Iterator[tuple[range, int]]:
    return zip(runs, itertools.accumulate(map(len, runs), initial=0), strict=False)
