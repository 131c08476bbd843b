"""A sharded save. Every rank calls it; rank 0 plans it and commits it."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from blobnet.db import drivers, locations
from blobnet.db.errors import CorruptDBError, Error
from blobnet.db.format import seal
from blobnet.db.ranks.groups import Group
from blobnet.db.records.chunking import WHOLE, Options
from blobnet.db.records.writing import Records
from blobnet.db.shards import agreement, comparisons, folders, pieces, planning, table
from blobnet.db.shards.changes import Changes, Errand, Findings
from blobnet.db.shards.history import History
from blobnet.db.shards.layout import Layout, Offer
from blobnet.db.shards.planning import Jobs
from blobnet.db.shards.reading import Shards
from blobnet.db.shards.reuse import Reuse
from blobnet.db.shards.table import Table
from blobnet.db.state.flattening import Flat

_NOTHING = Table({}, {})


def write_shards(
    location: str,
    flat: Flat,
    group: Group,
    options: Callable[[str], Options],
    before_commit: Callable[[], None],
    history: History | None,
) -> list[str]:
    """With a `history`, write only what has changed since. Give the warnings."""
    location = locations.absolute(location)
    shares = group.gather(lambda: _share(flat, group.size), f"saving to {location}")
    total = sum(share.bytes for share in shares)
    size = planning.part_size(total, group.size, for_reuse=history is not None)
    if any(share.has_unsynced for share in shares):
        flat = agreement.with_unsynced_settled(flat, group)
    held = group.each(lambda: pieces.holdings(flat, max(size, planning.SMALLEST_CUT), options))
    agreement.check(group, location, flat, held)
    with contextlib.ExitStack() as stack:
        commit = _Commit(location, flat.notes, size, stack)
        folder = group.confer(
            lambda: (Offer.of(flat, held, group.rank), agreement.OwnNotes.of(flat)), commit.start
        )
        changes, linked = None, []
        if history is not None:
            errand = group.confer(lambda: None, lambda _: commit.errands(history))
            changes = Changes(held, options, errand, history.digests_of(errand.intact_save))
            files = group.confer(changes.find, commit.files_to_share)
            linked = group.each(lambda: _link(location, errand.source or "", files, folder))
        whole, patched = group.confer(lambda: linked, commit.plan)

        def parts() -> Iterator[tuple[str, Records]]:
            for part, places in whole.items():
                blobs = {held.cuts[place].name: held.cuts[place].value for place in places}
                yield part, Records(location, blobs, {"part": part}, options)
            for part, places in patched.items():
                assert changes is not None
                how = Options(WHOLE, compress=options(held.cuts[places[0]].name).compress)
                yield part, Records(location, changes.patches_at(places), {"part": part}, how)

        added = group.gather(lambda: _write_parts(location, folder, parts()))
        save, warnings = group.first(lambda: commit.finish(sum(added), before_commit))
    if history is not None and changes is not None:
        history.note(save, changes.digests, location, commit.tags)
    return warnings


class _Commit:
    """Rank 0's part in a save."""

    def __init__(
        self, location: str, notes: dict[str, Any], part_size: int, stack: contextlib.ExitStack
    ) -> None:
        self._location, self._notes = location, notes
        self._part_size, self._stack = part_size, stack
        self._reuse: Reuse | None = None
        self.tags: Mapping[str, str | None] = {}

    def start(self, offers: Sequence[tuple[Offer, agreement.OwnNotes]]) -> list[str]:
        """Give each rank the new folder."""
        self._layout = Layout(self._location, [offer for offer, _ in offers])
        self._notes = agreement.joined_notes(self._location, self._notes, [x for _, x in offers])
        with drivers.explaining("save to", self._location):
            folder = folders.new_folder(self._location, lambda: _parts_of(self._location))
            self._folder = self._stack.enter_context(folder)
        self._ranks, self.tags = len(offers), self._folder.tags
        return [self._folder.path] * self._ranks

    def errands(self, history: History) -> list[Errand]:
        source = history.source if self._folder.can_share else None
        old, damage, self._old_tags = _NOTHING, None, {}
        try:
            old = _table_of(source) if source else _NOTHING
        except CorruptDBError as error:
            damage = str(error)
        except Error:  # It is of another kind, or has just been deleted.
            pass
        if source and old.parts and locations.scheme(source):
            self._old_tags = folders.tags_in(source)
        self._reuse = Reuse(self._layout, self._ranks, old)
        self._reuse.damage = damage
        is_far = source is not None and comparisons.is_far(source)
        intact_save = history.save_at(source, self._old_tags) if is_far else None
        return self._reuse.errands(source, intact_save)

    def files_to_share(self, findings: Sequence[Findings]) -> list[dict[str, list[str]]]:
        assert self._reuse is not None
        parts = self._reuse.worth_keeping(findings)
        self._folder.parts.update(parts)
        files = list(folders.files_of(parts, self._location, self._old_tags).items())
        return [dict(files[rank :: self._ranks]) for rank in range(self._ranks)]

    def plan(self, linked: Sequence[list[str]]) -> list[tuple[Jobs, Jobs]]:
        """Give each rank the parts to write: those of whole pieces, and those of patches."""
        carried, patched = planning.Carried(), [Jobs() for _ in linked]
        if self._reuse is not None:
            carried, patched = self._reuse.carried({part for parts in linked for part in parts})
        self._plan = planning.plan(self._layout, self._ranks, self._part_size, carried)
        self._has_patches = any(piece.patches for piece in carried.pieces.values())
        self._folder.parts.clear()
        self._folder.parts.update(self._plan.parts)
        return list(zip(self._plan.jobs, patched, strict=True))

    def finish(self, added: int, before_commit: Callable[[], None]) -> tuple[str, list[str]]:
        """Give a name for this save, and the warnings."""
        notes = self._notes | ({"added": added} if self._reuse else {})
        version = seal.VERSION_2 if self._has_patches else None
        records = Records(self._location, {table.BLOB: self._plan.table}, notes, version=version)
        with drivers.explaining("save to", self._location):
            records.write_to(self._folder.manifest)
            before_commit()
            self._stack.close()
        warnings = []
        if self._reuse and self._reuse.damage:
            warnings.append(
                f"{self._location} was written in full, since the step before it is damaged, as "
                f"may be earlier ones that share its files. {self._reuse.damage}"
            )
        return os.urandom(8).hex(), warnings


