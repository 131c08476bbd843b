"""Files read by offset: threads and forked children can share one, and no cut can kill us."""

import os
import weakref

from blobnet.base.errors import CorruptDBError, damage
from blobnet.db.drivers.base import Reader, Record
from blobnet.db.format.keys import name_in_key


class File:
    def __init__(self, path: str) -> None:
        self.path = path
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._close = weakref.finalize(self, os.close, self.descriptor)
        self._close.atexit = False
        self.capacity = os.fstat(self.descriptor).st_size

    def read(self, offset: int, size: int) -> bytes:
        """Give `size` bytes, or fewer at the end of the file."""
        return os.pread(self.descriptor, size, offset)

    def damaged(self, cause: str, key: bytes | None = None) -> CorruptDBError:
        return damage(self.path, cause, None if key is None else name_in_key(key))

    def close(self) -> None:
        self._close()
        # The number may be given to another file, which a stray scan must not read.
        self.descriptor = -1


class FileReader(File, Reader):
    """A db that is one file. A record's `place` is the offset of its value."""

    def read_into(self, record: Record, offset: int, buffer: memoryview) -> None:
        offset += record.place
        while buffer:
            count = os.preadv(self.descriptor, [buffer], offset)
            if count == 0:
                raise self.damaged("it was cut short while it was being read", record.key)
            buffer, offset = buffer[count:], offset + count
