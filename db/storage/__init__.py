"""The one way in and out of a location, whether it holds a db or a folder of shards."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

from blobnet.db import drivers, interrupts, locations, mpi
from blobnet.db.boxes import Box
from blobnet.db.drivers.base import Reader
from blobnet.db.errors import CorruptDBError, Error
from blobnet.db.format import seal
from blobnet.db.groups import Communicator, Group
from blobnet.db.records.chunking import Options
from blobnet.db.records.reading import Load, Loaded, read_notes
from blobnet.db.records.writing import write_db
from blobnet.db.state.flattening import Flat
from blobnet.db.storage import background

Result = TypeVar("Result")

_ATTEMPTS = 100


def group_for(db_type: str, communicator: Communicator | None = None) -> Group | None:
    """Give the ranks that write a db of this type together; None if it is not sharded."""
    if db_type == drivers.SHARDS:
        return mpi.group_of(communicator)
    if communicator is not None:
        raise Error(f"Ranks cannot write a {db_type} together. Pass db_type='shards' with `group`.")
    return None


def write(
    location: str,
    db_type: str,
    flat: Flat,
    *,
    options: Options | Callable[[str], Options],
    before_commit: Callable[[], None] = lambda: None,
    previous: Callable[[], str | None] | None = None,
) -> None:
    """Replace what is at `location`. Of the ranks of a sharded save, only the first makes calls."""
    with interrupts.at_safe_points():
        if flat.group is None:
            write_db(location, db_type, flat.blobs, flat.notes, options, before_commit)
            return
        from blobnet.db.shards.writing import write_shards

        chosen = (lambda name: options) if isinstance(options, Options) else options
        write_shards(location, flat, flat.group, chosen, before_commit, previous)


class Source(Protocol):
    """An open db or sharded checkpoint."""

    @property
    def notes(self) -> dict[str, Any]: ...

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...] | None] | None:
        """The shape of each tensor of numbers, if the source is sharded."""

    def load(
        self,
        wanted: Callable[[str], bool] | None = None,
        *,
        keep: bool = True,
        boxes: Mapping[str, Box] = {},
        enough: int | None = None,
    ) -> Loaded:
        """Read blobs, as `Load` does. Only a sharded source takes `boxes`."""


class Plain:
    shapes = None

    def __init__(self, reader: Reader, location: str) -> None:
        self.reader, self.location = reader, location

    @functools.cached_property
    def notes(self) -> dict[str, Any]:
        return read_notes(self.reader, self.location) or {}

    def load(
        self,
        wanted: Callable[[str], bool] | None = None,
        *,
        keep: bool = True,
        boxes: Mapping[str, Box] = {},
        enough: int | None = None,
    ) -> Loaded:
        loaded = Load(self.reader, self.location, wanted, keep=keep, enough=enough)
        if loaded.notes.keys() & {"ranks", "part"}:
            raise Error(f"{self.location} is one file of a sharded checkpoint. Load its folder.")
        return loaded


def read(location: str, db_type: str | None, work: Callable[[Source], Result]) -> Result:
    """As `read_now`, once this process's own saves to the location have ended."""
    background.wait_for(location)
    return read_now(location, db_type, work)


def read_now(location: str, db_type: str | None, work: Callable[[Source], Result]) -> Result:
    """Give what `work` makes of a location; again, if a save took the parts from under it."""
    for _ in range(_ATTEMPTS):
        found, reader = drivers.open_typed(location, db_type)
        with reader:
            try:
                return work(_source(found, reader, location))
            except CorruptDBError:
                has_parts = found == drivers.SHARDS or reader.is_remote
                if not (has_parts and _is_replaced(reader, location)):
                    raise
    raise Error(f"Cannot load {location}: it is replaced faster than it can be read.")


def _source(db_type: str, reader: Reader, location: str) -> Source:
    if db_type != drivers.SHARDS:
        return Plain(reader, location)
    from blobnet.db.shards.reading import Sharded

    return Sharded(reader, locations.absolute(location))


def _is_replaced(reader: Reader, location: str) -> bool:
    with contextlib.suppress(CorruptDBError), drivers.open_reader(location) as present:
        # A seal holds the id of its save.
        old, new = (next(each.scan(), None) for each in (reader, present))
        return bool(old and new and old.head[: seal.SIZE] != new.head[: seal.SIZE])
    return False
