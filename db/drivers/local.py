"""The base of drivers whose db is a file or a folder. It gives them their atomic commit."""

import abc
import contextlib
import contextvars
import os
import re
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Self

from blobnet.base.errors import Error
from blobnet.db import locations
from blobnet.db.drivers import atomic, filesystem, locks, permissions
from blobnet.db.drivers.base import Driver, Put, Reader, Writer, known_drivers

# A save may replace a folder, and remove the old one, while it is being opened.
_ATTEMPTS = 100
# What file browsers and NFS leave in any folder.
_LITTER = re.compile(r"\.DS_Store|\._.*|\.directory|\.nfs[0-9a-f]+|Thumbs\.db|desktop\.ini")

_replaces_links = contextvars.ContextVar("replaces links", default=False)


@contextlib.contextmanager
def replacing_links() -> Iterator[None]:
    """In the block, a save at a link takes the place of the link, and not of its target."""
    token = _replaces_links.set(True)
    try:
        yield
    finally:
        _replaces_links.reset(token)


class LocalDriver(Driver):
    """The base class for a driver whose database is a local file or folder.

    It does the syncing and renaming that make a commit atomic and durable. A subclass implements
    `open_writer` and `open_reader`, and either `recognizes_file` or `owns`.
    """

    @abc.abstractmethod
    def open_writer(self, path: str, size_hint: int) -> Writer:
        """Return a `Writer` that adds to the database at `path`, creating it if it is missing.

        `size_hint` is a lower bound on the size in bytes. The writer's `commit` only has to hand
        the bytes to the operating system, since this class syncs them.
        """

    @abc.abstractmethod
    def open_reader(self, path: str) -> Reader:
        """Return a `Reader` for the database at `path`, or raise `FileNotFoundError`."""

    def recognizes_file(self, path: str) -> bool:
        """Return whether the file `path` is in this format. Override it if a database is a file."""
        return False

    def owns(self, names: Collection[str]) -> Collection[str]:
        """Return those of a folder's entries, `names`, that belong to a database of this kind.

        Override it if a database is a folder. By default none do.
        """
        return ()

    def recognizes(self, location: str) -> bool:
        """Return whether `recognizes_file` or `owns` accepts the file or folder at `location`."""
        for _ in range(_ATTEMPTS):
            path = atomic.current(location)
            before = _identity(path)
            with contextlib.suppress(FileNotFoundError):
                if os.path.isdir(path) and self.owns(os.listdir(path)):
                    return True
                if os.path.isfile(path) and self.recognizes_file(path):
                    return True
            if _identity(atomic.current(location)) == before:
                break
        return False

    def create(self, location: str, size_hint: int = 0) -> Writer:
        """Return a `Writer` to a temporary path, which its commit syncs and moves to `location`.

        `size_hint` is passed on to `open_writer`.

        Raises:
            Error: `location` is a special file, or a folder with files that belong to no database.
        """
        with contextlib.ExitStack() as cleanup:
            replacement = cleanup.enter_context(Replacement(location))
            writer = cleanup.enter_context(self.open_writer(replacement.path, size_hint))
            return _Durable(writer, replacement.publish, cleanup.pop_all().close)

    def append(self, location: str) -> Writer:
        """Return a `Writer` that adds in place to the database at `location`, made if missing.

        Raises:
            Error: `location` holds something other than a database of this kind.
        """
        if not os.path.exists(atomic.current(location)):
            with self.create(location) as empty:
                empty.commit()
        path = os.path.realpath(atomic.current(location))
        if not self.recognizes(path) and not (os.path.isdir(path) and not os.listdir(path)):
            raise Error(f"Cannot add to {location}: it is not a db of this type.")
        writer = self.open_writer(path, 0)
        return _Durable(writer, lambda: filesystem.sync_tree(path), writer.close)

    def open(self, location: str) -> Reader:
        """Return a `Reader` for `location`, retrying if a save replaces the database meanwhile."""
        for _ in range(_ATTEMPTS):
            path = atomic.current(location)
            before = _identity(path)
            try:
                return self.open_reader(path)
            except (OSError, Error):
                if _identity(path) == before and atomic.current(location) == path:
                    raise
        raise Error(f"Cannot open {location}: it is replaced faster than it can be opened.")

    def list(self, folder: str) -> list[str]:
        """Return the names in `folder`, or an empty list if it does not exist."""
        try:
            return atomic.listing(folder or ".")
        except FileNotFoundError:
            return []

    def delete(self, location: str) -> None:
        """Remove the database at `location` atomically.

        Files that a user has put in a database's folder are moved to a folder beside it, whose name
        ends in `.kept`.
        """
        strangers = [] if os.path.islink(location) else _strangers_in(location)
        if strangers and len(strangers) < len(os.listdir(location)):
            os.makedirs(kept := f"{location.rstrip('/')}.kept", exist_ok=True)
            for name in set(strangers).difference(os.listdir(kept)):
                filesystem.current.rename(os.path.join(location, name), os.path.join(kept, name))
            filesystem.current.sync(kept)
        _refuse_unless_replaceable(location, "delete")
        atomic.delete(location)

    def rename(self, location: str, unused: str) -> None:
        """Move the database at `location` to the free path `unused`, and sync the folder."""
        filesystem.current.rename(atomic.current(location), unused)
        filesystem.current.sync(os.path.dirname(unused) or ".")

    def claim(self, folder: str, name: str) -> locks.Lock:
        """Create `folder`, lock `name` in it, and return the lock as a context manager.

        The lock is seen only on this host.

        Raises:
            BlockingIOError: Another writer holds the lock.
        """
        filesystem.make_folders(folder or ".")
        return locks.claim(folder or ".", name)


