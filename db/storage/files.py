"""`save`: a whole state to one location."""

from typing import Any

from blobnet.db import drivers, locations, storage
from blobnet.db.locations import Location
from blobnet.db.ranks.groups import ALONE, Communicator
from blobnet.db.records import encodings
from blobnet.db.records.chunker import ChunkOptions
from blobnet.db.state.flat_state import flatten
from blobnet.db.storage import rival_writers


class _Default(str):
    """Tells a default from the same value given."""


_UNLESS_DISTRIBUTED = _Default("minidb")


def save(
    path: Location,
    state: Any,
    db_type: str = _UNLESS_DISTRIBUTED,
    *,
    compress: bool = False,
    group: Communicator | None = None,
) -> None:
    """Save a state, atomically and durably: on any failure, the old db at `path` stays whole.

    Args:
        state: A workspace, or nested dicts, lists and tuples of arrays, numbers, strings, bytes,
            None, random generators, and objects that have `state_dict` and `load_state_dict`.
        db_type: "minidb", "lmdb" or "leveldb"; or "shards", which a job's ranks write together.
            That is the default for a state with distributed tensors.
        compress: Compress the arrays, losslessly. Caffe2 cannot read the result.
        group: The ranks that write the shards, if they are not all those of the job.
    """
    if db_type is _UNLESS_DISTRIBUTED:
        db_type = drivers.SHARDS if storage.needs_all_ranks(state) else "minidb"
    ranks = storage.group_for(db_type, group)
    (ranks or ALONE).call_roll(f"saving to {path}")
    each = (ranks or ALONE).each
    location, options = each(lambda: (locations.checked(path), options_for(compress)), "saving")
    flat = each(lambda: flatten(state, location, ranks), "saving")
    rival_writers.refuse_other_state(location, flat)
    storage.write(location, db_type, flat, options=options)


def options_for(compress: bool) -> ChunkOptions:
    if compress:
        encodings.zstandard()
    return ChunkOptions(compress=compress)
