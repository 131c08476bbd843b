"""A db in an object store is a folder of parts, which exists once its manifest does."""

import contextlib
import functools
import os
from collections.abc import Callable

from blobnet.base import threads
from blobnet.base.errors import Error
from blobnet.db.drivers import shards
from blobnet.db.drivers.base import Driver, Reader, Writer
from blobnet.db.drivers.objects import layout, manifest, store
from blobnet.db.drivers.objects.manifest import Manifest
from blobnet.db.drivers.objects.reader import IndexedReader, ObjectReader
from blobnet.db.drivers.objects.writer import ObjectWriter


class ObjectDB(Driver):
    """It also opens a minidb that was uploaded as one plain object."""

    # Where in a location the records are, and how the keys under it start.
    _inside = ""
    _holds = layout.PART

    def create(self, location: str, size_hint: int = 0) -> Writer:
        return ObjectWriter(location)

    def append(self, location: str) -> Writer:
        return ObjectWriter(location, append=True)

    def open(self, location: str) -> Reader:
        try:
            return _open(location + self._inside)
        except FileNotFoundError:
            if _orphans(location):
                raise layout.lost_manifest(location) from None
            raise

    def recognizes(self, location: str) -> bool:
        if _is_there(location + self._inside):
            return True
        return any(map(self._holds.match, _orphans(location)))

    def list(self, folder: str) -> list[str]:
        objects, folders = store.current().children(folder)
        names = set(objects)

        def look(name: str) -> None:
            if layout.is_committed(location := f"{folder}/{name}") or layout.orphans(location):
                names.add(name)

        threads.run((functools.partial(look, name) for name in folders), remote=True)
        return sorted(names)

    def clear_unfinished(self, folder: str, is_ours: Callable[[str], bool]) -> None:
        """Remove what killed uploads and deletions left: no listing shows it, yet it costs."""
        names = filter(is_ours, store.current().children(folder)[1])
        threads.run((functools.partial(_clear, f"{folder}/{name}") for name in names), remote=True)

    def delete(self, location: str) -> None:
        layout.delete(location)
        if store.exists(location):
            folder, name = os.path.split(location)
            store.current().delete(folder, [name])

    def rename(self, location: str, unused: str) -> None:
        """A store cannot rename, so this copies. A crash may leave the db under both names."""
        copy = store.current().copy
        if keys := layout.keys_of(location, "rename"):
            layout.mark(unused)
            for are_commits in (False, True):
                chosen = (key for key in keys if (key in layout.COMMITS) == are_commits)
                pairs = ((f"{location}/{key}", f"{unused}/{key}") for key in chosen)
                threads.run((functools.partial(copy, *pair) for pair in pairs), remote=True)
            layout.unmark(unused)
        else:
            copy(location, unused)
        self.delete(location)


class ObjectShards(shards.HoldsNoRecords, ObjectDB):
    _inside = f"/{shards.MANIFEST}"
    _holds = shards.MEMBER


def _open(location: str) -> Reader:
    try:
        data, _ = store.current().get(f"{location}/{manifest.NAME}")
    except FileNotFoundError:
        size, e_tag = store.current().head(location)
        return ObjectReader(location, [(location, size)], e_tag)
    return IndexedReader(location, Manifest.from_bytes(data, location))


def _is_there(location: str) -> bool:
    try:
        # Not a HEAD, whose answer does not tell a missing key from a missing bucket.
        with contextlib.suppress(EOFError):
            store.current().get_range(f"{location}/{manifest.NAME}", 0, 1)
    except FileNotFoundError:
        return store.exists(location)
    return True


def _orphans(location: str) -> list[str]:
    """As `layout.orphans`, but with no listing where a db is found, or on a web server."""
    if store.current().is_web_server(location) or store.exists(f"{location}/{manifest.NAME}"):
        return []
    return [] if store.exists(location) else layout.orphans(location)


def _clear(location: str) -> None:
    if not layout.is_marked(location):
        return
    with contextlib.suppress(Error):
        if set(layout.keys_of(location, "delete")).isdisjoint(layout.COMMITS):
            layout.delete(location)
        else:
            # Its writer was killed just after the commit.
            layout.unmark(location)
