"""Drivers, and how to find the one for a name or a location."""

import contextlib
import errno
import functools
import os
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from blobnet.base.errors import (
    CorruptDBError,
    Error,
    MissingDBError,
    StoreError,
    did_you_mean,
    listed,
)
from blobnet.db import locations
from blobnet.db.drivers import atomic, foreign_files
from blobnet.db.drivers.base import Driver, Reader, known_drivers
from blobnet.db.drivers.leveldb import LevelDB
from blobnet.db.drivers.lmdb import LMDB
from blobnet.db.drivers.minidb import MiniDB
from blobnet.db.drivers.objects.buckets import SCHEMES
from blobnet.db.drivers.objects.driver import ObjectDB, ObjectShards
from blobnet.db.drivers.shards import Shards

if TYPE_CHECKING:
    import importlib.metadata

_ENTRY_POINTS = "blobnet.drivers"
CAFFE2_SPELLINGS = {"MiniDB": "minidb", "LMDB": "lmdb", "LevelDB": "leveldb"}

SHARDS = "shards"

_BUILT_IN = {"minidb": MiniDB(), "lmdb": LMDB(), "leveldb": LevelDB(), SHARDS: Shards()}
_IN_STORES: dict[str, Driver] = {"minidb": ObjectDB(), SHARDS: ObjectShards()}

known_drivers.update(_BUILT_IN)


def register_driver(name: str, driver: Driver | type[Driver]) -> None:
    """Register a storage driver, so that `db_type=name` selects it.

    An installed package can instead declare an entry point in the group `blobnet.drivers`.

    Args:
        name: The value of `db_type`. An earlier driver of yours with this name is replaced.
        driver: A `Driver`, or a subclass that can be created without arguments. It should pass the
            tests of `blobnet.db.contract.DriverContract`.

    Raises:
        Error: `driver` is not a `Driver`, or `name` belongs to a built-in one.
    """
    instance = driver() if isinstance(driver, type) else driver
    if not isinstance(instance, Driver):
        raise Error(f"Cannot register {name!r}: {driver!r} is not a blobnet.db.Driver.")
    if CAFFE2_SPELLINGS.get(name, name) in _BUILT_IN:
        raise Error(f"Cannot register {name!r}: blobnet has a driver of that name. Choose another.")
    known_drivers[name] = instance


def registered() -> Mapping[str, Driver]:
    return known_drivers


def names() -> list[str]:
    """Give every driver's name, those of installed packages included."""
    return list(dict.fromkeys([*known_drivers, *_installed().names]))


def _installed() -> "importlib.metadata.EntryPoints":
    """The search reads every package's metadata, so it is repeated only after an installation."""
    folders = [folder or "." for folder in sys.path]
    return _entry_points(tuple((x, os.path.isdir(x) and os.stat(x).st_mtime_ns) for x in folders))


@functools.lru_cache(maxsize=1)
def _entry_points(folders: object) -> "importlib.metadata.EntryPoints":
    import importlib.metadata

    return importlib.metadata.entry_points(group=_ENTRY_POINTS)


def named(db_type: str) -> Driver:
    name = CAFFE2_SPELLINGS.get(db_type, db_type)
    if name not in known_drivers:
        if name not in names():
            hint = did_you_mean(str(name), names()) or f" Use one of {listed(names())}."
            raise Error(f"There is no db_type {db_type!r}.{hint}")
        register_driver(name, _installed()[name].load())
    return known_drivers[name]


def at(location: str, db_type: str) -> Driver:
    """Give the driver of a type for a location, which may be in an object store."""
    driver, name = named(db_type), CAFFE2_SPELLINGS.get(db_type, db_type)
    scheme = locations.scheme(locations.checked(location))
    if scheme is None or name not in _BUILT_IN:
        return driver
    if scheme not in SCHEMES:
        raise Error(f"Cannot use {location}: {scheme}:// is none of {listed(SCHEMES)}.")
    if name not in _IN_STORES:
        raise Error(f"Cannot use {location}: {name} needs a disk. Use {' or '.join(_IN_STORES)}.")
    return _IN_STORES[name]


def recognize(location: str) -> str | None:
    """Give the name of the driver whose db is at `location`, if there is one."""
    candidates = known_drivers
    if scheme := locations.scheme(locations.checked(location)):
        added = {name: driver for name, driver in known_drivers.items() if name not in _BUILT_IN}
        candidates = (_IN_STORES if scheme in SCHEMES else {}) | added
    # The newest first: almost any file could be a minidb, since that format has no header.
    with explaining("open", location):
        for name, driver in reversed(candidates.items()):
            if driver.recognizes(location):
                return name
    return next(
        (n for n in names() if n not in known_drivers and named(n).recognizes(location)), None
    )


def open_reader(location: str, db_type: str | None = None) -> Reader:
    """Open a db for its records, which need not be blobs.

    Without a `db_type`, the driver is told from what is at the location, and whatever is no db
    counts as damage: a run that asks for its steps' notes must get past any stray file.
    """
    return _open(location, db_type, names_strangers=db_type is not None)[1]


def open_typed(location: str, db_type: str | None) -> tuple[str, Reader]:
    """Open a checkpoint, and give its driver's name. What is of another format is named."""
    db_type, reader = _open(location, db_type, names_strangers=True)
    try:
        with explaining("read", location):
            if db_type != SHARDS:
                foreign_files.refuse_impostor(location, reader)
    except BaseException:
        reader.close()
        raise
    return db_type, reader


def _open(location: str, db_type: str | None, *, names_strangers: bool) -> tuple[str, Reader]:
    with explaining("open", locations.checked(location)):
        if db_type is None or not at(location, db_type).recognizes(location):
            found = recognize(location)
            if found and db_type:
                raise Error(f"Cannot open {location} as {db_type}: pass db_type={found!r} for it.")
            if not found and names_strangers:
                foreign_files.refuse_location(location)
            if not found and os.path.isdir(atomic.current(location)):
                raise CorruptDBError(
                    f"Cannot open {location}: the folder holds no db, or has lost its files. "
                    "Check the path, or use another copy."
                )
            db_type = db_type or found or "minidb"
        driver = at(location, db_type)
        try:
            return db_type, driver.open(location)
        except (CorruptDBError, FileNotFoundError):
            if names_strangers:
                foreign_files.refuse_unfetched(location, driver)
            raise


@contextlib.contextmanager
def explaining(action: str, location: str) -> Iterator[None]:
    """Turn the operating system's errors into ours, with the location and the next step."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        problem = f"Cannot {action} {location}: {error.strerror or error}."
        if isinstance(error, StoreError):
            raise Error(problem) from None
        writing = action not in ("open", "read")
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            if writing:
                raise Error(f"{problem} Create its folder first.") from error
            raise MissingDBError(f"{problem} Check the path.") from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise Error(f"{problem} Check its permissions, and its folder's.") from error
        if writing:
            raise Error(f"{problem} Check that the disk has room, then try again.") from error
        kind = CorruptDBError if error.errno == errno.EIO else Error
        raise kind(f"{problem} Check the disk, or use another copy.") from error
