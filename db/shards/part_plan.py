"""Decides which pieces go in which part, and which rank writes it."""

import heapq
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from blobnet.base.dtypes import Tensor
from blobnet.db.shards import table
from blobnet.db.shards.layout import EVERY_RANK, Layout
from blobnet.db.shards.table import Piece

_LARGEST_PART = 1 << 27
SMALLEST_CUT = 1 << 20
# A piece is compared in memory, on each thread. This much is two objects in a store.
_LARGEST_PART_TO_REUSE = 16_000_000
_SMALLEST_PART_TO_REUSE = 1 << 12

# For each part that a rank is to write, the places of its pieces among that rank's cuts.
Jobs: TypeAlias = dict[str, list[int]]


class Carried(NamedTuple):
    """What a step has from the last: parts with their sizes, and pieces by their numbers."""

    parts: Mapping[str, int] = {}
    pieces: Mapping[int, Piece] = {}
    # For every piece, what the next step is to compare.
    digests: Sequence[str] = ()


class PartPlan(NamedTuple):
    jobs: list[Jobs]
    parts: Collection[str]
    table: bytes


def part_size(total: int, ranks: int) -> int:
    """Give each rank a few parts, so that the work evens out."""
    size = 1 << (total // (4 * ranks if ranks > 1 else 1)).bit_length()
    return max(SMALLEST_CUT, min(size, _LARGEST_PART))


def part_size_for_reuse(total: int, ranks: int, last: int) -> int:
    """Make many small parts. Another size cuts arrays elsewhere, so the `last` stays if it can."""
    size = 1 << (total // max(4 * ranks, 64)).bit_length()
    size = last if size // 4 < last < size * 4 else size
    return max(_SMALLEST_PART_TO_REUSE, min(size, _LARGEST_PART_TO_REUSE))


def plan(layout: Layout, ranks: int, size: int, carried: Carried) -> PartPlan:
    """Give a new part to each piece that is not carried over."""
    parts, homes = dict(carried.parts), np.full(len(layout.sizes), -1)
    numbers = dict(zip(parts, itertools.count()))
    homes[list(carried.pieces)] = [numbers[piece.part] for piece in carried.pieces.values()]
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
        part = table.new_part_name()
        homes[pieces[start:stop]] = len(parts)
        jobs[rank][part], parts[part] = places[start:stop], weight
    patches = {
        number: [(numbers[part], rows) for part, rows in piece.patches]
        for number, piece in carried.pieces.items()
        if piece.patches
    }
    digests = carried.digests or layout.digests.astype(str).tolist()
    return PartPlan(jobs, parts, table.encode(parts, _entries(layout, homes, digests, patches)))


def steady_holders(layout: Layout, ranks: int) -> Iterator[tuple[int, int]]:
    """Give for each piece a rank that holds it, and its place there; the same from step to step."""
    copies, _ = _chosen_copies(layout, np.arange(len(layout.sizes)), ranks)
    holders = layout.ranks[copies]
    sizes = layout.sizes[is_shared := holders == EVERY_RANK]
    holders[is_shared] = (np.cumsum(sizes) - sizes) * ranks // (sizes.sum() + 1)
    return zip(holders.tolist(), layout.places[copies].tolist(), strict=True)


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


def _entries(
    layout: Layout, homes: Tensor, digests: Sequence[str], patches: dict[int, list[tuple[int, int]]]
) -> Iterator[table.Listed]:
    parts = homes.tolist()
    for name, kind, pieces in layout.by_blob():
        is_bare = len(pieces) == 1 and pieces[0] not in patches
        boxes = [] if is_bare else layout.boxes_of(kind, pieces).swapaxes(0, 1).tolist()
        own = slice(pieces.start, pieces.stop)
        rows: Iterator[Sequence[object]] = zip(parts[own], digests[own], *boxes, strict=True)
        if patches:
            rows = ((*row, *patches.get(n, ())) for n, row in zip(pieces, rows, strict=True))
        yield name, kind, rows
