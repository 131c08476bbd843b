"""Checking ids and lengths, and sharing out the rows that ids name among threads.

Kernels index only with the int64 copies that are made here. So they meet no bad id halfway
through their work, and need no second compilation for int32.
"""

import math
from collections.abc import Generator
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from blobnet.base import threads
from blobnet.base.jit import Kernel
from blobnet.runtime import Error, Launch, Tensor, TensorSpec, allocate, kernel

Filled = TypeVar("Filled")
# Yields the launches that fill some scratch, and returns the scratch.
Prepared: TypeAlias = Generator[Launch, None, Filled]

# 2**64 over the golden ratio. Its multiples spread even regular ids evenly.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)
_HALF_WORD = np.uint64(32)


class IdError(IndexError):
    """Kernels cannot format text, so they raise this with the numbers."""

    def __str__(self) -> str:
        return "id {} at position {} is out of range for {} rows".format(*self.args)


class LengthsError(ValueError):
    def __str__(self) -> str:
        return "the lengths add up to {}, but there are {} items".format(*self.args)


def check_table(table: TensorSpec) -> None:
    if table.ndim == 0:
        raise Error("a 0-d tensor has no rows")


def check_vectors(**inputs: TensorSpec) -> None:
    for name, x in inputs.items():
        if x.ndim != 1:
            raise Error(f"`{name}` must have one dimension, but has {x.ndim}")


def check_row_for_each_id(table: TensorSpec, ids: TensorSpec, values: TensorSpec) -> None:
    check_table(table)
    width = math.prod(table.shape[1:])
    if values.size != ids.size * width:
        raise Error(
            f"{ids.size} ids of rows of {width} need {ids.size * width} values, not {values.size}"
        )


def checked_rows(ids: Tensor, limit: int, *, wrap: bool = False) -> Prepared[Tensor]:
    """Give `ids` as a flat array of rows below `limit`. With `wrap`, -1 is the last row."""
    rows = allocate((ids.size,), np.int64)
    yield _check_ids.bind(ids.ravel(), limit, -limit if wrap else 0, rows)
    return rows


@kernel
def _check_ids(ids: Tensor, limit: int, lowest: int, rows: Tensor) -> None:
    # A loop that may raise does not vectorize, so only a second one looks for the culprit.
    any_bad = False
    for i in range(len(ids)):
        any_bad |= (ids[i] < lowest) | (ids[i] >= limit)
        rows[i] = ids[i] + (limit if ids[i] < 0 else 0)
    if any_bad:
        for i in range(len(ids)):
            if not lowest <= ids[i] < limit:
                raise IdError(ids[i], i, limit)


def checked_offsets(lengths: Tensor, total: int) -> Prepared[Tensor]:
    """Give where each segment starts, and where the last one ends, which must be at `total`."""
    offsets = allocate((lengths.size + 1,), np.int64)
    yield _check_lengths.bind(lengths, total, offsets)
    return offsets


@kernel
def _check_lengths(lengths: Tensor, total: int, offsets: Tensor) -> None:
    offsets[0] = end = 0
    for i in range(len(lengths)):
        if lengths[i] < 0:
            raise ValueError("a length is negative")
        end += lengths[i]
        offsets[i + 1] = end
    if end != total:
        raise LengthsError(end, total)


class Shares(NamedTuple):
    """The positions of some ids, sorted into one share for each thread.

    All the repeats of an id fall in one share, in their first order. So threads write to different
    rows, and each row sees the same updates in the same order, however many threads there are.
    """

    rows: Tensor
    positions: Tensor
    edges: Tensor

    def launch(self, update: Kernel, *args: object, cost: int) -> Launch:
        """Give a launch of `update(start, stop, shares, *args)`. `cost` is that of all the ids."""
        count = len(self.edges) - 1
        return update.over(count, tuple(self), *args, cost=cost // count)


def shared_rows(ids: Tensor, limit: int) -> Prepared[Shares]:
    """Check `ids`, and share them out for a kernel that writes to their rows."""
    rows = yield from checked_rows(ids, limit)
    return (yield from share_out(rows))


def share_out(rows: Tensor) -> Prepared[Shares]:
    edges = allocate((threads.available() + 1,), np.int64)
    shares = Shares(rows, allocate(rows.shape, np.int64), edges)
    yield _sort_into_shares.bind(*shares)
    return shares


@kernel
def _sort_into_shares(rows: Tensor, positions: Tensor, edges: Tensor) -> None:
    count = len(edges) - 1
    for share in range(count + 1):
        edges[share] = 0
    for position in range(len(rows)):
        edges[_share_of(rows[position], count)] += 1
    for share in range(count):
        edges[share + 1] += edges[share]
    # Each edge is now its share's end. Filling from the back moves it to the start.
    for position in range(len(rows) - 1, -1, -1):
        share = _share_of(rows[position], count)
        edges[share] -= 1
        positions[edges[share]] = position


@kernel
def _share_of(row: int, count: int) -> np.uint64:
    fraction = (np.uint64(row) * _SCRAMBLE) >> _HALF_WORD
    return (fraction * np.uint64(count)) >> _HALF_WORD


@kernel
def turns(shares: Shares, start: int, stop: int) -> tuple[int, int]:
    """Give the first turn of some shares, and the one after their last."""
    _, _, edges = shares
    return edges[start], edges[stop]


@kernel
def at_turn(shares: Shares, turn: int) -> tuple[np.uint64, np.uint64]:
    """Give the position among the ids that has this turn, or else the last one, and its row."""
    rows, positions, _ = shares
    # Unsigned, so that numba does not test them for being negative wherever they index.
    position = np.uint64(positions[np.uint64(min(turn, len(positions) - 1))])
    return position, np.uint64(rows[position])
