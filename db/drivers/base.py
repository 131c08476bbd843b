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
    key: bytes
    # The length of the whole value.
    size: int
    # The value's first bytes: as many as the driver has in hand, from none to all.
    head: bytes
    # Whatever the driver needs to find the rest.
    place: Any = None


class _Closing(abc.ABC):
    @abc.abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


class Reader(_Closing):
    """An open db. It keeps its records when the location is replaced, and works after `fork`."""

    # No more bytes than this can be in all the values together. Claims are checked against it.
    capacity: int
    # Whether reads wait on a network, so that more than one for each core should be under way.
    is_remote = False

    @abc.abstractmethod
    def scan(self, position: bytes | None = None) -> Iterator[Record]:
        """Give the records in the db's own order, from the first or from a `position`.

        Several scans may be open at once. Records stay valid until the reader is closed.
        """

    def position(self, record: Record) -> bytes:
        """Say where a record is, in a way that holds for any later reader of the same db."""
        return record.key

    def read_into(self, record: Record, offset: int, buffer: memoryview) -> None:
        """Fill `buffer` from the value, starting at `offset`. Called from several threads.

        Only a driver whose `head` may be less than the whole value needs to replace this.
        """
        raise NotImplementedError

    def value(self, record: Record) -> Buffer:
        """Give a record's whole value."""
        if len(record.head) == record.size:
            return record.head
        value = bytearray(record.size)
        self.read_into(record, 0, memoryview(value))
        return value


class Writer(_Closing):
    """Adds records to a db. Closing it discards a new db that was not committed."""

    @abc.abstractmethod
    def write(self, records: Sequence[Put]) -> None:
        """Add records, from any thread. The buffers are the caller's again on return."""

    @abc.abstractmethod
    def commit(self) -> None:
        """Make the records durable and visible. Only `close` may follow."""


class Driver(abc.ABC):
    """One kind of db. Locations are strings: paths for some drivers, URLs for others."""

    # Whether the db orders records by key, rather than as written. They are then written sorted.
    sorts_keys = False
    # Whether a save is to join each value's buffers on its own threads, ahead of the writer.
    _wants_joined_values = False

    @abc.abstractmethod
    def create(self, location: str, size_hint: int = 0) -> Writer:
        """Start a db of at least `size_hint` bytes. Its commit replaces any old one, atomically."""

    @abc.abstractmethod
    def append(self, location: str) -> Writer:
        """Add to the db at `location`, making it first if there is none. This is not atomic."""

    @abc.abstractmethod
    def open(self, location: str) -> Reader:
        """Open a db without writing to it. Raises `FileNotFoundError` if there is none."""

    @abc.abstractmethod
    def recognizes(self, location: str) -> bool:
        """Tell, cheaply, whether a db of this kind is there, whole or damaged."""

    @abc.abstractmethod
    def list(self, folder: str) -> list[str]:
        """Give the names in a folder; none if it is missing."""

    @abc.abstractmethod
    def delete(self, location: str) -> None:
        """Remove a db, so that it is never seen in part."""

    @abc.abstractmethod
    def rename(self, location: str, unused: str) -> None:
        """Move a db, durably, within its folder."""

    def claim(self, folder: str, name: str) -> contextlib.AbstractContextManager[object]:
        """Make `folder`, and hold `name` in it. Raises `BlockingIOError` if another holds it."""
        return contextlib.nullcontext()


# By `db_type`: ours, and those that have been registered or loaded since.
known_drivers: dict[str, Driver] = {}
