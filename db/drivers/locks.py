"""Locks that the kernel drops when their process dies, however it dies."""

import errno
import fcntl
import os
import struct
import sys
import weakref
import zlib
from typing import Self

from blobnet.db.drivers.filesystem import UNSUPPORTED

# Linux's `struct flock`, with the padding at its end.
_FLOCK = struct.Struct("hhqqi0q")
_NOT_OFFERED = (*UNSUPPORTED, errno.ENOLCK, errno.EBADF)


class Lock:
    """An open file or folder on which locks can be taken. Closing it releases them."""

    def __init__(self, path: str, flags: int) -> None:
        self.descriptor = os.open(path, flags, 0o666)
        self.close = weakref.finalize(self, os.close, self.descriptor)
        # A save may still be finishing when exit handlers run.
        self.close.atexit = False
        _open_locks.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def take(self, *, wait: bool) -> bool:
        """Give False where the file system has no locks. Raise `BlockingIOError` if it is held."""
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:
            if error.errno not in _NOT_OFFERED:
                raise
            return False
        return True


def claim(folder: str, name: str) -> Lock:
    """Hold `name` in a folder without making a file, or raise `BlockingIOError`.

    Where a folder's bytes cannot be locked, this holds all of its names.
    """
    lock = Lock(folder, os.O_RDONLY)
    try:
        if not _has_byte_locks(lock.descriptor):
            lock.take(wait=False)
        elif lock.take(wait=True):
            _claim_byte(lock.descriptor, zlib.crc32(os.fsencode(name)))
            fcntl.flock(lock.descriptor, fcntl.LOCK_UN)
    except BaseException:
        lock.close()
        raise
    return lock


def _has_byte_locks(folder: int) -> bool:
    # macOS has these calls too, but with another struct, and only Linux keeps them apart from
    # `flock`, which `claim` holds around them.
    if sys.platform != "linux" or not hasattr(fcntl, "F_OFD_SETLK"):
        return False
    try:
        fcntl.fcntl(folder, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_UNLCK, 0, 0, 1, 0))
    except OSError as error:
        if error.errno not in _NOT_OFFERED:
            raise
        return False
    return True


def _claim_byte(folder: int, byte: int) -> None:
    # A folder cannot be opened for writing, so its bytes take only shared locks. Asking first
    # whether an exclusive one would be granted makes a shared one as good.
    exclusive, shared = (
        _FLOCK.pack(kind, 0, byte, 1, 0) for kind in (fcntl.F_WRLCK, fcntl.F_RDLCK)
    )
    if _FLOCK.unpack(fcntl.fcntl(folder, fcntl.F_OFD_GETLK, exclusive))[0] != fcntl.F_UNLCK:
        raise BlockingIOError
    fcntl.fcntl(folder, fcntl.F_OFD_SETLK, shared)


def _close_inherited() -> None:
    # Or a data loader's worker would hold its parent's locks after the parent is killed.
    for lock in list(_open_locks):
        lock.close()


_open_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
os.register_at_fork(after_in_child=_close_inherited)