class _Share(NamedTuple):
    bytes: int
    has_unsynced: bool


def _share(flat: Flat, ranks: int) -> _Share:
    sizes = {name: pieces.size_of(blob) for name, blob in flat.blobs.items()}
    shared = sum(size for name, size in sizes.items() if pieces.is_shared(flat, name))
    return _Share(sum(sizes.values()) - shared + shared // ranks, bool(flat.unsynced))


def _table_of(location: str) -> Table:
    if drivers.recognize(location) != drivers.SHARDS:
        return _NOTHING
    with drivers.open_reader(location, drivers.SHARDS) as reader:
        return Shards(reader, location).table


def _parts_of(location: str) -> Mapping[str, int]:
    with contextlib.suppress(Error):
        return _table_of(location).parts
    return {}


def _link(location: str, source: str, files: Mapping[str, list[str]], folder: str) -> list[str]:
    with drivers.explaining("save to", location):
        return folders.share_parts(source, files, folder)


def _write_parts(location: str, folder: str, parts: Iterable[tuple[str, Records]]) -> int:
    """Give the number of bytes written."""
    sizes = {}
    with drivers.explaining("save to", location):
        for part, records in parts:
            with folders.new_part(folder, part, records.size) as writer:
                sizes[part] = records.write_to(writer)
                writer.commit()
        folders.sync_parts(folder, sizes)
    return sum(sizes.values())
