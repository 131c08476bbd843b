"""`C.create_db`: records in and out of a db, as scripts that prepare datasets use it."""

import enum
import os

from blobnet.base import dtypes
from blobnet.base.errors import Error
from blobnet.db import drivers
from blobnet.db.access import cursor
from blobnet.db.drivers.base import Put, Writer

_HELD_AT_MOST = 1 << 22


class Mode(enum.Enum):
    read = 0
    write = 1
    new = 2


def registered_dbs() -> list[str]:
    return [*drivers.names(), *drivers.CAFFE2_SPELLINGS]


class Cursor:
    def __init__(self, location: str, db_type: str) -> None:
        self._cursor = cursor.Cursor(drivers.open_reader(location, db_type), location)
        self._sorts_keys = drivers.at(location, db_type).sorts_keys

    def valid(self) -> bool:
        return self._cursor.record is not None

    def key(self) -> bytes:
        if self._cursor.record is None:
            raise Error(
                f"The cursor is past the end of {self._cursor.location}. Ask `valid` first."
            )
        return self._cursor.record.key

    def value(self) -> bytes:
        self.key()
        return bytes(self._cursor.value())

    def next(self) -> None:
        self._cursor.advance()

    def seek_to_first(self) -> None:
        self._cursor.seek(None)

    def supports_seek(self) -> bool:
        return self._sorts_keys

    def seek(self, key: str | bytes) -> None:
        if not self._sorts_keys:
            raise Error(f"{self._cursor.location} is not sorted by key, so it cannot seek to one.")
        self._cursor.seek(dtypes.as_bytes(key))


class Transaction:
    """Commits when it is deleted, too."""

    def __init__(self, db: "DB") -> None:
        self._db = db

    def put(self, key: str | bytes, value: str | bytes) -> None:
        self._db._put(key, value)

    def commit(self) -> None:
        self._db._commit()

    def __del__(self) -> None:
        self.commit()


class DB:
    def __init__(self, db_type: str, location: str, mode: Mode) -> None:
        self._db_type, self._location, self._mode = db_type, location, mode
        self._driver = drivers.at(location, db_type)
        self._writer: Writer | None = None
        self._held: list[Put] = []
        self._held_bytes = 0
        if mode is Mode.read:
            drivers.open_reader(location, db_type).close()
            return
        start = self._driver.create if mode is Mode.new else self._driver.append
        with drivers.explaining("save to", location), start(location) as writer:
            writer.commit()

    def new_cursor(self) -> Cursor:
        return Cursor(self._location, self._db_type)

    def new_transaction(self) -> Transaction:
        if self._mode is Mode.read:
            raise Error(f"{self._location} is open for reading. Open it with Mode.write.")
        return Transaction(self)

    def close(self) -> None:
        self._commit()

    def _put(self, key: str | bytes, value: str | bytes) -> None:
        self._held.append((dtypes.as_bytes(key), [dtypes.as_bytes(value)]))
        self._held_bytes += len(key) + len(value)
        if self._held_bytes >= _HELD_AT_MOST:
            self._write_held()

    def _write_held(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        with drivers.explaining("save to", self._location):
            self._writer = self._writer or self._driver.append(self._location)
            self._writer.write(held)

    def _commit(self) -> None:
        if self._held:
            self._write_held()
        writer, self._writer = self._writer, None
        if writer is not None:
            with drivers.explaining("save to", self._location), writer:
                writer.commit()


def create_db(db_type: str, source: str | os.PathLike[str], mode: Mode) -> DB:
    return DB(db_type, os.fspath(source), mode)
