"""A sharded save. Every rank calls it; rank 0 plans it and commits it."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from blobnet.base import threads
from blobnet.db import drivers, locations
from blobnet.db.ranks.groups import Group
from blobnet.db.records.chunker import WHOLE, ChunkOptions
from blobnet.db.records.db_writer import Records
from blobnet.db.shards import agreement, folders, part_plan, pieces
from blobnet.db.shards.changes import Changes
from blobnet.db.shards.commits import Commit, Manifest
from blobnet.db.shards.history import History, Memory
from blobnet.db.shards.layout import Offer
from blobnet.db.state.flat_state import Flat


def write_shards(
    location: str,
    flat: Flat,
    group: Group,
    options: Callable[[str], ChunkOptions],
    before_commit: Callable[[], None],
    history: History | None,
) -> list[str]:
    """With a `history`, write only what has changed since. Give the warnings."""
    location = locations.absolute(location)
    shares = group.gather(lambda: _share(flat, group.size), f"saving to {location}")
    size = part_plan.part_size(total := sum(share.bytes for share in shares), group.size)
    if history is not None:
        old = group.each(lambda: Manifest.at(None if group.rank else history.source))
        size = group.first(lambda: part_plan.part_size_for_reuse(total, group.size, old.part_size))
    if any(share.has_unsynced for share in shares):
        flat = agreement.with_unsynced_settled(flat, group)
    held = group.each(lambda: pieces.holdings(flat, max(size, part_plan.SMALLEST_CUT), options))
    agreement.check(group, location, flat, held)
    # Only rank 0 has one, and only it calls what `first` runs and what `confer` decides by.
    commit: Any = None

    def start(offers: Sequence[Any]) -> list[tuple[str, str]]:
        nonlocal commit
        commit = Commit(location, flat.notes, offers, size, stack)
        return [(commit.folder.path, os.urandom(8).hex())] * group.size

    def parts() -> Iterator[tuple[str, Records]]:
        for part, places in whole.items():
            blobs = {held.cuts[place].name: held.cuts[place].value for place in places}
            yield part, Records(location, blobs, {"part": part}, options)
        for part, places in patched.items():
            how = ChunkOptions(WHOLE, compress=options(held.cuts[places[0]].name).compress)
            yield part, Records(location, changes.patches_at(places), {"part": part}, how)

    with contextlib.ExitStack() as stack:
        folder, save = group.confer(
            lambda: (Offer.of(flat, held, group.rank), agreement.OwnNotes.of(flat)), start
        )
        shared = []
        if history is not None:
            errand = group.confer(lambda: None, lambda _: commit.errands(history, old))
            changes = Changes(held, options, errand, history.digests_of(errand.intact_save))
            files = group.confer(changes.find, lambda found: commit.files_to_share(found))
            shared = group.each(lambda: _share_parts(location, errand.source, files, folder))
        whole, patched = group.confer(lambda: shared, lambda everyones: commit.plan(everyones))
        added = group.gather(lambda: _write_parts(location, folder, parts()))
        warnings: list[str] = group.first(lambda: commit.finish(sum(added), before_commit))
    if history is not None:
        history.last = Memory(save, location, commit.folder.tags if commit else {}, changes.digests)
    return warnings


class _Share(NamedTuple):
    bytes: int
    has_unsynced: bool


def _share(flat: Flat, ranks: int) -> _Share:
    sizes = {name: pieces.size_of(blob) for name, blob in flat.blobs.items()}
    shared = sum(size for name, size in sizes.items() if pieces.is_shared(flat, name))
    return _Share(sum(sizes.values()) - shared + shared // ranks, bool(flat.unsynced))


def _share_parts(
    location: str, source: str | None, files: Mapping[str, list[str]], folder: str
) -> list[str]:
    with drivers.explaining("save to", location):
        return folders.share_parts(source, files, folder) if source else []


def _write_parts(location: str, folder: str, parts: Iterable[tuple[str, Records]]) -> int:
    """Give the number of bytes written."""
    sizes = {}

    def write(part: str, records: Records) -> None:
        with folders.new_part(folder, part, records.size) as writer:
            sizes[part] = records.write_to(writer)
            writer.commit()

    with drivers.explaining("save to", location):
        # Two at once, so that nothing idles while one part ends and the next begins.
        threads.run((functools.partial(write, *each) for each in parts), at_once=2)
        folders.sync_parts(folder, sizes)
    return sum(sizes.values())
