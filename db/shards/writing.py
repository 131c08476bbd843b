"""A sharded save. Every rank calls it; rank 0 plans it and commits it."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from blobnet.db import drivers, locations
from blobnet.db.errors import Error
from blobnet.db.ranks.groups import Group
from blobnet.db.records.catalog import Db
from blobnet.db.records.chunking import Options
from blobnet.db.records.writing import Records
from blobnet.db.shards import agreement, folders, pieces, planning, table
from blobnet.db.shards.layout import Layout, Offer
from blobnet.db.shards.reading import Shards, open_part
from blobnet.db.shards.table import Table
from blobnet.db.state.flattening import Flat

_NOTHING = Table({}, {})


def write_shards(
    location: str,
    flat: Flat,
    group: Group,
    options: Callable[[str], Options],
    before_commit: Callable[[], None],
    previous: Callable[[], str | None] | None,
) -> None:
    """`previous` gives the checkpoint whose unchanged parts are to be hard-linked, if any."""
    location = locations.absolute(location)
    for_reuse = previous is not None
    shares = group.gather(lambda: _share(flat, group.size), f"saving to {location}")
    size = planning.part_size(sum(share.bytes for share in shares), group.size, for_reuse)
    if any(share.has_unsynced for share in shares):
        flat = agreement.with_unsynced_settled(flat, group)
    most = max(size, planning.SMALLEST_CUT)
    held = group.each(lambda: pieces.holdings(flat, most, options, for_reuse=for_reuse))
    agreement.check(group, location, flat, held)
    with contextlib.ExitStack() as stack:
        commit = _Commit(location, flat.notes, size, stack)
        folder, source, candidates = group.confer(
            lambda: (Offer.of(flat, held, group.rank), agreement.OwnNotes.of(flat)),
            lambda offers: commit.start(offers, previous and previous()),
        )
        jobs = group.confer(lambda: _link_whole_parts(source, candidates, folder), commit.plan)
        group.each(lambda: _write_parts(location, folder, jobs, held.cuts, options))
        group.first(lambda: commit.finish(before_commit))


class _Commit:
    """Rank 0's part in a save."""

    def __init__(
        self, location: str, notes: dict[str, Any], part_size: int, stack: contextlib.ExitStack
    ) -> None:
        self._location, self._notes = location, notes
        self._part_size, self._stack = part_size, stack

    def start(
        self, offers: Sequence[tuple[Offer, agreement.OwnNotes]], source: str | None
    ) -> list[tuple[str, str | None, list[str]]]:
        """Give each rank the new folder; and the old one, with the parts of it to link."""
        self._layout = Layout(self._location, [offer for offer, _ in offers])
        self._notes = agreement.joined_notes(self._location, self._notes, [x for _, x in offers])
        self._reuse = planning.Reuse(self._layout, _table_of(source))
        with drivers.explaining("save to", self._location):
            folder = folders.new_folder(self._location, lambda: _table_of(self._location).parts)
            self._folder = self._stack.enter_context(folder)
        parts, ranks = self._reuse.worth_keeping(), len(offers)
        return [(self._folder.path, source, parts[rank::ranks]) for rank in range(ranks)]

    def plan(self, linked: Sequence[list[str]]) -> list[planning.Jobs]:
        kept = [part for parts in linked for part in parts]
        self._plan = planning.plan(self._layout, len(linked), self._part_size, self._reuse, kept)
        self._folder.parts.update(self._plan.parts)
        return self._plan.jobs

    def finish(self, before_commit: Callable[[], None]) -> None:
        records = Records(self._location, {table.BLOB: self._plan.table}, self._notes)
        with drivers.explaining("save to", self._location):
            records.write_to(self._folder.manifest)
            before_commit()
            self._stack.close()


class _Share(NamedTuple):
    bytes: int
    has_unsynced: bool


def _share(flat: Flat, ranks: int) -> _Share:
    sizes = {name: pieces.size_of(blob) for name, blob in flat.blobs.items()}
    shared = sum(size for name, size in sizes.items() if pieces.is_shared(flat, name))
    return _Share(sum(sizes.values()) - shared + shared // ranks, bool(flat.unsynced))


def _table_of(location: str | None) -> Table:
    if location is not None:
        with contextlib.suppress(Error), drivers.open_reader(location, drivers.SHARDS) as reader:
            return Shards(reader, location).table
    return _NOTHING


def _link_whole_parts(source: str | None, parts: Iterable[str], folder: str) -> list[str]:
    """Give the parts that were linked. Each is read first, or damage would pass to every step."""
    linked = []
    for part in parts:
        assert source is not None
        with contextlib.suppress(Error, OSError):
            location, reader = open_part(source, part)
            with reader:
                (db := Db(reader, location, "minidb")).verify()
            if db.notes.get("part") != part:
                continue
            os.link(os.path.join(source, part), os.path.join(folder, part))
            linked.append(part)
    return linked


def _write_parts(
    location: str,
    folder: str,
    jobs: planning.Jobs,
    cuts: Sequence[pieces.Cut],
    options: Callable[[str], Options],
) -> None:
    with drivers.explaining("save to", location):
        for part, places in jobs.items():
            blobs = {cuts[place].name: cuts[place].value for place in places}
            records = Records(location, blobs, {"part": part}, options)
            with folders.new_part(folder, part, records.size) as writer:
                records.write_to(writer)
                writer.commit()
        folders.sync_parts(folder, jobs)
