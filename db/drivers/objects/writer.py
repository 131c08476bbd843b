"""Uploads a db in parts, several at a time, and commits it by putting its manifest."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from blobnet.base import threads
from blobnet.base.errors import CorruptDBError, Error
from blobnet.db.drivers import minidb
from blobnet.db.drivers.base import Buffer, Put, Writer
from blobnet.db.drivers.objects import layout, manifest, store
from blobnet.db.drivers.objects.failures import ChangedError
from blobnet.db.drivers.objects.manifest import Manifest

if TYPE_CHECKING:
    from concurrent.futures import Future

_PART_SIZE = 1 << 23
# A first buffer is a header, which the index holds, unless it is the whole value and longer.
_LONGEST_WHOLE_HEAD = 64


class ObjectWriter(Writer):
    """Parts have names of their own, so nothing of the old db changes before the commit.

    The commit succeeds only if no other has come since the start. That makes it safe to remove
    the parts that were there at the start: whoever is still uploading those can no longer commit.
    """

    def __init__(self, location: str, *, append: bool = False) -> None:
        self._location = location
        self._manifest_url = f"{location}/{manifest.NAME}"
        self._old_bytes, _ = self._current()
        with contextlib.ExitStack() as held:
            keys = held.enter_context(layout.replacing(location))
            old = self._old_manifest(keys, append)
            self._held = held.pop_all()
        # The old db's parts stay until the next save, for the sake of its open readers.
        self._leftovers = set(keys) - {manifest.NAME, *(name for name, _ in old.parts)}
        self._manifest = old if append else Manifest([], [])
        self._save, self._pid = os.urandom(8).hex(), os.getpid()
        self._lock = threading.Lock()
        self._part, self._filled = bytearray(), 0
        self._uploads: collections.deque[tuple[Future[None], bytearray]] = collections.deque()
        self._uncommitted: list[str] = []

    def _current(self) -> tuple[bytes | None, store.Version | None]:
        try:
            return store.current().get(self._manifest_url)
        except FileNotFoundError:
            return None, None

    def _old_manifest(self, keys: list[str], append: bool) -> Manifest:
        if self._old_bytes is not None:
            try:
                return Manifest.from_bytes(self._old_bytes, self._location)
            except CorruptDBError:
                if append:
                    raise
        if append and not set(keys).isdisjoint(layout.COMMITS[1:]):
            raise Error(f"Cannot add to {self._location}: it is not a db of this type.")
        if append and keys and layout.orphans(self._location):
            raise layout.lost_manifest(self._location)
        return Manifest([], [])

    def write(self, records: Sequence[Put]) -> None:
        with self._lock:
            for key, buffers in records:
                size = sum(map(len, buffers))
                for buffer in (minidb.frame(key, size), key, *buffers):
                    self._add(buffer)
                head = buffers[0] if len(buffers) > 1 or size <= _LONGEST_WHOLE_HEAD else b""
                self._manifest.records.append((key, size, bytes(head)))

    def _add(self, buffer: Buffer) -> None:
        rest = memoryview(buffer)
        while rest:
            start, self._filled = self._filled, min(self._filled + len(rest), _PART_SIZE)
            taken, rest = rest[: self._filled - start], rest[self._filled - start :]
            if self._filled <= len(self._part):
                memoryview(self._part)[start : self._filled] = taken
            else:
                self._part += taken
            if self._filled == _PART_SIZE:
                self._upload()

    def _upload(self) -> None:
        name = f"{self._save}-{len(self._manifest.parts):05}.part"
        self._manifest.parts.append((name, self._filled))
        self._uncommitted.append(name)
        data = self._part if self._filled == len(self._part) else self._part[: self._filled]
        put = functools.partial(store.current().put, f"{self._location}/{name}", data)
        self._uploads.append((threads.request(put), self._part))
        self._part, self._filled = bytearray(), 0
        if len(self._uploads) == threads.REQUESTS:
            # Used again, since fresh pages cost more than the copy.
            self._part = self._finish_upload()

    def _finish_upload(self) -> bytearray:
        self._uploads[0][0].result()
        return self._uploads.popleft()[1]

    def commit(self) -> None:
        if self._filled:
            self._upload()
        while self._uploads:
            self._finish_upload()
        present = set(store.current().keys(self._location))
        # The old db may be gone, since a rollback sets it aside.
        found, version = self._current()
        is_whole = present.issuperset(name for name, _ in self._manifest.parts)
        if not is_whole or found not in (None, self._old_bytes):
            raise self._overtaken()
        data = self._manifest.to_bytes()
        # A put that reports failure may still have landed, so from here on the parts must stay.
        self._uncommitted = []
        try:
            store.current().put_over(self._manifest_url, data, version)
        except ChangedError:
            # A retry of our own put finds the manifest changed too.
            if self._current()[0] != data:
                raise self._overtaken() from None
        layout.remove(self._location, self._leftovers)

    def _overtaken(self) -> Error:
        return Error(
            f"Cannot save to {self._location}: another writer changed it meanwhile. "
            "Give each writer a location of its own."
        )

    def close(self) -> None:
        # In a forked child, the upload is the parent's business.
        if self._pid != os.getpid():
            return
        with self._held:
            while self._uploads:
                self._uploads.popleft()[0].exception()
            names, self._uncommitted = self._uncommitted, []
            layout.remove(self._location, names)
