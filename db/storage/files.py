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
    """Save a state as a checkpoint, atomically and durably.

    On any failure, the previous checkpoint at `path` stays intact. Nothing is pickled, and an array
    that appears several times is stored once.

    Args:
        path: A path in an existing folder, or a URL in an object store.
        state: A workspace, or nested dicts, lists and tuples. These may hold NumPy, PyTorch and JAX
            arrays, numbers, strings, bytes, None, random generators, common values such as paths,
            enums and dataclasses, and objects that have `state_dict` and `load_state_dict`.
        db_type: The storage format: "minidb" (one file), "lmdb", "leveldb", or "shards", which the
            ranks of a distributed job write together. A state with distributed tensors defaults to
            "shards".
        compress: Compress the arrays losslessly. This needs the `compression` extra, and Caffe2
            cannot read the result.
        group: The ranks that write the shards, such as a PyTorch `ProcessGroup` or an mpi4py
            communicator. By default, all ranks of the job.

    Raises:
        Error: Part of `state` cannot be saved, or `path` cannot be written.

    Example:
        ```python
        import blobnet, numpy as np

        blobnet.save("model.minidb", {"model": {"w": np.ones((2, 3))}, "step": 7})
        assert blobnet.load("model.minidb")["step"] == 7
        ```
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
