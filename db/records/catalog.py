"""A db as an inventory. Its headers index it, so that any chunk can be read without a scan."""

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from blobnet.base.dtypes import Tensor
from blobnet.base.errors import CorruptDBError, MissingDBError
from blobnet.base.regions import Region
from blobnet.db import drivers
from blobnet.db.drivers import foreign_files
from blobnet.db.drivers.base import Buffer, Reader, Record
from blobnet.db.format import seal
from blobnet.db.format.wire import MalformedError
from blobnet.db.records import headers, payloads
from blobnet.db.records.db_reader import Load, no_records, parse_sealed, read_notes
from blobnet.db.records.headers import Chunk, Content
from blobnet.db.records.inventory import Fault, Inventory, Item, Loaded, Task, Wanted
from blobnet.db.records.scanner import Scan, ScannedRecord

# How much of each value stays in memory: a header, and more where reading again means a seek.
_KEPT, _KEPT_WITHOUT_RANGES = 1 << 8, 1 << 12
_SKIMMED = 1 << 12
_WORTH_AN_INDEX = 1 << 25


class Db(Inventory):
    """Nothing is read until it is asked for. `items` raises on any damage that headers show."""

    is_foreign = False

    def __init__(self, reader: Reader, location: str, db_type: str) -> None:
        super().__init__(location, db_type)
        self._reader, self.is_remote = reader, reader.is_remote
        is_small = reader.capacity <= _WORTH_AN_INDEX and not reader.is_remote
        self.prefers_one_pass = is_small or not _reads_ranges(reader)

    @functools.cached_property
    def notes(self) -> dict[str, Any]:  # type: ignore[override]
        try:
            return _about_the_state(read_notes(self._reader, self.location) or {})
        except CorruptDBError:
            foreign_files.refuse_contents(self.location, self._reader)
            raise

    @functools.cached_property
    def items(self) -> dict[str, Item]:  # type: ignore[override]
        scan = Scan(self._reader, self.location)
        with drivers.explaining("read", self.location):
            entries = iter(scan)
            try:
                first = list(itertools.islice(entries, 1))
            finally:
                # Now, since a dataset may have millions of records, each of which would be a fault.
                if not scan.sealed:
                    foreign_files.refuse_contents(self.location, self._reader)
            found = index(self._reader, self.location, itertools.chain(first, entries))
        scan.check_count()
        if scan.sealed is None:
            raise no_records(self.location)
        found.raise_any_fault()
        take_notes(found, scan.notes or {})
        self.has_checksums, self.notes = scan.sealed, found.notes
        return found.items

    def load(self, wanted: Wanted = None, enough: int | None = None) -> Loaded:
        return Load(self._reader, self.location, wanted, enough=enough)

    def is_replaced(self) -> bool:
        return self.is_remote and is_replaced(self._reader, self.location)


def is_replaced(reader: Reader, location: str) -> bool:
    try:
        with contextlib.suppress(CorruptDBError), drivers.open_reader(location) as present:
            # A seal holds the id of its save.
            old, new = (next(each.scan(), None) for each in (reader, present))
            return bool(old and new and old.head[: seal.SIZE] != new.head[: seal.SIZE])
    except MissingDBError:
        return True
    return False


def index(reader: Reader, location: str, entries: Iterable[ScannedRecord]) -> Inventory:
    """Group checked records by blob. A blob whose headers make no sense becomes a fault."""
    grouped: dict[str, list[ScannedRecord]] = collections.defaultdict(list)
    for record, name, header, at, digest in entries:
        grouped[name].append((lightened(reader, record), name, header, at, digest))
    inventory = Inventory(location, "", {})
    for name, own in grouped.items():
        try:
            inventory.items[name] = _Blob(reader, location, own).item()
        except MalformedError as error:
            inventory.faults.append(Fault(name, str(error)))
    return inventory


def take_notes(inventory: Inventory, notes: dict[str, Any]) -> None:
    items = {} if notes.get("placeholder") else inventory.items
    inventory.items = {n: items[n] for n in notes.get("order", ()) if n in items} | items
    inventory.notes = _about_the_state(notes)


def _about_the_state(notes: dict[str, Any]) -> dict[str, Any]:
    return {key: notes[key] for key in notes if key not in ("order", "placeholder")}


