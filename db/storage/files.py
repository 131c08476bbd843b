"""`save`, `load` and `verify`: whole states to and from one location."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

from blobnet.db import locations, mpi, storage
from blobnet.db.groups import ALONE, Communicator
from blobnet.db.locations import Location
from blobnet.db.records import encodings
from blobnet.db.records.chunking import Options
from blobnet.db.records.reading import no_records
from blobnet.db.state import trees
from blobnet.db.state.flattening import flatten
from blobnet.db.state.selection import Selection
from blobnet.db.state.template import fill
from blobnet.db.storage.requests import Request


def save(
    path: Location,
    state: Any,
    db_type: str = "minidb",
    *,
    compress: bool = False,
    group: Communicator | None = None,
) -> None:
    """Save a state, atomically and durably: on any failure, the old db at `path` stays whole.

    Args:
        state: A workspace, or nested dicts, lists and tuples of arrays, numbers, strings, bytes,
            None, random generators, and objects that have `state_dict` and `load_state_dict`.
        db_type: "minidb", "lmdb" or "leveldb"; or "shards", which MPI ranks write together.
        compress: Compress the arrays, losslessly. Caffe2 cannot read the result.
        group: The ranks that write the shards, if they are not all those of the job.
    """
    ranks = storage.group_for(db_type, group)
    each = (ranks or ALONE).each
    location, options = each(lambda: (locations.checked(path), options_for(compress)), "saving")
    flat = each(lambda: flatten(state, location, ranks), "saving")
    storage.write(location, db_type, flat, options=options)


def options_for(compress: bool) -> Options:
    if compress:
        encodings.zstandard()
    return Options(compress=compress)


def load(
    path: Location,
    *,
    names: Iterable[Any] | None = None,
    into: Any = None,
    strict: bool = True,
    db_type: str | None = None,
    group: Communicator | None = None,
) -> Any:
    """Load a state. Every byte that is returned has been checked, and a failure changes nothing.

    Args:
        names: Read only these entries. A nested one is named by its keys, joined by "/" or in a
            tuple.
        into: A workspace that takes the blobs, or a state to fill in place, which is returned.
        strict: If false, load what fits `into` and `names`, and warn of the rest.
        db_type: The driver, which is otherwise told from what is at `path`.
        group: Ranks that all make this call, and then fail together. Without it, no rank waits
            for another.

    Raises:
        CorruptDBError: The db is damaged.
    """

    def read() -> tuple[str, Selection | None, Any]:
        location, selection = locations.checked(path), None if names is None else Selection(names)
        request = Request(location, into, functools.partial(mpi.group_of, group), selection, strict)
        return location, selection, storage.read(location, db_type, request.read)[0]

    together = ALONE if group is None else mpi.group_of(group)
    location, selection, state = together.each(read, "loading")
    if into is None:
        return state
    return fill(into, state, location, together, strict=strict, selection=selection)


class Verified(NamedTuple):
    """What `verify` found in a db that is whole, as far as can be told."""

    location: str
    blobs: int
    # False for a db that Caffe2 wrote, of which only the structure can be checked.
    has_checksums: bool

    def __str__(self) -> str:
        checks = "every checksum matches" if self.has_checksums else _NO_CHECKSUMS
        return f"{self.location}: {self.blobs} blobs; {checks}"


_NO_CHECKSUMS = "its structure is whole, but it has no checksums, so changed values would pass"


def verify(path: Location, *, db_type: str | None = None) -> Verified:
    """Read and check all of a db, holding only a few chunks at a time. Raises as `load` would."""
    location = locations.checked(path)
    loaded = storage.read(location, db_type, lambda source: source.load(keep=False))
    if loaded.is_empty:
        raise no_records(location)
    if "tree" in loaded.notes:
        with trees.checking(location):
            trees.check(loaded.notes["tree"][0], loaded.blobs)
    return Verified(location, len(loaded.blobs), loaded.sealed)
