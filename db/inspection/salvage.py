"""Finds sealed records in the raw files of a db whose frames, pages or index are damaged.

A seal's magic marks where a record starts, and its header gives its size and, all but the chunk's
number, its key. So nothing outside a record is needed, and its checksums prove the guess right.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from blobnet.db.drivers import minidb
from blobnet.db.drivers.base import Reader, Record
from blobnet.db.drivers.minidb import MiniReader
from blobnet.db.format import keys, seal, wire
from blobnet.db.records import headers
from blobnet.db.records.headers import Chunk

_SMALLEST_SEARCH, _LARGEST_SEARCH = 1 << 10, 1 << 20
_LARGEST_RECORD = 2**31


class _Found(NamedTuple):
    # Its place is its file, and the offset of its value.
    record: Record
    save: int
    number: int
    is_whole: bool


class Remains(Reader):
    """The records whose headers are whole. Their payloads may not be."""

    def __init__(self, files: Sequence[MiniReader], *, is_minidb: bool) -> None:
        found = [each for file in files for each in _search(file)]
        save = _own_save(found, is_minidb)
        # lmdb leaves old copies of pages about, so a whole copy goes last, to replace the others.
        own = sorted((f for f in found if f.save == save), key=lambda f: (f.number, f.is_whole))
        self.records = list({each.number: each.record for each in own}.values())
        self.capacity = sum(record.size for record in self.records)

    def scan(self, position: bytes | None = None) -> Iterator[Record]:
        return iter(self.records)

    def read_into(self, record: Record, offset: int, buffer: memoryview) -> None:
        file, start = record.place
        if start + record.size > file.capacity:
            raise file.damaged("the file is cut short before its end", record.key)
        file.read_into(record._replace(place=start), offset, buffer)

    def close(self) -> None:
        pass

    def keys_between(self, file: MiniReader) -> Iterator[bytes]:
        """Give the keys that a minidb's frames show where no record was found."""
        spans = sorted((r.place[1] - len(r.key), r.place[1] + r.size) for r in self.records)
        starts = [*(start - minidb.FRAME for start, _ in spans), file.capacity]
        for at, stop in zip([0, *(end for _, end in spans)], starts, strict=True):
            while at < stop and (framed := _frame_at(file, at)):
                yield framed[0]
                at += minidb.FRAME + len(framed[0]) + framed[1]


def _frame_at(file: MiniReader, at: int) -> tuple[bytes, int] | None:
    data = file.read(at, _SMALLEST_SEARCH)
    key_size, size = (int.from_bytes(data[n : n + 4], "little") for n in (0, 4))
    key = data[minidb.FRAME : minidb.FRAME + key_size]
    return (key, size) if 0 < len(key) == key_size else None


def _own_save(found: Sequence[_Found], is_minidb: bool) -> int | None:
    """A damaged blob may hold the bytes of another db, whose records must not pass for ours."""
    inner = set()
    for (key, size, _, (file, at)), save, number, _ in found:
        start = at - len(key) - minidb.FRAME
        if is_minidb and start == 0:
            return save
        may_be_inner = start > 0 and (number == 0 or not is_minidb)
        if may_be_inner and _frame_at(file, start) == (key, size):
            inner.add(save)
    # The last, since the records of a db lie before and after those of any that it holds.
    return next((each.save for each in reversed(found) if each.save not in inner), None)


def _search(file: MiniReader) -> Iterator[_Found]:
    at, size = 0, _SMALLEST_SEARCH
    while at + seal.SIZE <= file.capacity:
        offset = file.read(at, size).find(seal.START)
        if offset < 0:
            at, size = at + size - len(seal.START), min(2 * size, _LARGEST_SEARCH)
            continue
        found = _record_at(file, at + offset)
        if found:
            yield found
        # Bytes may have been lost from a damaged payload, so the next record can start within it.
        at += offset + (found.record.size if found and found.is_whole else 1)
        size = _SMALLEST_SEARCH


def _record_at(file: MiniReader, at: int) -> _Found | None:
    start = file.read(at, seal.SIZE)
    if len(start) < seal.SIZE:
        return None
    _, expected, _, end, save, number, count, digest = seal.unpack(start)
    if end > min(file.capacity - at, _LARGEST_RECORD):
        return None
    head = file.read(at, end)
    try:
        name, size = _name_and_size(head)
        found, _ = headers.parse_blob(memoryview(head), size - end)
    except wire.MalformedError:
        return None
    covered = head[seal.COVERED_FROM :]
    guesses = _keys(name, found, min(count, file.capacity // seal.SIZE + number + 1))
    key = next((key for key in guesses if seal.checksum(key + covered) == expected), None)
    if key is None or size > _LARGEST_RECORD:
        return None
    is_whole = seal.checksum(file.read(at + end, min(size, file.capacity - at) - end)) == digest
    return _Found(Record(key, size, head, (file, at)), save, number, is_whole)


def _name_and_size(head: bytes) -> tuple[bytes, int]:
    """Every field has a length, and the last one runs on to the end of the payload."""
    name, at = b"", seal.SIZE
    while at < len(head):
        field, at = wire.read_varint(head, at)
        size, at = wire.read_varint(head, at)
        if field == headers.NAME:
            name = head[at : at + size]
        at += size
    return name, at


def _keys(name: bytes, found: Chunk | str, most_chunks: int) -> Iterator[bytes]:
    (stem,) = keys.stems([name])
    if isinstance(found, str):
        return iter([stem])
    # The first guess is right unless this chunk is of another size than those before it.
    likely = found.begin // max(1, found.end - found.begin)
    numbers = itertools.chain([likely], range(min(most_chunks, found.begin)))
    return (b"%b%b%d" % (stem, keys.SEPARATOR, number) for number in numbers)
