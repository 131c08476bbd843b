"""The one way in and out of a location, whether it holds a db or a folder of shards."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from blobnet.base import interrupts
from blobnet.base.errors import CorruptDBError, Error
from blobnet.db import drivers
from blobnet.db.ranks import jobs
from blobnet.db.ranks.groups import Communicator, Group
from blobnet.db.records.catalog import Db
from blobnet.db.records.chunker import ChunkOptions
from blobnet.db.records.db_writer import write_db
from blobnet.db.records.inventory import Inventory
from blobnet.db.records.mosaics import Mosaic
from blobnet.db.shards.history import History
from blobnet.db.state import adapters
from blobnet.db.state.flat_state import Flat
from blobnet.db.state.portions import Portion

Result = TypeVar("Result")

_ATTEMPTS = 100


def group_for(db_type: str, communicator: Communicator | None = None) -> Group | None:
    """Give the ranks that write a db of this type together; None if it is not sharded."""
    if db_type == drivers.SHARDS:
        return jobs.group_of(communicator)
    if communicator is not None:
        raise Error(f"Ranks cannot write a {db_type} together. Pass db_type='shards' with `group`.")
    return None


def needs_all_ranks(state: object) -> bool:
    return jobs.of_a_framework() is not None and adapters.is_distributed(state)


def write(
    location: str,
    db_type: str,
    flat: Flat,
    *,
    options: ChunkOptions | Callable[[str], ChunkOptions],
    before_commit: Callable[[], None] = lambda: None,
    history: History | None = None,
) -> list[str]:
    """Replace what is at `location`, and give any warnings. Only rank 0 calls `before_commit`."""
    with interrupts.at_safe_points():
        if flat.group is None:
            write_db(location, db_type, _as_wholes(flat.blobs), flat.notes, options, before_commit)
            return []
        from blobnet.db.shards.shard_writer import write_shards

        chosen = (lambda name: options) if isinstance(options, ChunkOptions) else options
        return write_shards(location, flat, flat.group, chosen, before_commit, history)


def _as_wholes(blobs: dict[str, Any]) -> dict[str, Any]:
    """In a save that is not sharded, each portion has all the boxes of its array."""
    if Portion not in set(map(type, blobs.values())):
        return blobs
    portions = ((name, x) for name, x in blobs.items() if isinstance(x, Portion))
    return blobs | {name: Mosaic(x.dtype, x.shape, x.boxes) for name, x in portions}


def open_db(location: str, db_type: str | None, held: contextlib.ExitStack) -> Inventory:
    """Open a db or a folder of shards, until `held` closes."""
    found, reader = drivers.open_typed(location, db_type)
    held.enter_context(reader)
    if found != drivers.SHARDS:
        return Db(reader, location, found)
    from blobnet.db.shards.shard_reader import Shards

    return held.enter_context(contextlib.closing(Shards(reader, location)))


def read(
    open: Callable[[contextlib.ExitStack], Inventory],
    work: Callable[[Inventory, contextlib.ExitStack], Result],
    held: contextlib.ExitStack,
) -> Result:
    """Give what `work` makes of an inventory; again, if a save took the parts from under it."""
    for _ in range(_ATTEMPTS):
        with contextlib.ExitStack() as attempt:
            inventory = open(attempt)
            try:
                result = work(inventory, attempt)
            except CorruptDBError:
                if inventory.is_replaced():
                    continue
                raise
            held.enter_context(attempt.pop_all())
            return result
    raise Error(f"Cannot load {inventory.location}: it is replaced faster than it can be read.")


def read_db(location: str, db_type: str | None, work: Callable[[Inventory], Result]) -> Result:
    """As `read`, for work that is done with a db once it returns."""
    with contextlib.ExitStack() as held:
        return read(functools.partial(open_db, location, db_type), lambda db, _: work(db), held)


def refuse_part(inventory: Inventory) -> None:
    if inventory.format != drivers.SHARDS and inventory.notes.keys() & {"ranks", "part"}:
        raise Error(f"{inventory.location} is one file of a sharded checkpoint. Load its folder.")
