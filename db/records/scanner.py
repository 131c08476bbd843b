"""Walks a db's records, checking every seal and the count, and reading no more than headers."""

import dataclasses
import itertools
import json
import operator
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from blobnet.base.errors import CorruptDBError, Error, damage
from blobnet.db.drivers.base import Reader, Record
from blobnet.db.format import seal, wire
from blobnet.db.format.keys import name_in_key
from blobnet.db.format.seal import checksum
from blobnet.db.records import headers, notes

# A record, its blob's name, the header after the name, where the payload starts, and its checksum.
# A foreign record has only the first two, and None for its header.
ScannedRecord: TypeAlias = tuple[Record, str, bytes | None, int, int]

_BATCH_BYTES = 1 << 18
_WORTH_A_BATCH = 4
# After the seal come the name's tag, and its length, which is usually one byte.
_NAME_AT = seal.SIZE + 2
_NAME_ENDS = tuple(range(_NAME_AT, _NAME_AT + 0x80))


@dataclasses.dataclass
class Batch:
    """The entries of sealed records, by column."""

    records: list[Record]
    names: list[str]
    headers: list[bytes]
    starts: Sequence[int]
    digests: Sequence[int]

    def __iter__(self) -> Iterator[ScannedRecord]:
        return zip(self.records, self.names, self.headers, self.starts, self.digests, strict=True)

    def __getitem__(self, stretch: slice) -> "Batch":
        return Batch(*(column[stretch] for column in vars(self).values()))


class Scan:
    """One pass over a db. `sealed` is known from the first record on, and `notes` from record 0."""

    def __init__(self, reader: Reader, location: str) -> None:
        self.sealed: bool | None = None
        self.notes: dict[str, Any] | None = None
        self._reader = reader
        self._location = location
        self._save: tuple[int, int] | None = None
        self._numbers: set[int] = set()

    def __iter__(self) -> Iterator[ScannedRecord]:
        return itertools.chain.from_iterable(self.batches())

    def batches(self) -> Iterator[Iterable[ScannedRecord]]:
        """Give the entries a few at a time. Each batch must be used up before the next."""
        for records in self._read_ahead():
            yield self._in_bulk(records) or map(self._entry, records)

    def _read_ahead(self) -> Iterator[list[Record]]:
        """Give records one by one up to the notes, and all of a foreign db: callers stop there."""
        records: list[Record] = []
        budget = 0
        for record in self._reader.scan():
            records.append(record)
            budget -= record.size
            if budget <= 0:
                yield records
                records, budget = [], 0 if self.notes is None else _BATCH_BYTES
        yield records

    def _in_bulk(self, records: list[Record]) -> Batch | None:
        """Do as `_entry` does, in half the time; or nothing, unless all records are as usual."""
        if len(records) < _WORTH_A_BATCH or self._save is None:
            return None
        keys, _, heads, _ = zip(*records, strict=True)
        try:
            marks, sums, versions, ends, saves, numbers, counts, digests = zip(
                *map(seal.unpack, heads), strict=True
            )
            cuts = [_NAME_ENDS[head[_NAME_AT - 1]] for head in heads]
            names = [head[_NAME_AT:cut].decode() for head, cut in zip(heads, cuts, strict=True)]
        except (IndexError, UnicodeDecodeError, struct.error):
            return None
        start, unseen = seal.COVERED_FROM, set(numbers) - self._numbers
        covered = [key + head[start:end] for key, head, end in zip(keys, heads, ends, strict=True)]
        usual = seal.START, min(max(versions[0], 1), seal.NEWEST_VERSION), *self._save
        if not (
            tuple(map(checksum, covered)) == sums
            and set(map(tuple.count, (marks, versions, saves, counts), usual)) == {len(unseen)}
            and len(unseen) == len(records)
            and max(numbers) < counts[0]
            and all(map(operator.le, cuts, ends))
            and all(map(operator.le, ends, map(len, heads)))
        ):
            return None
        self._numbers |= unseen
        rests = [head[cut:end] for head, cut, end in zip(heads, cuts, ends, strict=True)]
        return Batch(records, names, rests, ends, digests)

    def _entry(self, record: Record) -> ScannedRecord:
        head = self._at_least(record, seal.SIZE)
        if not self._is_sealed(record, head):
            return record, name_in_key(record.key), None, 0, 0
        _, expected, version, end, save, number, count, digest = seal.unpack(head)
        head = self._at_least(record, end)
        is_whole = checksum(record.key + head[seal.COVERED_FROM : end]) == expected
        if not (is_whole and _NAME_AT <= end <= record.size):
            raise self._damage("a record's header does not match its checksum", record)
        if self._save not in (None, (save, count)):
            raise self._damage("its records come from different saves", record)
        if not seal.FORMAT_VERSION <= version <= seal.NEWEST_VERSION:
            raise Error(
                f"Cannot load {self._location}: it has format version {version}, and this blobnet "
                f"reads up to version {seal.NEWEST_VERSION}. Update blobnet."
            )
        if number in self._numbers or number >= count:
            raise self._damage(f"record {number} is there twice", record)
        self._save = save, count
        self._numbers.add(number)
        return record, *self._split(record, head, end, number), end, digest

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
            size, at = head[_NAME_AT - 1], _NAME_AT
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
