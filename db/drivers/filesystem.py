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


class FileSystem:
    def sync(self, path: str) -> None:
        """Make a file's bytes, or a folder's entries, survive a power cut."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync stops at the drive's cache.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            else:
                os.fsync(descriptor)
        except OSError as error:
            # Some network file systems cannot sync a folder, and need not.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP) or not os.path.isdir(path):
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
        if code in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
            return False
        raise OSError(code, os.strerror(code), second)

    def remove(self, folder: str) -> None:
        """Remove a folder of leftovers, as far as possible. A later save will try again."""
        shutil.rmtree(folder, ignore_errors=True)


current = FileSystem()


def sync_tree(path: str) -> None:
    if os.path.isdir(path):
        for name in os.listdir(path):
            sync_tree(os.path.join(path, name))
    current.sync(path)


def make_folders(folder: str) -> None:
    """Make a folder and its parents, durably."""
    folder = os.path.abspath(folder)
    if not os.path.isdir(folder):
        make_folders(os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        current.sync(os.path.dirname(folder))


def start_writing_back(descriptor: int, offset: int, size: int) -> None:
    """Send bytes to the disk now, so that the final sync finds little left to wait for."""
    if hasattr(_libc, "sync_file_range"):
        span = ctypes.c_int64(offset), ctypes.c_int64(size)
        _libc.sync_file_range(descriptor, *span, _SYNC_FILE_RANGE_WRITE)
