"""Rank 0's part in reuse: who looks at which piece of the last step, and what is carried over."""

import collections
from collections.abc import Collection, Iterable, Sequence

from blobnet.db.shards import part_plan, patches, table
from blobnet.db.shards.changes import Errand, Finding, Findings
from blobnet.db.shards.layout import Layout
from blobnet.db.shards.part_plan import Carried, Jobs
from blobnet.db.shards.table import Kind, Patch, Piece, Table

# Of the state's size, how much a step may write again only to drop pieces that are out of date.
_TIDYING = 0.05
# How many more parts a step may have than its size and its ranks account for.
_SPARE_PARTS = 16
# How many parts of patches a rank's pieces may have. Each costs a restore a read for every piece,
# and with fewer, merging them would add more than a twentieth of the state to an average step.
_MOST_LAYERS = 8
# A merge takes in an older part too, if that is no larger than this share of what it has so far.
_WORTH_MERGING = 0.6


class Reuse:
    """Pieces go by their numbers in the layout."""

    def __init__(self, layout: Layout, ranks: int, old: Table, damage: str | None) -> None:
        self._layout, self._sizes = layout, old.parts
        # A table lists its parts from the oldest on.
        self._ages = {part: age for age, part in enumerate(old.parts)}
        known = {
            (name, entry.kind.type, piece.box): piece
            for name, entry in old.entries.items()
            for piece in entry.pieces
        }
        listed = list(layout.pieces())
        self._kinds = [kind for _, kind, _ in listed]
        self._old = [known.get((name, kind.type, box)) for name, kind, box in listed]
        # For each rank, the numbers of the pieces that it looks at, by their places among its cuts.
        self._numbers: list[dict[int, int]] = [{} for _ in range(ranks)]
        for number, (rank, place) in enumerate(part_plan.steady_holders(layout, ranks)):
            self._numbers[rank][place] = number
        self._findings: dict[int, Finding] = {}
        self.damage = damage

    def errands(self, source: str | None, intact_save: str | None) -> list[Errand]:
        olds = ({place: self._old[n] for place, n in own.items()} for own in self._numbers)
        in_use: collections.Counter[str] = collections.Counter()
        for kind, old in zip(self._kinds, self._old, strict=True):
            if old is not None and old.patches:
                in_use.update({part: rows * _row_size(kind, old) for part, rows in old.patches})
        return [Errand(source, intact_save, own, self._to_merge(own, in_use)) for own in olds]

    def _to_merge(self, own: dict[int, Piece | None], in_use: dict[str, int]) -> set[str]:
        """Choose the parts that hold mostly waste; and the newest, if there are too many."""
        parts = {patch.part for old in own.values() if old for patch in old.patches}
        merged = {part for part in parts if 2 * in_use[part] < self._sizes[part]}
        layers = sorted(parts - merged, key=self._ages.__getitem__)
        if len(layers) >= _MOST_LAYERS:
            # The newest stands for this step's patches too, whose size is not yet known.
            size = in_use[layers[-1]]
            while layers and (
                len(layers) >= _MOST_LAYERS or in_use[layers[-1]] <= _WORTH_MERGING * size
            ):
                size += in_use[layers[-1]]
                merged.add(layers.pop())
        return merged

    def worth_keeping(self, findings: Sequence[Findings], part_size: int) -> list[str]:
        """Give the parts that are still of use, less a few that are wasteful or too many."""
        for numbers, (found, damage) in zip(self._numbers, findings, strict=True):
            self._findings |= {numbers[place]: finding for place, finding in found.items()}
            self.damage = self.damage or damage
        leaning = [] if self.damage else list(self._leaning())
        used: collections.Counter[str] = collections.Counter()
        for number, old in leaning:
            used[old.part] += int(self._layout.sizes[number])
        total, kept = int(self._layout.sizes.sum()), set(used)
        surplus = len(used) - 2 * (total // part_size + len(findings)) - _SPARE_PARTS
        allowance = _TIDYING * total
        for place, part in enumerate(sorted(used, key=used.__getitem__)):
            if (place < surplus or 2 * used[part] < self._sizes[part]) and used[part] <= allowance:
                allowance -= used[part]
                kept.remove(part)
        kept |= {patch.part for _, old in leaning if old.part in kept for patch in old.patches}
        return [part for part in self._sizes if part in kept]

    def carried(self, linked: Collection[str]) -> tuple[Carried, list[Jobs]]:
        """Give the pieces whose parts have all been linked, and each rank's new patches."""
        parts = {part: size for part, size in self._sizes.items() if part in linked}
        pieces = {
            number: old
            for number, old in self._leaning()
            if old.part in parts and all(patch.part in parts for patch in old.patches)
        }
        jobs: list[Jobs] = [collections.defaultdict(list) for _ in self._numbers]
        for job, numbers in zip(jobs, self._numbers, strict=True):
            part = table.new_part_name()
            for place, number in numbers.items():
                if (old := pieces.get(number)) and (rows := self._findings[number].new_rows):
                    pieces[number] = old._replace(patches=(*old.patches, Patch(part, rows)))
                    parts[part] = parts.get(part, 0) + rows * _row_size(self._kinds[number], old)
                    job[part].append(place)
        digests = [self._findings[number].digest for number in range(len(self._old))]
        return Carried(parts, pieces, digests), jobs

    def _leaning(self) -> Iterable[tuple[int, Piece]]:
        """Give the old pieces that will do, each with the patches that stay."""
        for number, old in enumerate(self._old):
            if old is not None and (stay := self._findings[number].patches) is not None:
                yield number, old if stay == old.patches else old._replace(patches=stay)


def _row_size(kind: Kind, piece: Piece) -> int:
    assert kind.dtype is not None
    return patches.grid_of(piece.box.shape)[1] * kind.dtype.itemsize
