"""A db that replaces another may be read by no more people than the old one could."""

import contextlib
import os
import shutil
import stat


def is_private(path: str) -> bool:
    return os.path.exists(path) and not _modes(path)[0] & stat.S_IROTH


def inherit(new: str, old: str) -> None:
    """Give `new`, and its files, the group and permissions of `old`, if that exists."""
    # Some file systems have no permissions, and some only pretend.
    with contextlib.suppress(OSError):
        (file_mode, folder_mode), group = _modes(old), os.stat(old).st_gid
        if os.path.isdir(new) == os.path.isdir(old):
            # For an access control list, without which the mode could mean something wider.
            with contextlib.suppress(OSError):
                shutil.copystat(old, new)
                os.utime(new)
        for path in [new, *_files_in(new)]:
            mode = folder_mode if os.path.isdir(path) else file_mode
            try:
                if os.stat(path).st_gid != group:
                    os.chown(path, -1, group)
            except PermissionError:
                mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
            os.chmod(path, mode)


def _modes(path: str) -> tuple[int, int]:
    """Give the permissions for a db's files, and those for its folder, whichever it has."""
    own = file_mode = stat.S_IMODE(os.stat(path).st_mode)
    if not os.path.isdir(path):
        return own | stat.S_IRUSR, own | (own & 0o444) >> 2 | stat.S_IRWXU
    for file in _files_in(path):
        with contextlib.suppress(FileNotFoundError):
            file_mode &= os.stat(file).st_mode
    return file_mode & 0o666 | stat.S_IRUSR, own | stat.S_IRWXU


def _files_in(path: str) -> list[str]:
    return [os.path.join(path, name) for name in os.listdir(path)] if os.path.isdir(path) else []
