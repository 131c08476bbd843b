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
    """How `create_db` opens a db.

    `read` opens an existing db. `write` appends to a db, creating it if there is none. `new` starts
    an empty db, replacing any existing one.
    """

    read = 0
    write = 1
    new = 2


def registered_dbs() -> list[str]:
    """Return every accepted `db_type`, including Caffe2's spellings such as "LMDB"."""
    return [*drivers.names(), *drivers.CAFFE2_SPELLINGS]


class Cursor:
    """A read position in a db, returned by `DB.new_cursor`. It starts at the first record."""

    def __init__(self, location: str, db_type: str) -> None:
        self._cursor = cursor.Cursor(drivers.open_reader(location, db_type), location)
        self._sorts_keys = drivers.at(location, db_type).sorts_keys

    def valid(self) -> bool:
        """Return True if the cursor is on a record, and False if it is past the last one."""
        return self._cursor.record is not None

    def key(self) -> bytes:
        """Return the current record's key.

        Raises:
            Error: The cursor is past the last record.
        """
        if self._cursor.record is None:
            raise Error(
                f"The cursor is past the end of {self._cursor.location}. Ask `valid` first."
            )
        return self._cursor.record.key

    def value(self) -> bytes:
        """Return a copy of the current record's value.

        Raises:
            Error: The cursor is past the last record.
        """
        self.key()
        return bytes(self._cursor.value())

    def next(self) -> None:
        """Move to the next record. Check `valid` before reading it."""
        self._cursor.advance()

    def seek_to_first(self) -> None:
        """Move back to the first record."""
        self._cursor.seek(None)

    def supports_seek(self) -> bool:
        """Return whether `seek` works, which requires a db sorted by key, such as lmdb."""
        return self._sorts_keys

    def seek(self, key: str | bytes) -> None:
        """Move to the first record whose key is `key` or sorts after it.

        Raises:
            Error: The db is not sorted by key.
        """
        if not self._sorts_keys:
            raise Error(f"{self._cursor.location} is not sorted by key, so it cannot seek to one.")
        self._cursor.seek(dtypes.as_bytes(key))


class Transaction:
    """A batch of writes to a db, returned by `DB.new_transaction`.

    It also commits when it is garbage-collected. There is no rollback, and all transactions of one
    `DB` share their pending records.
    """

    def __init__(self, db: "DB") -> None:
        self._db = db

    def put(self, key: str | bytes, value: str | bytes) -> None:
        """Add a record with this `key` and `value`. It may stay buffered until `commit`."""
        self._db._put(key, value)

    def commit(self) -> None:
        """Write and commit the pending records. The transaction can be used again afterwards.

        Raises:
            Error: The db cannot be written.
        """
        self._db._commit()

    def __del__(self) -> None:
        self.commit()


class DB:
    """An open db of raw key-value records, returned by `core.C.create_db`."""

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
        """Return a `Cursor` on the first record."""
        return Cursor(self._location, self._db_type)

    def new_transaction(self) -> Transaction:
        """Return a `Transaction` for adding records.

        Raises:
            Error: The db was opened with `Mode.read`.
        """
        if self._mode is Mode.read:
            raise Error(f"{self._location} is open for reading. Open it with Mode.write.")
        return Transaction(self)

    def close(self) -> None:
        """Commit any pending records and release the writer."""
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
    """Open or create a db of raw key-value records, such as a dataset.

    Args:
        db_type: The driver, such as "minidb", "lmdb" or "leveldb".
        source: The db's location.
        mode: `Mode.read`, `Mode.write` to append, or `Mode.new` to start an empty db.

    Returns:
        A `DB`, which makes cursors and transactions.

    Raises:
        FileNotFoundError: `mode` is `Mode.read`, and there is no db at `source`.
        Error: `db_type` is unknown or does not match the db, or the db cannot be written.
    """
    return DB(db_type, os.fspath(source), mode)
