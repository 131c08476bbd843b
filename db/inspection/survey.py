"""Takes stock of a damaged db: the blobs that can still be found, and all that is wrong."""

import collections
import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

from blobnet.base.errors import CorruptDBError
from blobnet.db import drivers, locations
from blobnet.db.drivers import atomic
from blobnet.db.drivers.base import Reader, Record
from blobnet.db.drivers.minidb import MiniReader
from blobnet.db.format import keys, seal
from blobnet.db.inspection.salvage import Remains
from blobnet.db.records import catalog
from blobnet.db.records.inventory import Fault, Inventory
from blobnet.db.records.scanner import Scan, ScannedRecord
from blobnet.db.shards.shard_reader import Shards
from blobnet.db.state import trees


def open_tolerantly(location: str, held: contextlib.ExitStack) -> Inventory:
    """Open a db or a folder of shards. Damage is listed and not raised, where it can be."""
    db_type = drivers.recognize(location) or "minidb"
    try:
        reader = held.enter_context(drivers.open_reader(location, db_type))
        if db_type == drivers.SHARDS:
            shards = Shards(
                reader, location, lambda part, error: survey(part, "minidb", error, held)
            )
            return held.enter_context(contextlib.closing(shards))
        db = catalog.Db(reader, location, db_type)
        return db.having(db.items, db.notes)
    except CorruptDBError as error:
        if db_type == drivers.SHARDS:
            raise
        return survey(location, db_type, error, held)


def survey(
    location: str, db_type: str, first: CorruptDBError, held: contextlib.ExitStack
) -> Inventory:
    """`first` is what stopped a plain reading. Only reading an item proves that it is whole."""
    with drivers.explaining("read", location):
        readers: list[Reader] = []
        with contextlib.suppress(CorruptDBError, FileNotFoundError):
            readers.append(held.enter_context(drivers.at(location, db_type).open(location)))
        walks = [_Walk(reader, location) for reader in readers]
        suspects = [fault for walk in walks for fault in walk.faults]
        files = [r for r in readers if isinstance(r, MiniReader)] or _files_in(location, held)
        with contextlib.suppress(CorruptDBError):
            remains = Remains(files, is_minidb=db_type == "minidb")
            # First, since its sizes are under a checksum, and a frame's are not.
            walks.insert(0, _Walk(remains, location))
            for key in (
                remains.keys_between(files[0]) if walks[0].count and readers == files else ()
            ):
                suspects.append(Fault(keys.name_in_key(key), "its header is damaged or cut"))
        best = max(walks, key=lambda walk: (walk.count > 0, len(walk.records)))
        inventory = catalog.index(best.reader, location, best.entries())
    inventory.format = db_type
    inventory.has_checksums = best.count > 0 or any(walk.saw_a_seal for walk in walks)
    catalog.take_notes(inventory, best.notes or {})
    lost = best.count - len(best.records)
    named = {fault.blob for fault in inventory.faults} | inventory.items.keys()
    if lost or not best.count:
        inventory.faults += [f for f in suspects if f.blob is not None and f.blob not in named]
        absent = (name for name in _names_in(best.notes or {}, location) if name not in named)
        inventory.faults += [Fault(name, "its records are lost") for name in absent]
    inventory.faults += [Fault(None, cause) for cause in _overall(best, first)]
    return inventory


def _overall(walk: "_Walk", first: CorruptDBError) -> Iterator[str]:
    if walk.count > len(walk.records):
        yield f"{walk.count - len(walk.records)} of its {walk.count} records cannot be found"
    elif walk.count or first.blob is None:
        yield Fault.of(first).cause
    if walk.count and walk.notes is None:
        yield "its first record is lost, and with it any nesting, scalars, ties, step and score"
    if not walk.count and walk.records and not walk.reached_the_end:
        yield "it cannot be read to its end, and without seals the rest cannot be searched"


def _files_in(location: str, held: contextlib.ExitStack) -> list[MiniReader]:
    folder = atomic.current(location)
    if locations.scheme(location) or not os.path.isdir(folder):
        return []
    paths = sorted(entry.path for entry in os.scandir(folder) if entry.is_file())
    return [held.enter_context(MiniReader(path)) for path in paths]


def _names_in(notes: dict[str, Any], location: str) -> Iterable[str]:
    with trees.checking(location):
        names = trees.blob_names(notes["tree"][0]) if "tree" in notes else notes.get("order", ())
        return [name for name in names if name not in notes.get("aliases", ())]


class _Walk:
    """Goes as far as a reader can, and checks each record's header apart from the others.

    Attributes:
        count: How many records were saved; 0 if none with a whole seal was found.
    """

    def __init__(self, reader: Reader, location: str) -> None:
        self.reader, self._location = reader, location
        self.faults: list[Fault] = []
        self.saw_a_seal = self.reached_the_end = False
        # By the save's id and its number of records. Those without a seal go under zeros.
        saves: dict[tuple[int, int], dict[object, Record]] = collections.defaultdict(dict)
        try:
            for record in reader.scan():
                self._admit(record, saves)
            self.reached_the_end = True
        except CorruptDBError as error:
            self.faults.append(Fault.of(error))
        own = [save for save in saves if (save != (0, 0)) == self.saw_a_seal]
        save = max(own, key=lambda save: len(saves[save]), default=(0, 0))
        self.count, self.records = save[1], list(saves.pop(save, {}).values()) if own else []
        for stray in (record for records in saves.values() for record in records.values()):
            self.faults.append(Fault(keys.name_in_key(stray.key), "it is not of this save"))
        self.notes: dict[str, Any] | None = None

    def _admit(self, record: Record, saves: dict[tuple[int, int], dict[object, Record]]) -> None:
        start = record.head
        try:
            if len(start) < min(seal.SIZE, record.size):
                start = bytes(self.reader.value(record)[: seal.SIZE])
            self.saw_a_seal |= seal.is_marked(start)
            ((_, _, header, _, _),) = Scan(_Chosen(self.reader, [record]), self._location)
        except CorruptDBError as error:
            self.faults.append(Fault.of(error))
            return
        light = catalog.lightened(self.reader, record)
        if header is None:
            saves[0, 0][len(saves[0, 0])] = light
        else:
            *_, save, number, count, _ = seal.unpack(start)
            saves[save, count].setdefault(number, light)

    def entries(self) -> Iterator[ScannedRecord]:
        """Give the records of the one save. This finds `notes`, if record 0 is among them."""
        scan = Scan(_Chosen(self.reader, self.records), self._location)
        yield from scan
        self.notes = scan.notes


class _Chosen(Reader):
    """Some of another reader's records, as if they were all of a db."""

    def __init__(self, reader: Reader, records: Iterable[Record]) -> None:
        self._reader, self._records = reader, records

    def scan(self, position: bytes | None = None) -> Iterator[Record]:
        return (catalog.refetched(self._reader, record) for record in self._records)

    def read_into(self, record: Record, offset: int, buffer: memoryview) -> None:
        self._reader.read_into(record, offset, buffer)

    def close(self) -> None:
        pass
