"""A sharded save. Every rank calls it; rank 0 plans it and commits it."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence

from blobnet.db import drivers, locations
from blobnet.db.errors import Error
from blobnet.db.groups import Group
from blobnet.db.records.catalog import Db
from blobnet.db.records.chunking import Options
from blobnet.db.records.writing import Records
from blobnet.db.shards import agreement, folders, pieces, planning, table
from blobnet.db.shards.reading import Shards, open_part
from blobnet.db.shards.table import Entry, Table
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
    total = sum(group.gather(lambda: _share(flat, group.size), f"saving to {location}"))
    size = planning.part_size(total, group.size, for_reuse=previous is not None)

    def cut() -> dict[str, Entry]:
        entries = pieces.cut(flat, max(size, planning.SMALLEST_CUT))
        if group.size > 1 or previous is not None:
            pieces.add_digests(entries, flat, options)
        return entries

    agreed = agreement.agree(group, location, flat, group.each(cut))
    with contextlib.ExitStack() as held:
        commit = _Commit(location, agreed, held)
        folder, source, candidates = group.first(lambda: commit.start(previous and previous()))
        own_candidates = candidates[group.rank :: group.size]
        kept = group.gather(lambda: _link_whole_parts(source, own_candidates, folder))
        jobs = group.first(lambda: commit.plan(group.size, size, kept))
        own_jobs = [job for job in jobs if job.rank == group.rank]
        group.each(lambda: _write_parts(location, folder, own_jobs, flat, options))
        group.first(lambda: commit.finish(before_commit))


class _Commit:
    """Rank 0's part in a save."""

    def __init__(self, location: str, agreed: agreement.Agreed, held: contextlib.ExitStack) -> None:
        self._location, self._agreed, self._held = location, agreed, held

    def start(self, source: str | None) -> tuple[str, str | None, list[str]]:
        """Give the new folder; and the old one, with those of its parts that are worth linking."""
        self._old = _table_of(source)
        with drivers.explaining("save to", self._location):
            folder = folders.new_folder(self._location, lambda: _table_of(self._location).parts)
            self._folder = self._held.enter_context(folder)
        return self._folder.path, source, planning.worth_keeping(self._agreed.entries, self._old)

    def plan(self, ranks: int, size: int, kept: list[list[str]]) -> list[planning.Job]:
        _, entries, holders = self._agreed
        linked = [part for parts in kept for part in parts]
        self._table, jobs = planning.plan(entries, holders, ranks, size, self._old, linked)
        self._folder.parts.update(self._table.parts)
        return jobs

    def finish(self, before_commit: Callable[[], None]) -> None:
        records = Records(self._location, {table.BLOB: self._table.to_bytes()}, self._agreed.notes)
        with drivers.explaining("save to", self._location):
            records.write_to(self._folder.manifest)
            before_commit()
            self._held.close()


def _share(flat: Flat, ranks: int) -> int:
    """Give this rank's share of the state's bytes."""
    sizes = {name: pieces.size_of(blob) for name, blob in flat.blobs.items()}
    alone = sum(sizes[name] for name in (*flat.own, *flat.slices))
    return alone + (sum(sizes.values()) - alone) // ranks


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
    jobs: Sequence[planning.Job],
    flat: Flat,
    options: Callable[[str], Options],
) -> None:
    with drivers.explaining("save to", location):
        for part, _, boxes in jobs:
            blobs = {name: pieces.value_of(flat, name, box) for name, box in boxes.items()}
            records = Records(location, blobs, {"part": part}, options)
            with folders.new_part(folder, part, records.size) as writer:
                records.write_to(writer)
                writer.commit()
        folders.sync_parts(folder, (job.part for job in jobs))
