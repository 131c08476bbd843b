"""How long rank 0, which has the most to do, takes to plan a save for 1,024 made-up ranks."""

import pickle
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import blobnet
from benchmarks.racing import Contestant, Race, Row
from blobnet.db.ranks.groups import Group
from blobnet.db.records.chunker import ChunkOptions
from blobnet.db.shards import agreement, part_plan, pieces
from blobnet.db.shards.layout import Layout, Offer
from blobnet.db.shards.table import Table
from blobnet.db.state.flat_state import Flat, flatten

_RANKS, _TENSORS, _LIMIT_MS = 1024, 300, 2000
_PART_SIZE = 1 << 25

# For a rank, where its block lies in a grid of blocks; and the grid's shape.
_SCHEMES: dict[str, tuple[Callable[[int], tuple[int, int]], tuple[int, int]]] = {
    "by rows": (lambda rank: (rank, 0), (_RANKS, 1)),
    "on a 128 by 8 mesh": (lambda rank: divmod(rank, 8), (128, 8)),
    "8 ways, with 128 copies": (lambda rank: (rank % 8, 0), (8, 1)),
}


def _flat(rank: int, place: tuple[int, int], grid: tuple[int, int]) -> Flat:
    """Planning sees only shapes and digests, so the blocks are small."""
    (group := Group()).rank, group.size = rank, _RANKS
    start, whole = 4 * np.array(place), 4 * np.array(grid)
    blocks = np.zeros((_TENSORS, 4, 4), np.float32)
    state = {f"layers.{n}.weight": blobnet.Slice(x, start, whole) for n, x in enumerate(blocks)}
    return flatten(state, "made-up", group)


def _offer(flat: Flat, rank: int) -> bytes:
    held = pieces.holdings(flat, _PART_SIZE, lambda name: ChunkOptions())
    return pickle.dumps((Offer.of(flat, held, rank), agreement.OwnNotes.of(flat)))


def _planner(place_of: Callable[[int], tuple[int, int]], grid: tuple[int, int]) -> Contestant:
    """From its own state and the others' messages, to its answers and the manifest's table."""
    others = [_offer(_flat(rank, place_of(rank), grid), rank) for rank in range(1, _RANKS)]

    def plan() -> bytes:
        flat = _flat(0, place_of(0), grid)
        offers, notes = zip(*map(pickle.loads, [_offer(flat, 0), *others]), strict=True)
        layout = Layout("made-up", offers)
        agreement.joined_notes("made-up", flat.notes, notes)
        made = part_plan.plan(layout, _RANKS, _PART_SIZE, part_plan.Carried())
        assert all(map(pickle.dumps, made.jobs))
        return made.table

    def check(table: bytes) -> None:
        entries = Table.from_bytes(table, "made-up").entries.values()
        assert [len(entry.pieces) for entry in entries] == [grid[0] * grid[1]] * _TENSORS

    return Contestant(plan, check=check)


def planning_at_scale(folder: Path) -> Iterator[Row]:
    for how, scheme in _SCHEMES.items():
        took = 1000 * Race({"ours": _planner(*scheme)}, rounds=3).median("ours")
        work = f"Plan a save for {_RANKS:,} ranks of {_TENSORS} tensors, sliced {how}"
        yield Row(work, "the limit", took, _LIMIT_MS, took / _LIMIT_MS, 1)
