"""The one seam through which durability passes, so that tests can cut the power at any call."""

import ctypes
import errno
import fcntl
import os
import shutil

_libc = ctypes.CDLL(None, use_errno=True)
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_SYNC_FILE_RANGE_WRITE = 2

# The ways in which a kernel or a file system says that it lacks a call.
UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)


class FileSystem:
    def sync(self, path: str) -> None:
        """Make a file's bytes, or a folder's entries, survive a power cut."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _flush(descriptor)
        except OSError as error:
            # Some network file systems cannot sync a folder, and need not.
            if error.errno not in UNSUPPORTED or not os.path.isdir(path):
                raise
        finally:
            os.close(descriptor)

    def rename(self, source: str, target: str) -> None:
        os.replace(source, target)

    def exchange(self, first: str, second: str) -> bool:
        """Swap two paths in one step. Gives False where that cannot be done."""
        if not hasattr(_libc, "renameat2"):
            return False
        paths = _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second)
        if _libc.renameat2(*paths, _RENAME_EXCHANGE) == 0:
            return True
        code = ctypes.get_errno()
        if code in UNSUPPORTED:
            return False
        raise OSError(code, os.strerror(code), second)

    def remove(self, folder: str) -> None:
        """Remove a folder of leftovers, as far as possible. A later save will try again."""
        shutil.rmtree(folder, ignore_errors=True)


current = FileSystem()


def _flush(descriptor: int) -> None:
    # On macOS, fsync stops at the drive's cache. It is all that SMB and some others offer.
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
        else:
            return
    os.fsync(descriptor)


def sync_tree(path: str) -> None:
    if os.path.isdir(path):
        for name in os.listdir(path):
            sync_tree(os.path.join(path, name))
    current.sync(path)


def make_folders(folder: str) -> None:
    """Make a folder and its parents, durably."""
    folder = os.path.realpath(folder)
    if not os.path.isdir(folder):
        make_folders(os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        current.sync(os.path.dirname(folder))


def reserve(descriptor: int, offset: int, size: int) -> None:
    """Allocate a file's blocks at once, where that can be done. It is only an aid to speed."""
    # Not `posix_fallocate`, which glibc emulates with a write to each block.
    if allocate := getattr(_libc, "fallocate64", None) or getattr(_libc, "fallocate", None):
        allocate(descriptor, 0, ctypes.c_int64(offset), ctypes.c_int64(size))


def start_writing_back(descriptor: int, offset: int, size: int) -> None:
    """Send bytes to the disk now, so that the final sync finds little left to wait for."""
    if hasattr(_libc, "sync_file_range"):
        span = ctypes.c_int64(offset), ctypes.c_int64(size)
        _libc.sync_file_range(descriptor, *span, _SYNC_FILE_RANGE_WRITE)
