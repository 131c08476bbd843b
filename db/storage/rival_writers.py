"""Catches ranks that each write the same location as if they were alone.

It waits for nobody: each rank posts its save on the job's board, where the second finds the first.
"""

import collections
import json
import os
import socket

import numpy as np
import xxhash

from blobnet.base.errors import Error, warn
from blobnet.db import locations
from blobnet.db.ranks import jobs
from blobnet.db.state.flat_state import Flat
from blobnet.db.state.portions import arrays_in

FIX = "Save on rank 0 alone, or give every rank db_type='shards' so that they save together."
_SAMPLE = 1024

_saves: collections.Counter[str] = collections.Counter()


def refuse_same_step(location: str, flat: Flat) -> None:
    """Two writers of a run would prune and set aside each other's steps, whatever those hold."""
    if (job := jobs.of_a_framework()) and _is_alone(flat):
        _refuse_rival(location, 0, str(job.rank))


def refuse_other_state(location: str, flat: Flat) -> None:
    """Ranks that save the same state only waste time, since each save is atomic."""
    if jobs.of_a_framework() and _is_alone(flat):
        _saves[location] += 1
        _refuse_rival(location, _saves[location], _fingerprint(flat))


def _is_alone(flat: Flat) -> bool:
    return flat.group is None or flat.group.size == 1


def _refuse_rival(location: str, turn: int, contents: str) -> None:
    job = jobs.of_a_framework()
    assert job is not None
    is_url = bool(locations.scheme(location))
    place = os.fsencode(location if is_url else os.path.realpath(location))
    own = [job.rank, socket.gethostname(), contents]
    first = job.engine.post(f"saved/{xxhash.xxh3_128_hexdigest(place)}/{turn}", json.dumps(own))
    rank, host, theirs = json.loads(first)
    if rank == job.rank or theirs == contents:
        return
    if is_url or host == own[1]:
        raise Error(f"Cannot save to {location}: rank {rank} saves there too. {FIX}")
    warn(f"Another host saves to {location} too. If they share it, one will lose its save. {FIX}")


def _fingerprint(flat: Flat) -> str:
    """States that differ by rank do so all over, so the ends of each array are enough."""
    digest = xxhash.xxh3_128(ascii((flat.notes, list(flat.blobs))).encode())
    for blob in flat.blobs.values():
        if not isinstance(blob, np.ndarray):
            digest.update(getattr(blob, "data", b""))
        for array in arrays_in(blob):
            for x in (array.flat[:_SAMPLE], array.flat[max(0, array.size - _SAMPLE) :]):
                digest.update(ascii(x.tolist()).encode() if x.dtype.hasobject else x.tobytes())
    return digest.hexdigest()
