"""Uploads a db in parts, several at a time, and commits it by putting its manifest."""

import collections
import concurrent.futures
import contextlib
import functools
import os
import threading
from collections.abc import Sequence

from blobnet.db import threads
from blobnet.db.drivers import minidb
from blobnet.db.drivers.base import Buffer, Put, Writer
from blobnet.db.drivers.objects import layout, manifest, store
from blobnet.db.drivers.objects.manifest import Manifest
from blobnet.db.errors import CorruptDBError, Error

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
        layout.refuse_plain_object(location)
        self._old_bytes, self._old_version = self._current()
        old = Manifest([], [])
        with contextlib.suppress(*[CorruptDBError] * (not append)):
            old = Manifest.from_bytes(self._old_bytes, location) if self._old_version else old
        # The old db's parts stay until the next save, for the sake of its open readers.
        self._leftovers = set(layout.own_keys(location, "save to"))
        self._leftovers -= {manifest.NAME, *(name for name, _ in old.parts)}
        self._manifest = old if append else Manifest([], [])
        self._save = os.urandom(8).hex()
        self._lock = threading.Lock()
        self._part = bytearray()
        self._uploads: collections.deque[concurrent.futures.Future[None]] = collections.deque()
        self._uncommitted: list[str] = []

    def _current(self) -> tuple[bytes, store.Version | None]:
        try:
            return store.current().get(self._manifest_url)
        except FileNotFoundError:
            return b"", None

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
            room = _PART_SIZE - len(self._part)
            self._part += rest[:room]
            rest = rest[room:]
            if len(self._part) == _PART_SIZE:
                self._upload()

    def _upload(self) -> None:
        if len(self._uploads) == threads.REQUESTS:
            self._uploads.popleft().result()
        name = f"{self._save}-{len(self._manifest.parts):05}.part"
        part, self._part = self._part, bytearray()
        self._manifest.parts.append((name, len(part)))
        self._uncommitted.append(name)
        put = functools.partial(store.current().put, f"{self._location}/{name}", part)
        self._uploads.append(threads.request(put))

    def commit(self) -> None:
        if self._part:
            self._upload()
        while self._uploads:
            self._uploads.popleft().result()
        lost = set(self._uncommitted).difference(store.current().keys(self._location))
        if lost or self._current()[0] != self._old_bytes:
            raise self._overtaken()
        data = self._manifest.to_bytes()
        # A put that reports failure may still have landed, so from here on the parts must stay.
        self._uncommitted = []
        try:
            store.current().put_over(self._manifest_url, data, self._old_version)
        except store.ChangedError:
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
        concurrent.futures.wait(self._uploads)
        names, self._uncommitted = self._uncommitted, []
        if names:
            layout.remove(self._location, names)
