"""Decides which pieces go in which part, and which rank writes it."""

import collections
import heapq
import itertools
import os
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from blobnet.db.dtypes import Tensor
from blobnet.db.shards import table
from blobnet.db.shards.layout import EVERY_RANK, Layout
from blobnet.db.shards.table import Table

_LARGEST_PART = 1 << 27
SMALLEST_CUT = 1 << 20
_SMALLEST_PART_TO_REUSE = 1 << 12
# Of the state's size, how much a step may write again only to drop pieces that are out of date.
_TIDYING = 0.05

# For each part that a rank is to write, the places of its pieces among that rank's cuts.
Jobs: TypeAlias = dict[str, list[int]]


class Plan(NamedTuple):
    jobs: list[Jobs]
    parts: Collection[str]
    table: bytes


def part_size(total: int, ranks: int, for_reuse: bool) -> int:
    """Give each rank a few parts, so that the work evens out; and for reuse, many small ones."""
    count = max(4 * ranks, 64 * for_reuse) if ranks > 1 or for_reuse else 1
    # A power of two, so that a state that grows a little is still cut in the same places.
    size = 1 << (total // count).bit_length()
    return max(_SMALLEST_PART_TO_REUSE if for_reuse else SMALLEST_CUT, min(size, _LARGEST_PART))


class Reuse:
    """The pieces that an old step has already. `homes` gives the part of each, by its number."""

    def __init__(self, layout: Layout, old: Table) -> None:
        known = {
            (name, entry.kind.type, piece.box, piece.digest): piece.part
            for name, entry in old.entries.items()
            for piece in entry.pieces
            if piece.digest
        }
        identities = enumerate(layout.identities() if known else ())
        self.homes = {number: known[each] for number, each in identities if each in known}
        self.sizes, self._layout = old.parts, layout

    def worth_keeping(self) -> list[str]:
        """Give the parts that hold such pieces, less a few that hold little else but waste."""
        used: collections.Counter[str] = collections.Counter()
        for number, part in self.homes.items():
            used[part] += int(self._layout.sizes[number])
        allowance = _TIDYING * used.total()
        kept = []
        for part in sorted(used, key=lambda part: used[part] / max(1, self.sizes[part])):
            if 2 * used[part] < self.sizes[part] and used[part] <= allowance:
                allowance -= used[part]
            else:
                kept.append(part)
        return kept


def plan(layout: Layout, ranks: int, size: int, reuse: Reuse, kept: Collection[str]) -> Plan:
    """Give each piece a part: one of the old ones that were `kept`, or a new one."""
    parts = {part: reuse.sizes[part] for part in kept}
    numbers, homes = dict(zip(parts, itertools.count())), np.full(len(layout.sizes), -1)
    for piece, part in reuse.homes.items():
        homes[piece] = numbers.get(part, -1)
    pieces = np.flatnonzero(homes < 0)
    copies, loads = _chosen_copies(layout, pieces, ranks)
    order = _in_layers(layout.ranks[copies], layout.blobs[pieces])
    pieces, copies = pieces[order], copies[order]
    places, holders = layout.places[copies].tolist(), layout.ranks[copies].tolist()
    bundles = _bundles(holders, layout.blobs[pieces].tolist(), layout.sizes[pieces].tolist(), size)
    jobs: list[Jobs] = [{} for _ in range(ranks)]
    least_loaded = sorted(zip(loads, itertools.count()))
    for weight, start, stop in sorted(bundles, key=lambda bundle: -bundle[0]):
        if (rank := holders[start]) == EVERY_RANK:
            load, rank = least_loaded[0]
            heapq.heapreplace(least_loaded, (load + weight, rank))
        part = f"part-{os.urandom(8).hex()}.minidb"
        homes[pieces[start:stop]] = len(parts)
        jobs[rank][part], parts[part] = places[start:stop], weight
    return Plan(jobs, parts, table.encode(parts, _entries(layout, homes)))


def _chosen_copies(layout: Layout, pieces: Tensor, ranks: int) -> tuple[Tensor, list[int]]:
    """Give the copy of each piece to write, and the bytes that this gives each rank."""
    copies, ends, sizes = layout.copies[pieces], layout.copies[pieces + 1], layout.sizes[pieces]
    has_choice = ends - copies > 1
    is_bound = ~has_choice & (layout.ranks[copies] != EVERY_RANK)
    loads = np.bincount(layout.ranks[copies[is_bound]], sizes[is_bound], ranks).astype(int).tolist()
    # The large before the small, each to the least loaded.
    free = np.flatnonzero(has_choice)
    free = free[np.argsort(-sizes[free], kind="stable")]
    holders, chosen = layout.ranks.tolist(), []
    for start, end, size in zip(*(x[free].tolist() for x in (copies, ends, sizes)), strict=True):
        able = holders[start:end]
        loads[rank := min(able, key=loads.__getitem__)] += size
        chosen.append(start + able.index(rank))
    copies[free] = chosen
    return copies, loads


def _in_layers(ranks: Tensor, blobs: Tensor) -> Tensor:
    """Order pieces by rank: a rank's first piece of each blob, then its second ones, and so on."""
    by_rank = np.argsort(ranks, kind="stable")
    is_new = np.diff([ranks[by_rank], blobs[by_rank]], prepend=-2).any(axis=0)
    positions = np.arange(len(ranks))
    layers = positions - np.maximum.accumulate(positions * is_new)
    order: Tensor = by_rank[np.lexsort((layers, ranks[by_rank]))]
    return order


def _bundles(
    ranks: Sequence[int], blobs: Sequence[int], sizes: Sequence[int], most: int
) -> Iterator[tuple[int, int, int]]:
    """Cut pieces into runs, and give the bytes, start and stop of each.

    A part knows a piece by its blob's name, and so holds at most one piece of each blob.
    """
    start = held = 0
    for number, size in enumerate(sizes):
        is_apart = ranks[number] != ranks[start] or blobs[number] <= blobs[number - 1]
        if number > start and (is_apart or held + size > most):
            yield held, start, number
            start, held = number, 0
        held += size
    if sizes:
        yield held, start, len(sizes)


def _entries(layout: Layout, homes: Tensor) -> Iterator[table.Listed]:
    parts, digests = homes.tolist(), layout.digests.astype(str).tolist()
    for name, kind, pieces in layout.by_blob():
        boxes = layout.boxes_of(kind, pieces).swapaxes(0, 1).tolist() if len(pieces) > 1 else []
        own = slice(pieces.start, pieces.stop)
        yield name, kind, zip(parts[own], digests[own], *boxes, strict=True)
