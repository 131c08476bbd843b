"""A place in an open db that moves forward, and can be put back."""

from collections.abc import Iterator

from blobnet.db import drivers
from blobnet.db.drivers.base import Buffer, Reader, Record


class Cursor:
    """`record` is the one under the cursor, or None past the end."""

    def __init__(self, reader: Reader, location: str) -> None:
        self.reader = reader
        self.location = location
        self.record: Record | None = None
        self._rest: Iterator[Record] = iter(())
        self.seek(None)

    def seek(self, position: bytes | None) -> None:
        """Go to a `position` that a reader of this db gave, or with None to the first record."""
        with drivers.explaining("read", self.location):
            rest = self.reader.scan(position)
            self.record, self._rest = next(rest, None), rest

    def advance(self) -> None:
        try:
            self.record = next(self._rest, None)
        except BaseException:
            # A scan that has raised is over, and must not pass for the end of the db next time.
            self._rest = self._scan_after(self.position)
            with drivers.explaining("read", self.location):
                raise

    def _scan_after(self, position: bytes | None) -> Iterator[Record]:
        rest = self.reader.scan(position)
        next(rest, None)
        yield from rest

    @property
    def position(self) -> bytes | None:
        return None if self.record is None else self.reader.position(self.record)

    def value(self) -> Buffer:
        assert self.record is not None
        if len(self.record.head) == self.record.size:
            return self.record.head
        with drivers.explaining("read", self.location):
            return self.reader.value(self.record)
