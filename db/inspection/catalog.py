"""Indexes a db by its headers, so that each blob can then be read without another scan."""

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from blobnet.db import drivers
from blobnet.db.drivers import strangers
from blobnet.db.drivers.base import Reader, Record
from blobnet.db.errors import damage
from blobnet.db.format import seal
from blobnet.db.format.wire import MalformedError
from blobnet.db.inspection.inventory import Fault, Inventory, Item
from blobnet.db.records import headers
from blobnet.db.records.headers import Chunk, Content
from blobnet.db.records.reading import Load, no_records
from blobnet.db.records.scanning import Entry, Scan

# How much of each value stays in memory: a header, and more where reading again means a seek.
_KEPT, _KEPT_WITHOUT_RANGES = 1 << 8, 1 << 12
_SKIMMED = 1 << 12


def catalog(reader: Reader, location: str, db_type: str) -> Inventory:
    """Raises on any damage that headers show."""
    scan = Scan(reader, location)
    with drivers.explaining("read", location):
        entries = iter(scan)
        try:
            first = list(itertools.islice(entries, 1))
        finally:
            # Now, since a dataset may have millions of records, each of which would be a fault.
            if not scan.sealed:
                strangers.refuse_contents(location, reader)
        inventory = index(reader, location, db_type, itertools.chain(first, entries))
    scan.check_count()
    if scan.sealed is None:
        raise no_records(location)
    inventory.raise_any_fault()
    inventory.has_checksums = scan.sealed
    take_notes(inventory, scan.notes or {})
    return inventory


def index(reader: Reader, location: str, db_type: str, entries: Iterable[Entry]) -> Inventory:
    """Group checked records by blob. A blob whose headers make no sense becomes a fault."""
    grouped: dict[str, list[Record]] = collections.defaultdict(list)
    firsts: dict[str, tuple[Chunk | str, int]] = {}
    parse = functools.cache(_parse_sealed)
    inventory = Inventory(location, db_type, {})
    for record, name, header, at, _ in entries:
        try:
            if name not in grouped and header is None:
                firsts[name] = _parse_foreign(reader, record)
            elif name not in grouped:
                firsts[name] = parse(header, record.size - at)
        except MalformedError as error:
            inventory.faults.append(Fault(name, str(error)))
        grouped[name].append(lightened(reader, record))
    for name, (found, size) in firsts.items():
        records = Chosen(reader, grouped[name])
        if isinstance(found, str):
            read = functools.partial(_read_content, records, location, name)
            inventory.items[name] = Item(found, None, size, read)
        # Checked here as well as by a load, since whoever copies a blob plans by its shape.
        elif found.encoding.sizes(math.prod(found.shape), found.dtype)[0] > records.capacity:
            inventory.faults.append(Fault(name, "some of its elements are missing"))
        else:
            read = functools.partial(_read_tensor, records, location, name, found)
            item = Item.tensor(found.dtype, found.shape, read)
            inventory.items[name] = item._replace(check=functools.partial(read, keep=False))
    return inventory


def take_notes(inventory: Inventory, notes: dict[str, Any]) -> None:
    items = {} if notes.get("placeholder") else inventory.items
    inventory.items = {n: items[n] for n in notes.get("order", ()) if n in items} | items
    inventory.notes = {key: notes[key] for key in notes if key not in ("order", "placeholder")}


def lightened(reader: Reader, record: Record) -> Record:
    """Let go of a record's payload, which `Chosen` fetches again."""
    kept = _KEPT if _reads_ranges(reader) else _KEPT_WITHOUT_RANGES
    return Record(record.key, record.size, record.head[:kept], record.place)


def _reads_ranges(reader: Reader) -> bool:
    return type(reader).read_into is not Reader.read_into


class Chosen(Reader):
    """Some of another reader's records, as if they were all of a db."""

    def __init__(self, reader: Reader, records: Sequence[Record]) -> None:
        self._reader, self._records = reader, records
        self.capacity = sum(record.size for record in records)
        self.is_remote = reader.is_remote

    def scan(self, position: bytes | None = None) -> Iterator[Record]:
        for record in self._records:
            is_enough = len(record.head) == record.size or _reads_ranges(self._reader)
            yield record if is_enough else next(self._reader.scan(self._reader.position(record)))

    def read_into(self, record: Record, offset: int, buffer: memoryview) -> None:
        self._reader.read_into(record, offset, buffer)

    def close(self) -> None:
        pass


def _parse_sealed(header: bytes, payload_size: int) -> tuple[Chunk | str, int]:
    return headers.parse_blob(memoryview(header), payload_size)[0], payload_size


def _parse_foreign(reader: Reader, record: Record) -> tuple[Chunk | str, int]:
    if len(record.head) < record.size > _SKIMMED:
        reader.read_into(record, 0, start := memoryview(bytearray(_SKIMMED)))
        if chunk := headers.skim(start):
            return chunk, 0
    found, payload = headers.parse_blob(memoryview(reader.value(record)))
    return found, len(payload)


def _read_tensor(
    records: Chosen, location: str, name: str, listed: Chunk, keep: bool = True
) -> Any:
    array = Load(records, location, keep=keep, is_excerpt=True).blobs[name]
    if (array.dtype, array.shape) != (listed.dtype, listed.shape):
        raise damage(location, "its record gives two types or shapes", name)
    return array


def _read_content(records: Chosen, location: str, name: str) -> Content:
    """Not decoded, as a load would: a reader would open its db, and an unknown type would fail."""
    with drivers.explaining("read", location):
        (record, _, header, at, digest), *more = Scan(records, location)
        value = memoryview(records.value(record))
    if more:
        raise damage(location, "it is there twice", name)
    if header is not None and seal.checksum(value[at:]) != digest:
        raise damage(location, "its data does not match its checksum", name)
    return headers.parse_content(value)
