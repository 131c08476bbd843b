"""Reads a minidb that lies in one object or in several, by ranges."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from blobnet.db.drivers import minidb
from blobnet.db.drivers.base import Record
from blobnet.db.drivers.objects import layout, store
from blobnet.db.drivers.objects.manifest import Manifest

# Reads this small come from a block, which grows for as long as they follow each other.
_SMALL = 1 << 16
_LARGEST_BLOCK = 1 << 23
# Room for the key and the header between one read and the next.
_GAP = 1 << 10


class ObjectReader(minidb.MiniReader):
    is_remote = True

    def __init__(
        self, location: str, parts: Sequence[tuple[str, int]], e_tag: str | None = None
    ) -> None:
        self.path = location
        self._urls = [url for url, _ in parts]
        self._starts = [0, *itertools.accumulate(size for _, size in parts)]
        self.capacity = self._starts[-1]
        self._e_tag = e_tag
        # One value with its offset, so that threads and forked children need no lock.
        self._block = 0, memoryview(b"")

    def read(self, offset: int, size: int) -> bytes:
        buffer = bytearray(max(0, min(size, self.capacity - offset)))
        self._download(offset, memoryview(buffer))
        return bytes(buffer)

    def read_into(self, record: Record, offset: int, buffer: memoryview) -> None:
        offset += record.place
        if len(buffer) > _SMALL:
            self._download(offset, buffer, record.key)
            return
        start, block = self._block
        if not start <= offset <= start + len(block) - len(buffer):
            follows = start <= offset <= start + len(block) + _GAP
            size = max(len(buffer), min(4 * len(block), _LARGEST_BLOCK) if follows else 0)
            start, block = offset, memoryview(bytearray(min(size, self.capacity - offset)))
            self._download(start, block, record.key)
            self._block = start, block
        buffer[:] = block[offset - start : offset - start + len(buffer)]

    def _download(self, offset: int, buffer: memoryview, key: bytes | None = None) -> None:
        # A loop, since a range may span parts, and a store may give less than it was asked for.
        while buffer:
            number = bisect.bisect_right(self._starts, offset) - 1
            url, (start, end) = self._urls[number], self._starts[number : number + 2]
            size = min(len(buffer), end - offset)
            try:
                data = store.current().get_range(url, offset - start, size, self._e_tag)
            except FileNotFoundError:
                raise self.damaged(f"{url} is missing, or has been replaced", key) from None
            except EOFError:
                data = b""
            if not 0 < len(data) <= size:
                raise self.damaged(f"{url} is cut short", key)
            # NumPy lets go of the GIL, under which threads would take turns to touch fresh pages.
            np.frombuffer(buffer, np.uint8, len(data))[:] = np.frombuffer(data, np.uint8)
            buffer, offset = buffer[len(data) :], offset + len(data)

    def close(self) -> None:
        self._block = 0, memoryview(b"")


class IndexedReader(ObjectReader):
    """Scans the manifest's index, and so makes no request until a value is read."""

    def __init__(self, location: str, manifest: Manifest) -> None:
        super().__init__(location, [(f"{location}/{name}", size) for name, size in manifest.parts])
        self._records, end = [], 0
        for key, size, head in manifest.records:
            end += minidb.FRAME + len(key) + size
            self._records.append(Record(key, size, head, end - size))
        are_parts = all(layout.PART.fullmatch(name) and size > 0 for name, size in manifest.parts)
        if (
            end != self.capacity
            or not are_parts
            or any(len(r.head) > r.size for r in self._records)
        ):
            raise self.damaged("its manifest does not add up")

    def scan(self, position: bytes | None = None) -> Iterator[Record]:
        offset = 0 if position is None else self.find(position)
        first = bisect.bisect_right(self._records, offset, key=lambda record: record.place)
        return itertools.islice(self._records, first, None)
