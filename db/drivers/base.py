"""What a driver offers. A driver moves bytes, and knows nothing of tensors.

Methods may raise `OSError`; their callers put it into words. Damage raises `CorruptDBError`.
"""

import abc
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

Buffer: TypeAlias = bytes | bytearray | memoryview

# A key, and the buffers that make up its value when joined. Buffers are flat and of single bytes.
Put: TypeAlias = tuple[bytes, Sequence[Buffer]]


class Record(NamedTuple):
    """One record of a database, as `Reader.scan` yields it.

    Attributes:
        key: The record's key.
        size: The length of the whole value, in bytes.
        head: The value's first bytes: as many as the driver has at hand, from none to all.
        place: Whatever the driver needs to find the rest, such as an offset.
    """

    key: bytes
    # The length of the whole value.
    size: int
    # The value's first bytes: as many as the driver has in hand, from none to all.
    head: bytes
    # Whatever the driver needs to find the rest.
    place: Any = None


class _Closing(abc.ABC):
    @abc.abstractmethod
    def close(self) -> None:
        """Release the files, connections and other resources that this object holds."""

    def __enter__(self) -> Self:
        """Return this object, which is closed when the `with` block ends."""
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


class Reader(_Closing):
    """The base class for a database that is open for reading.

    A reader must keep its records when the location is replaced, and must work after `fork`.

    Attributes:
        capacity: An upper bound on the bytes in all values together, which the subclass must set.
            The sizes that a checkpoint declares are checked against it.
        is_remote: Whether reads wait on a network, so that more than one per core should be in
            flight.
    """

    # No more bytes than this can be in all the values together. Claims are checked against it.
    capacity: int
    # Whether reads wait on a network, so that more than one for each core should be under way.
    is_remote = False

    @abc.abstractmethod
    def scan(self, position: bytes | None = None) -> Iterator[Record]:
        """Yield the `Record`s in the database's own order.

        Several scans may be open at once. Records stay valid until the reader is closed.

        Args:
            position: Where to start, as the method `position` returned it. By default, at the first
                record.
        """

    def position(self, record: Record) -> bytes:
        """Return a position at which any later reader of this database can `scan` from `record`.

        The default is the record's key.
        """
        return record.key

    def read_into(self, record: Record, offset: int, buffer: memoryview) -> None:
        """Fill `buffer` with bytes of the value of `record`, starting at `offset`.

        It is called from several threads at once. Override it only if a record's `head` may be
        shorter than its value.
        """
        raise NotImplementedError

    def value(self, record: Record) -> Buffer:
        """Return the whole value of `record`."""
        if len(record.head) == record.size:
            return record.head
        value = bytearray(record.size)
        self.read_into(record, 0, memoryview(value))
        return value


class Writer(_Closing):
    """The base class for a database that is open for writing.

    Closing a writer discards a new database that was not committed.
    """

    @abc.abstractmethod
    def write(self, records: Sequence[Put]) -> None:
        """Add records. This may be called from any thread.

        Args:
            records: Pairs of a key and a sequence of byte buffers, which make up the value when
                joined. The caller may reuse the buffers once this returns.
        """

    @abc.abstractmethod
    def commit(self) -> None:
        """Make the records durable and visible. Only `close` may follow."""


class Driver(abc.ABC):
    """The base class for a storage backend, which creates, opens and manages databases.

    Locations are strings: paths for some drivers, URLs for others. Methods may raise `OSError`,
    which blobnet turns into its own errors. They should raise `CorruptDBError` for damage.

    Attributes:
        sorts_keys: Whether the database orders records by key, rather than as they were written. If
            so, they are written in sorted order.
    """

    # Whether the db orders records by key, rather than as written. They are then written sorted.
    sorts_keys = False
    # Whether a save is to join each value's buffers on its own threads, ahead of the writer.
    _wants_joined_values = False

    @abc.abstractmethod
    def create(self, location: str, size_hint: int = 0) -> Writer:
        """Return a `Writer` for a new database, whose commit atomically replaces any old one.

        Args:
            location: Where the database is to be.
            size_hint: A lower bound on its size, in bytes.
        """

    @abc.abstractmethod
    def append(self, location: str) -> Writer:
        """Return a `Writer` that adds to the database at `location`, which is created if missing.

        Appending is not atomic.
        """

    @abc.abstractmethod
    def open(self, location: str) -> Reader:
        """Return a `Reader` for the database at `location`, without writing to it.

        Raises:
            FileNotFoundError: There is no database there.
        """

    @abc.abstractmethod
    def recognizes(self, location: str) -> bool:
        """Return, cheaply, whether `location` holds a database of this kind, intact or damaged."""

    @abc.abstractmethod
    def list(self, folder: str) -> list[str]:
        """Return the names in `folder`, or an empty list if it does not exist."""

    @abc.abstractmethod
    def delete(self, location: str) -> None:
        """Remove the database at `location`, in such a way that it is never seen half deleted."""

    @abc.abstractmethod
    def rename(self, location: str, unused: str) -> None:
        """Durably move the database at `location` to `unused`, a free location in its folder."""

    def claim(self, folder: str, name: str) -> contextlib.AbstractContextManager[object]:
        """Create `folder`, and lock `name` in it against other writers.

        The default implementation does neither.

        Returns:
            A context manager that releases the lock on exit.

        Raises:
            BlockingIOError: Another writer holds the lock.
        """
        return contextlib.nullcontext()


# By `db_type`: ours, and those that have been registered or loaded since.
known_drivers: dict[str, Driver] = {}
