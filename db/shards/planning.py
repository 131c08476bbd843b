"""Decides which pieces go in which part, and which rank writes it."""

import collections
import os
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from blobnet.db.boxes import Box
from blobnet.db.shards.agreement import Holders
from blobnet.db.shards.table import Entry, Piece, Table

_LARGEST_PART = 1 << 27
SMALLEST_CUT = 1 << 20
_SMALLEST_PART_TO_REUSE = 1 << 12
# Of the state's size, how much a step may write again only to drop pieces that are out of date.
_TIDYING = 0.05


class Job(NamedTuple):
    part: str
    rank: int
    boxes: dict[str, Box]


def part_size(total: int, ranks: int, for_reuse: bool) -> int:
    """Give each rank a few parts, so that the work evens out; and for reuse, many small ones."""
    count = max(4 * ranks, 64 * for_reuse) if ranks > 1 or for_reuse else 1
    # A power of two, so that a state that grows a little is still cut in the same places.
    size = 1 << (total // count).bit_length()
    return max(_SMALLEST_PART_TO_REUSE if for_reuse else SMALLEST_CUT, min(size, _LARGEST_PART))


def _unchanged(entries: dict[str, Entry], old: Table) -> Iterator[tuple[str, Piece]]:
    for name, entry in entries.items():
        if (before := old.entries.get(name)) and before.type == entry.type:
            same = {piece[:2] for piece in entry.pieces if piece.digest}
            yield from ((name, piece) for piece in before.pieces if piece[:2] in same)


def worth_keeping(entries: dict[str, Entry], old: Table) -> list[str]:
    """Give the old parts that hold unchanged pieces, less a few that hold little else but waste."""
    used: collections.Counter[str] = collections.Counter()
    for name, piece in _unchanged(entries, old):
        used[piece.part] += entries[name].size_of(piece)
    allowance = _TIDYING * used.total()
    kept = []
    for part in sorted(used, key=lambda part: used[part] / max(1, old.parts[part])):
        if 2 * used[part] < old.parts[part] and used[part] <= allowance:
            allowance -= used[part]
        else:
            kept.append(part)
    return kept


def plan(
    entries: dict[str, Entry],
    holders: Holders,
    ranks: int,
    size: int,
    old: Table,
    kept: Collection[str],
) -> tuple[Table, list[Job]]:
    """Give the new table, and the parts that remain to be written beside those `kept` of `old`."""
    parts = {part: old.parts[part] for part in kept}
    homes = {(name, p.box): p.part for name, p in _unchanged(entries, old) if p.part in parts}
    by_holders = collections.defaultdict(list)
    for name, entry in entries.items():
        for piece in entry.pieces:
            if (name, piece.box) not in homes:
                able = tuple(holders.get((name, piece.box), ()))
                by_holders[able].append((name, piece.box, entry.size_of(piece)))
    bundles = [
        (able or range(ranks), weight, boxes)
        for able, pieces in by_holders.items()
        for weight, boxes in _bundled(pieces, size)
    ]
    jobs, loads = [], [0] * ranks
    # First what few ranks can write, and the large before the small, each to the least loaded.
    for able_ranks, weight, boxes in sorted(bundles, key=lambda b: (len(b[0]), -b[1])):
        job = Job(
            f"part-{os.urandom(8).hex()}.minidb", min(able_ranks, key=loads.__getitem__), boxes
        )
        jobs.append(job)
        loads[job.rank] += weight
        parts[job.part] = weight
        homes.update(dict.fromkeys(boxes.items(), job.part))
    placed = {
        name: Entry(
            kind, shape, [Piece(box, digest, homes[name, box]) for box, digest, _ in pieces]
        )
        for name, (kind, shape, pieces) in entries.items()
    }
    return Table(parts, placed), jobs


def _bundled(
    pieces: Sequence[tuple[str, Box, int]], size: int
) -> Iterator[tuple[int, dict[str, Box]]]:
    """A part knows a piece by its blob's name, and so holds at most one piece of each blob."""
    boxes: dict[str, Box] = {}
    held = 0
    for name, box, weight in pieces:
        if boxes and (name in boxes or held + weight > size):
            yield held, boxes
            boxes, held = {}, 0
        boxes[name] = box
        held += weight
    yield held, boxes