class Replacement:
    """An unused `path` at which to write a db, which `publish` then moves to the location."""

    def __init__(self, location: str) -> None:
        # Resolved, so that a link keeps pointing at the db, and a later `chdir` changes nothing.
        self._target = os.path.realpath(location)
        if _replaces_links.get() and os.path.islink(location):
            self._target = locations.absolute(location)
        _refuse_unless_replaceable(self._target, "save to")
        atomic.clear_dead_stages(os.path.dirname(self._target))
        is_private = permissions.is_private(self._target)
        self._stage = atomic.Stage(os.path.dirname(self._target), is_private=is_private)
        self.path = self._stage.path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._stage.close()

    def publish(self) -> None:
        _refuse_unless_replaceable(self._target, "save to")
        self._stage.publish(self._target)


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def _strangers_in(path: str) -> list[str]:
    strangers = set(names := os.listdir(path) if os.path.isdir(path) else [])
    for driver in known_drivers.values():
        if isinstance(driver, LocalDriver):
            strangers.difference_update(driver.owns(names))
    return sorted(name for name in strangers if not _LITTER.fullmatch(name))


def _refuse_unless_replaceable(path: str, action: str) -> None:
    if os.path.islink(path):
        return
    if os.path.isdir(path):
        if strangers := _strangers_in(path):
            raise Error(
                f"Cannot {action} {path}: the folder holds {strangers[0]!r}, which is not part "
                "of a db. Choose another path, or move that away."
            )
    elif os.path.exists(path) and not os.path.isfile(path):
        raise Error(f"Cannot {action} {path}: it is not a regular file. Choose another path.")


class _Durable(Writer):
    def __init__(self, writer: Writer, finish: Callable[[], None], close: Callable[[], None]):
        self._writer = writer
        self._finish = finish
        self._close = close
        self._lock = threading.Lock()

    def write(self, records: Sequence[Put]) -> None:
        with self._lock:
            self._writer.write(records)

    def commit(self) -> None:
        self._writer.commit()
        self._finish()

    def close(self) -> None:
        self._close()
