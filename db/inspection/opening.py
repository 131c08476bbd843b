"""Opens any db, or a folder of shards, as an inventory."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from blobnet.db import drivers, dtypes, locations
from blobnet.db.boxes import Box
from blobnet.db.drivers import staging, strangers
from blobnet.db.drivers.base import Reader, Record
from blobnet.db.errors import CorruptDBError, MissingDBError, damage
from blobnet.db.inspection.catalog import catalog
from blobnet.db.inspection.inventory import Fault, Inventory, Item
from blobnet.db.inspection.survey import survey
from blobnet.db.shards.reading import Sharded
from blobnet.db.shards.table import Entry, Piece

# A checkpoint may have more parts than a process may have open files.
_OPEN_PARTS = 64


def open_db(location: str, held: contextlib.ExitStack, *, tolerant: bool = False) -> Inventory:
    """Items can be read until `held` closes. If `tolerant`, damage is listed and not raised."""
    with drivers.explaining("open", location):
        db_type = drivers.recognize(location) or "minidb"
    try:
        reader = held.enter_context(drivers.open_reader(location, db_type))
        if db_type == drivers.SHARDS:
            return _Shards(reader, location, held, tolerant).inventory
        return catalog(reader, location, db_type)
    except CorruptDBError as error:
        if not tolerant or db_type == drivers.SHARDS:
            raise
        return survey(location, db_type, error, held)


class _Shards:
    """The manifest describes the blobs. A part is indexed when one of its pieces is first read."""

    def __init__(
        self, manifest: Reader, location: str, held: contextlib.ExitStack, tolerant: bool
    ) -> None:
        sharded = Sharded(manifest, locations.absolute(location))
        self._location, self._held, self._tolerant = location, held, tolerant
        self._parts: dict[str, Inventory] = {}
        self._lock = threading.Lock()
        self._reader = functools.lru_cache(_OPEN_PARTS)(_open_part)
        held.callback(self._reader.cache_clear)
        items = {name: self._item(name, entry) for name, entry in sharded.table.entries.items()}
        self.inventory = Inventory(location, drivers.SHARDS, items, sharded.notes, True)

    def _item(self, name: str, entry: Entry) -> Item:
        read = functools.partial(self._read, name, entry)
        if entry.shape is None:
            return Item(entry.type, None, None, read)
        item = Item.tensor(entry.dtype or dtypes.STRING, entry.shape, read)
        return item._replace(check=functools.partial(self._check, name, entry))

    def _check(self, name: str, entry: Entry) -> None:
        for piece in entry.pieces:
            item = self._piece(name, piece)
            (item.check or item.read)()

    def _read(self, name: str, entry: Entry) -> Any:
        if len(entry.pieces) == 1:
            return self._piece(name, entry.pieces[0]).read()
        assert entry.shape is not None
        array = np.empty(entry.shape, entry.dtype)
        for piece in entry.pieces:
            array[piece.box.within(Box.whole(entry.shape))] = self._piece(name, piece).read()
        return array

    def _piece(self, name: str, piece: Piece) -> Item:
        with self._lock:
            if piece.part not in self._parts:
                self._parts[piece.part] = self._index(piece.part)
        item, whole = self._parts[piece.part].items.get(name), self.inventory.items[name]
        if item is None or (item.type, item.shape or ()) != (whole.type, piece.box.shape):
            raise damage(self._location, f"{piece.part} does not hold what the manifest says", name)
        return item

    def _index(self, part: str) -> Inventory:
        location = f"{staging.current(self._location).removesuffix('/')}/{part}"
        try:
            found = catalog(_Reopened(lambda: self._reader(location)), location, "minidb")
        except MissingDBError:
            raise damage(self._location, f"its {part} is missing") from None
        except CorruptDBError as error:
            with contextlib.suppress(CorruptDBError):
                strangers.refuse_contents(location, self._reader(location))
            if not self._tolerant:
                raise
            found = survey(location, "minidb", error, self._held)
            self.inventory.faults.append(Fault(None, f"its {part} is damaged"))
        if found.notes.get("part") != part:
            raise damage(self._location, f"its {part} cannot be told to be the one that was saved")
        return found


def _open_part(location: str) -> Reader:
    with drivers.explaining("open", location):
        return drivers.at(location, "minidb").open(location)


class _Reopened(Reader):
    """Holds no file itself, and asks for a reader each time."""

    def __init__(self, reader: Callable[[], Reader]) -> None:
        self._reader = reader
        self.capacity, self.is_remote = reader().capacity, reader().is_remote

    def scan(self, position: bytes | None = None) -> Iterator[Record]:
        return self._reader().scan(position)

    def read_into(self, record: Record, offset: int, buffer: memoryview) -> None:
        self._reader().read_into(record, offset, buffer)

    def close(self) -> None:
        pass
