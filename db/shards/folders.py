"""The folder that a sharded checkpoint is written in, on a disk or in an object store."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from blobnet.db import drivers, locations
from blobnet.db.drivers import filesystem, local
from blobnet.db.drivers.base import Writer
from blobnet.db.drivers.minidb import MiniDB
from blobnet.db.drivers.objects import layout, manifest, store
from blobnet.db.drivers.shards import MANIFEST
from blobnet.db.errors import Error


class NewFolder(NamedTuple):
    """Parts go in `path`. Nothing shows until `manifest` is committed and the block is left."""

    path: str
    manifest: Writer
    # The names of the parts, which the block adds before they are written.
    parts: set[str]


def new_folder(
    location: str, present: Callable[[], Collection[str]]
) -> contextlib.AbstractContextManager[NewFolder]:
    """Rank 0 holds this while all ranks write. It commits the manifest if the block succeeds.

    `present` gives the parts of the checkpoint that is there now.
    """
    return _in_store(location, present) if locations.scheme(location) else _on_disk(location)


@contextlib.contextmanager
def _on_disk(location: str) -> Iterator[NewFolder]:
    with local.Replacement(location) as replacement:
        os.mkdir(path := replacement.path)
        with MiniDB().open_writer(os.path.join(path, MANIFEST), 0) as writer:
            yield (folder := NewFolder(path, writer, set()))
            _check_arrival(location, folder.parts, os.listdir(path))
            writer.commit()
        replacement.publish()


@contextlib.contextmanager
def _in_store(location: str, present: Callable[[], Collection[str]]) -> Iterator[NewFolder]:
    # Started first: its commit then fails if another comes before it, whose cleaning is thus safe.
    with (
        drivers.at(location, "minidb").create(f"{location}/{MANIFEST}") as writer,
        layout.replacing(location) as old,
    ):
        folder = NewFolder(location, writer, set())
        # The old checkpoint's parts stay until the next save, for the sake of its open readers.
        spared = {MANIFEST, *(present() if old else ())}
        try:
            yield folder
            keys = store.current().keys(location)
            arrived = [os.path.dirname(key) for key in keys if key.endswith(manifest.NAME)]
            _check_arrival(location, folder.parts, arrived)
        except BaseException:
            with contextlib.suppress(OSError):
                keys = store.current().keys(location)
                layout.remove(
                    location, [key for key in keys if os.path.dirname(key) in folder.parts]
                )
            raise
        writer.commit()
    layout.remove(location, [key for key in old if key.partition("/")[0] not in spared])


def _check_arrival(location: str, parts: set[str], present: Collection[str]) -> None:
    if lost := parts.difference(present):
        raise Error(
            f"Cannot save to {location}: rank 0 does not see {min(lost)}, which was written. "
            "Use a location that all ranks share, and that no other job writes to."
        )


def new_part(folder: str, name: str, size_hint: int) -> Writer:
    """Its folder is hidden, so a part needs no staging."""
    start = (
        drivers.at(folder, "minidb").create if locations.scheme(folder) else MiniDB().open_writer
    )
    return start(f"{folder}/{name}", size_hint)


def sync_parts(folder: str, names: Iterable[str]) -> None:
    """Called after the last is written, so that the disk is never idle in between."""
    for name in () if locations.scheme(folder) else names:
        filesystem.current.sync(f"{folder}/{name}")
