"""Walks a db's records, checking every seal and the count, and reading no more than headers."""

import json
from collections.abc import Iterator
from typing import Any, TypeAlias

from blobnet.db.drivers.base import Reader, Record
from blobnet.db.errors import CorruptDBError, Error, damage
from blobnet.db.keys import name_in_key
from blobnet.db.records import headers, notes, seal, wire
from blobnet.db.records.seal import checksum

# A record, its blob's name, the header after the name, where the payload starts, and its checksum.
# A foreign record has only the first two, and None for its header.
Entry: TypeAlias = tuple[Record, str, bytes | None, int, int]

_WRONG_CHECKSUM = "a record's header does not match its checksum"


class Scan:
    """One pass over a db. `sealed` is known from the first record on, and `notes` from record 0."""

    def __init__(self, reader: Reader, location: str) -> None:
        self.sealed: bool | None = None
        self.notes: dict[str, Any] | None = None
        self._reader = reader
        self._location = location
        self._save: tuple[int, int] | None = None
        self._numbers: set[int] = set()

    def __iter__(self) -> Iterator[Entry]:
        # This loop sets the pace for small tensors, so the usual record calls no method of ours.
        numbers, usual = self._numbers, None
        unpack, covered_from, name_at = seal.unpack, seal.COVERED_FROM, seal.SIZE + 2
        for record in self._reader.scan():
            key, size, head, _ = record
            fields = unpack(head) if len(head) > name_at else None
            if fields is None or (fields[0], fields[2], fields[4], fields[6]) != usual:
                if (fields := self._unusual(record)) is None:
                    yield record, name_in_key(key), None, 0, 0
                    continue
                usual = fields[0], fields[2], fields[4], fields[6]
            _, expected, _, end, _, number, count, digest = fields
            if end > len(head):
                head = self._at_least(record, end)
            if checksum(key + head[covered_from:end]) != expected or not name_at <= end <= size:
                raise self._damage(_WRONG_CHECKSUM, record)
            if number in numbers or number >= count:
                raise self._damage(f"record {number} is there twice", record)
            numbers.add(number)
            name_end = name_at + head[name_at - 1]
            name = head[name_at:name_end]
            if number and head[name_at - 1] < 0x80 and name.isascii():
                yield record, name.decode(), head[name_end:end], end, digest
            else:
                yield record, *self._split(record, head, end, number), end, digest

    def _unusual(self, record: Record) -> tuple[Any, ...] | None:
        """Give the seal of the first record, or of one unlike it; None if it is foreign."""
        head = self._at_least(record, seal.SIZE)
        if not self._is_sealed(record, head):
            return None
        _, expected, version, end, save, _, count, _ = fields = seal.unpack(head)
        if checksum(record.key + self._at_least(record, end)[seal.COVERED_FROM : end]) != expected:
            raise self._damage(_WRONG_CHECKSUM, record)
        if self._save not in (None, (save, count)):
            raise self._damage("its records come from different saves", record)
        if version != seal.FORMAT_VERSION:
            raise Error(
                f"Cannot load {self._location}: it has format version {version}, and this blobnet "
                f"reads version {seal.FORMAT_VERSION}. Update blobnet."
            )
        self._save = save, count
        return fields

    def check_count(self) -> None:
        """Call after the last record."""
        if self._save is not None and len(self._numbers) != self._save[1]:
            cause = f"it holds {len(self._numbers)} of its {self._save[1]} records"
            raise damage(self._location, cause)

    def _at_least(self, record: Record, size: int) -> bytes:
        if len(record.head) >= min(size, record.size):
            return record.head
        head = bytearray(min(size, record.size))
        self._reader.read_into(record, 0, memoryview(head))
        return bytes(head)

    def _is_sealed(self, record: Record, head: bytes) -> bool:
        marked = seal.is_marked(head)
        if self.sealed is not None and marked != self.sealed:
            raise self._damage("some of the db's records are sealed and some are not", record)
        if marked and not (head.startswith(seal.START) and len(head) >= seal.SIZE):
            raise self._damage("a record's seal is broken", record)
        self.sealed = marked
        return marked

    def _split(self, record: Record, head: bytes, end: int, number: int) -> tuple[str, bytes]:
        """Take the name, and any notes, off the header. What is left is alike in many records."""
        try:
            size, at = head[seal.SIZE + 1], seal.SIZE + 2
            if size > 0x7F:
                size, at = wire.read_varint(head, at - 1)
            name, at = head[at : at + size].decode("utf-8", "surrogatepass"), at + size
            if number == 0:
                at = self._take_notes(head[:end], at)
        except (IndexError, RecursionError, ValueError, wire.MalformedError) as error:
            raise self._damage(f"a record's name or notes are invalid ({error})", record) from None
        return name, head[at:end]

    def _take_notes(self, head: bytes, at: int) -> int:
        self.notes = {}
        field, size_at = wire.read_varint(head, at)
        if field != headers.NOTES:
            return at
        size, at = wire.read_varint(head, size_at)
        self.notes = json.loads(head[at : at + size].decode("utf-8", "surrogatepass"))
        notes.check(self.notes)
        return at + size

    def _damage(self, cause: str, record: Record) -> CorruptDBError:
        return damage(self._location, cause, name_in_key(record.key))
