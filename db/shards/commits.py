"""Rank 0's part in a sharded save: from the ranks' offers to the manifest."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from blobnet.base.errors import Error
from blobnet.db import drivers, locations
from blobnet.db.format import seal
from blobnet.db.records.db_writer import Records
from blobnet.db.shards import agreement, comparisons, folders, part_plan, table
from blobnet.db.shards.changes import Errand, Findings
from blobnet.db.shards.history import History
from blobnet.db.shards.layout import Layout, Offer
from blobnet.db.shards.part_plan import Jobs
from blobnet.db.shards.reuse import Reuse
from blobnet.db.shards.shard_reader import Shards
from blobnet.db.shards.table import Table


class Manifest(NamedTuple):
    """That of an earlier checkpoint. It is empty unless that is of shards, and can be read."""

    table: Table = Table({}, {})
    part_size: int = 0
    damage: str | None = None

    @classmethod
    def at(cls, location: str | None) -> "Manifest":
        try:
            if location is None or drivers.recognize(location) != drivers.SHARDS:
                return cls()
            with drivers.open_reader(location, drivers.SHARDS) as reader:
                shards = Shards(reader, location)
                return cls(shards.table, shards.notes.get("part_size", 0))
        except Error as error:
            return cls(damage=str(error))


class Commit:
    """Its methods are called in turn. Most take a word from each rank, and give one to each.

    Attributes:
        folder: It is committed when `stack` closes, unless with a failure.
    """

    def __init__(
        self,
        location: str,
        notes: dict[str, Any],
        offers: Sequence[tuple[Offer, agreement.OwnNotes]],
        part_size: int,
        stack: contextlib.ExitStack,
    ) -> None:
        self._location, self._ranks = location, len(offers)
        self._part_size, self._stack = part_size, stack
        self._layout = Layout(location, [offer for offer, _ in offers])
        self._notes = agreement.joined_notes(location, notes, [own for _, own in offers])
        with drivers.explaining("save to", location):
            folder = folders.new_folder(location, lambda: Manifest.at(location).table.parts)
            self.folder = stack.enter_context(folder)
        self._reuse: Reuse | None = None
        self._old_tags: Mapping[str, str | None] = {}
        self._table, self._has_patches = b"", False

    def errands(self, history: History, old: Manifest) -> list[Errand]:
        source, intact_save = history.source, None
        old = old if self.folder.can_share else Manifest()
        if source and old.table.parts and locations.scheme(source):
            with drivers.explaining("read", source):
                self._old_tags = folders.tags_in(source)
            intact_save = (
                history.intact_save(self._old_tags) if comparisons.is_far(source) else None
            )
        self._reuse = Reuse(self._layout, self._ranks, old.table, old.damage)
        return self._reuse.errands(source, intact_save)

    def files_to_share(self, findings: Sequence[Findings]) -> list[dict[str, list[str]]]:
        assert self._reuse is not None
        parts = self._reuse.worth_keeping(findings, self._part_size)
        self.folder.parts.update(parts)
        files = list(folders.files_of(parts, self._location, self._old_tags).items())
        return [dict(files[rank :: self._ranks]) for rank in range(self._ranks)]

    def plan(self, shared: Sequence[list[str]]) -> list[tuple[Jobs, Jobs]]:
        """Give each rank the parts to write: those of whole pieces, and those of patches."""
        carried, patched = part_plan.Carried(), [Jobs() for _ in shared]
        if self._reuse is not None:
            carried, patched = self._reuse.carried({part for parts in shared for part in parts})
        whole, parts, self._table = part_plan.plan(
            self._layout, self._ranks, self._part_size, carried
        )
        self._has_patches = any(piece.patches for piece in carried.pieces.values())
        self.folder.parts.clear()
        self.folder.parts.update(parts)
        return list(zip(whole, patched, strict=True))

    def finish(self, added: int, before_commit: Callable[[], None]) -> list[str]:
        """Give the warnings."""
        notes = self._notes | (
            {"added": added, "part_size": self._part_size} if self._reuse else {}
        )
        version = seal.VERSION_2 if self._has_patches else None
        records = Records(self._location, {table.BLOB: self._table}, notes, version=version)
        with drivers.explaining("save to", self._location):
            records.write_to(self.folder.manifest)
            before_commit()
            self._stack.close()
        if self._reuse is None or self._reuse.damage is None:
            return []
        return [
            f"{self._location} was written in full, since the step before it failed its check. "
            f"So may earlier ones, which share its files. {self._reuse.damage}"
        ]