def lightened(reader: Reader, record: Record) -> Record:
    """Let go of a record's payload, which `refetched` brings back if the reader needs it."""
    kept = _KEPT if _reads_ranges(reader) else _KEPT_WITHOUT_RANGES
    return Record(record.key, record.size, record.head[:kept], record.place)


def refetched(reader: Reader, record: Record) -> Record:
    is_enough = len(record.head) == record.size or _reads_ranges(reader)
    return record if is_enough else next(reader.scan(reader.position(record)))


def _reads_ranges(reader: Reader) -> bool:
    return type(reader).read_into is not Reader.read_into


class _Blob:
    __slots__ = ("_entries", "_first", "_is_sealed", "_location", "_name", "_reader")

    def __init__(self, reader: Reader, location: str, entries: list[ScannedRecord]) -> None:
        self._reader, self._location, self._entries = reader, location, entries
        self._name, self._is_sealed = entries[0][1], entries[0][2] is not None

    def item(self) -> Item:
        record, _, header, at, _ = self._entries[0]
        found, size = (
            (parse_sealed(header, record.size - at), record.size - at)
            if header is not None
            else self._skim()
        )
        if isinstance(found, str):
            if len(self._entries) > 1:
                raise MalformedError("it is there twice")
            return Item(found, None, size, self._content)
        self._first, stored = found, sum(entry[0].size for entry in self._entries)
        # Checked before any read, since whoever reads a blob plans by its shape.
        if found.encoding.sizes(math.prod(found.shape), found.dtype)[0] > stored:
            raise MalformedError("some of its elements are missing")
        if self._is_sealed and (
            len(self._entries) > 1 or found.end - found.begin < math.prod(found.shape)
        ):
            payloads.check_coverage(self._parse(entry)[0] for entry in self._entries)
        if 0 in found.shape:
            payloads.stand_in(found)
        return Item.in_parts(found.dtype, found.shape, self._reads, self._reader.is_remote)

    def _skim(self) -> tuple[Chunk | str, int]:
        record = refetched(self._reader, self._entries[0][0])
        if len(record.head) < record.size > _SKIMMED:
            self._reader.read_into(record, 0, start := memoryview(bytearray(_SKIMMED)))
            if chunk := headers.skim(start):
                return chunk, 0
        found, payload = headers.parse_blob(memoryview(self._reader.value(record)))
        return found, len(payload)

    def _parse(self, entry: ScannedRecord) -> tuple[Chunk, Buffer | None]:
        """Caffe2 says which elements a record holds only after them, so all of it is read."""
        record, _, header, at, _ = entry
        found, payload = (
            headers.parse_blob(memoryview(self._reader.value(refetched(self._reader, record))))
            if header is None
            else (parse_sealed(header, record.size - at), None)
        )
        if isinstance(found, str) or found[:2] != self._first[:2]:
            raise MalformedError("its chunks disagree on its type or shape")
        return found, payload

    def _reads(self, region: Region, out: Tensor | None) -> Iterator[Task]:
        chunks = []
        with payloads.blaming(self._location, self._name):
            for entry in self._entries:
                chunk, payload = self._parse(entry)
                chunks.append(chunk)
                read = functools.partial(self._fill, entry, chunk, payload)
                if (task := payloads.placing(chunk, region, out, read)) is None:
                    continue
                if entry[0].size <= payloads.SMALL:
                    task()
                else:
                    yield task
            if not self._is_sealed:
                payloads.check_coverage(chunks)

    def _fill(
        self, entry: ScannedRecord, chunk: Chunk, payload: Buffer | None, out: Tensor | None
    ) -> None:
        with payloads.blaming(self._location, self._name):
            record = entry[0] if payload is not None else refetched(self._reader, entry[0])
            payloads.fill(self._reader, (record, *entry[1:]), chunk, payload, out)

    def _content(self) -> Content:
        """Not decoded: a reader would open its db, and an unknown type would fail."""
        record, *_, at, digest = self._entries[0]
        with payloads.blaming(self._location, self._name):
            value = memoryview(self._reader.value(refetched(self._reader, record)))
            if self._is_sealed and seal.checksum(value[at:]) != digest:
                raise MalformedError("its data does not match its checksum")
            return headers.parse_content(value)
