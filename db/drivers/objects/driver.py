"""A db in an object store is a folder of parts, which exists once its manifest does."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable

from blobnet.db import threads
from blobnet.db.drivers import shards
from blobnet.db.drivers.base import Driver, Reader, Writer
from blobnet.db.drivers.objects import layout, manifest, store
from blobnet.db.drivers.objects.manifest import Manifest
from blobnet.db.drivers.objects.reader import IndexedReader, ObjectReader
from blobnet.db.drivers.objects.writer import ObjectWriter
from blobnet.db.errors import Error


class ObjectDB(Driver):
    """It also opens a minidb that was uploaded as one plain object."""

    def create(self, location: str, size_hint: int = 0) -> Writer:
        return ObjectWriter(location)

    def append(self, location: str) -> Writer:
        return ObjectWriter(location, append=True)

    def open(self, location: str) -> Reader:
        try:
            data, _ = store.current().get(f"{location}/{manifest.NAME}")
        except FileNotFoundError:
            size, e_tag = store.current().head(location)
            return ObjectReader(location, [(location, size)], e_tag)
        return IndexedReader(location, Manifest.from_bytes(data, location))

    def recognizes(self, location: str) -> bool:
        try:
            # Not a HEAD, whose answer does not tell a missing key from a missing bucket.
            with contextlib.suppress(EOFError):
                store.current().get_range(f"{location}/{manifest.NAME}", 0, 1)
        except FileNotFoundError:
            return store.exists(location)
        return True

    def list(self, folder: str) -> list[str]:
        objects, folders = store.current().children(folder)
        return sorted({*objects, *_committed(folder, folders)})

    def clear_unfinished(self, folder: str, is_ours: Callable[[str], bool]) -> None:
        """Remove what killed uploads and deletions left: no listing shows it, yet it costs."""
        names = set(filter(is_ours, store.current().children(folder)[1]))
        for name in names - _committed(folder, names):
            with contextlib.suppress(Error):
                keys = layout.keys_of(location := f"{folder}/{name}", "delete")
                if set(keys).isdisjoint(layout.COMMITS):
                    layout.remove(location, keys)

    def delete(self, location: str) -> None:
        layout.remove(location, layout.keys_of(location, "delete"))
        if store.exists(location):
            folder, name = os.path.split(location)
            store.current().delete(folder, [name])

    def rename(self, location: str, unused: str) -> None:
        """A store cannot rename, so this copies. A crash may leave the db under both names."""
        suffixes = [f"/{key}" for key in layout.keys_of(location, "rename")] or [""]
        for are_commits in (False, True):
            chosen = (end for end in suffixes if (end[1:] in layout.COMMITS) == are_commits)
            copy = store.current().copy
            copies = (functools.partial(copy, location + end, unused + end) for end in chosen)
            threads.run(copies, remote=True)
        self.delete(location)


class ObjectShards(shards.HoldsNoRecords, ObjectDB):
    def open(self, location: str) -> Reader:
        return super().open(f"{location}/{shards.MANIFEST}")

    def recognizes(self, location: str) -> bool:
        return super().recognizes(f"{location}/{shards.MANIFEST}")


def _committed(folder: str, names: Iterable[str]) -> set[str]:
    committed = set()

    def look(name: str) -> None:
        if any(store.exists(f"{folder}/{name}/{key}") for key in layout.COMMITS):
            committed.add(name)

    threads.run((functools.partial(look, name) for name in names), remote=True)
    return committed
