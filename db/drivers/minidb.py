"""minidb: one file of records, each the size of its key and of its value, then both."""

import os
import struct
from collections.abc import Generator, Iterable, Iterator, Sequence

from blobnet.base.errors import Error
from blobnet.db.drivers import filesystem
from blobnet.db.drivers.base import Buffer, Put, Record, Writer
from blobnet.db.drivers.files import FileReader
from blobnet.db.drivers.local import LocalDriver
from blobnet.db.format.seal import MAGIC

_SIZES = struct.Struct("<ii")
FRAME = _SIZES.size
_OFFSET = struct.Struct("<Q")
_LARGEST = 2**31 - 1
# Scans read a page at a time past large values, and more and more at a time through small ones.
_SMALLEST_READ, _LARGEST_READ = 1 << 12, 1 << 18
# Past this many buffers, joining them is cheaper than having the kernel walk them.
_MOST_BUFFERS = 64
_WRITE_BACK_EVERY = 1 << 20


def frame(key: bytes, size: int) -> bytes:
    """Give the bytes that come before a record's key."""
    if not key or not 0 < size <= _LARGEST:
        raise Error(
            f"minidb cannot hold record {key!r:.80} of {size} bytes: "
            f"keys and values must have 1 to {_LARGEST} bytes."
        )
    return _SIZES.pack(len(key), size)


class MiniDB(LocalDriver):
    def open_writer(self, path: str, size_hint: int) -> Writer:
        return _Writer(path, size_hint)

    def open_reader(self, path: str) -> FileReader:
        return MiniReader(path)

    def recognizes_file(self, path: str) -> bool:
        with MiniReader(path) as reader:
            return reader.is_plausible()


class _Writer(Writer):
    def __init__(self, path: str, size_hint: int) -> None:
        self._file = open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", 0)  # noqa: SIM115
        self._committed = self._end = self._written_back = self._file.seek(0, os.SEEK_END)
        if size_hint >= _WRITE_BACK_EVERY:
            filesystem.reserve(self._file.fileno(), self._end, size_hint)

    def write(self, records: Sequence[Put]) -> None:
        buffers: list[Buffer] = []
        for key, parts in records:
            size = 0
            for part in parts:
                size += len(part)
            buffers += frame(key, size), key, *parts
        self._write_all([b"".join(buffers)] if len(buffers) > _MOST_BUFFERS else buffers)
        if self._end - self._written_back >= _WRITE_BACK_EVERY:
            # Whole pages only: a page that is on its way to the disk stalls the next write to it.
            start, self._written_back = self._written_back, self._end & -_WRITE_BACK_EVERY
            filesystem.start_writing_back(self._file.fileno(), start, self._written_back - start)

    def _write_all(self, buffers: list[Buffer]) -> None:
        while buffers:
            count = os.writev(self._file.fileno(), buffers)
            self._end += count
            while buffers and count >= len(buffers[0]):
                count -= len(buffers.pop(0))
            if buffers:
                buffers[0] = memoryview(buffers[0])[count:]

    def commit(self) -> None:
        self._committed = self._end
        self.close()

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._file.truncate(self._committed)


class MiniReader(FileReader):
    def is_plausible(self) -> bool:
        start = self.read(0, _SMALLEST_READ)
        if len(start) < FRAME:
            return not start
        key_size, value_size = _SIZES.unpack_from(start)
        fits = min(key_size, value_size) > 0 and key_size + value_size < self.capacity
        return fits or MAGIC in start

    def position(self, record: Record) -> bytes:
        return _OFFSET.pack(record.place - len(record.key) - FRAME) + record.key

    def scan(self, position: bytes | None = None) -> Iterator[Record]:
        offset = 0 if position is None else self.find(position)
        read_size = _SMALLEST_READ
        while offset < self.capacity:
            block = self.read(offset, read_size)
            at = yield from self._scan_block(block, offset)
            skipped = at - len(block) > _SMALLEST_READ
            read_size = _SMALLEST_READ if skipped else min(2 * read_size, _LARGEST_READ)
            offset += at

    def _scan_block(self, block: bytes, offset: int) -> Generator[Record, None, int]:
        """Give the records whose start is well inside the block, and then where the next one is."""
        held, left = len(block), self.capacity - offset
        last = held - 1 if held >= left else max(0, held - _SMALLEST_READ)
        # This loop sets the pace for small tensors. `Record(...)` takes three times as long.
        at, unpack, new = 0, _SIZES.unpack_from, tuple.__new__
        while at <= last:
            try:
                key_size, size = unpack(block, at)
            except struct.error:
                raise self.damaged(f"it is cut short at byte {self.capacity}") from None
            start = at + FRAME
            middle = start + key_size
            key, at = block[start:middle], middle + size
            if key_size <= 0 or size <= 0 or at > left:
                raise self._bad_frame(offset + start - FRAME, key if 0 < key_size < 512 else None)
            if middle > held:
                key = self.read(offset + start, key_size)
            yield new(Record, (key, size, block[middle:at], offset + middle))
        return at

    def _bad_frame(self, offset: int, key: bytes | None) -> Error:
        if offset == 0 and key is None:
            return self.damaged("it does not start as a minidb does, so it may be no db at all")
        return self.damaged(f"the record at byte {offset} is cut short or has a wrong size", key)

    def find(self, position: bytes) -> int:
        offset, key = int.from_bytes(position[: _OFFSET.size], "little"), position[_OFFSET.size :]
        start = self.read(min(offset, self.capacity), FRAME + len(key))
        if start[FRAME:] != key or start[:4] != len(key).to_bytes(4, "little"):
            raise Error(
                f"Cannot resume reading {self.path}: record {key!r:.80} is no longer where it "
                "was, so the db has changed. Put the old db back."
            )
        return offset


class BytesReader(MiniReader):
    """A minidb that is already in memory."""

    def __init__(self, data: bytes, name: str) -> None:
        self.path, self.capacity, self._data = name, len(data), data

    def read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size]

    def read_into(self, record: Record, offset: int, buffer: memoryview) -> None:
        start = record.place + offset
        buffer[:] = memoryview(self._data)[start : start + len(buffer)]

    def close(self) -> None:
        pass


def to_bytes(records: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join(_SIZES.pack(len(key), len(value)) + key + value for key, value in records)
