"""Shards and S3, beside a plain minidb and beside obstore moving the same bytes."""

import concurrent.futures
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import blobnet
from benchmarks import ranks, states
from benchmarks.racing import Contestant, Race, Row
from benchmarks.states import Arrays
from blobnet.base import threads
from blobnet.db import drivers

_PLAIN, _BARE = "plain minidb", "bare obstore"
_OBJECT_SIZE = 1 << 23
_PROGRAM = "benchmarks.programs.checkpoint_on_ranks"

# A way to save, and the way to load what that saved.
Pair = tuple[Contestant, Contestant]


def shards_and_s3(folder: Path) -> Iterator[Row]:
    state = states.gpt2()
    ways = {
        _PLAIN: _alone(state, f"{folder}/plain", "minidb"),
        "as shards": _alone(state, f"{folder}/shards", "shards"),
        "as shards, on two ranks": _on_two_ranks(f"{folder}/ranks"),
    }
    if bucket := os.environ.get("BLOBNET_BUCKET"):
        prefix = f"{bucket}/{folder.name}"
        ways |= {
            "in S3": _alone(state, f"{prefix}/plain", "minidb"),
            "in S3 as shards": _alone(state, f"{prefix}/shards", "shards"),
            "in S3 as shards, on two ranks": _on_two_ranks(f"{prefix}/ranks"),
            _BARE: _bare(state, f"{prefix}/bare"),
        }
    else:
        print("No S3 rows: there is no server. Run this under tools/with-s3.", file=sys.stderr)
    for side, verb in enumerate(("Save", "Load")):
        race = Race({name: pair[side] for name, pair in ways.items()}, rounds=3)
        for name in (name for name in ways if name not in (_PLAIN, _BARE)):
            for peer in (_PLAIN, _BARE) if "S3" in name else (_PLAIN,):
                yield race.row(f"{verb} GPT-2 {name}", name, peer)


def _remove(location: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        drivers.at(location, "minidb").delete(location)
    os.sync()


def _alone(state: Arrays, location: str, db_type: str) -> Pair:
    return (
        Contestant(lambda: blobnet.save(location, state, db_type), lambda: _remove(location)),
        Contestant(lambda: blobnet.load(location), check=lambda x: states.check_equal(x, state)),
    )


def _on_two_ranks(location: str) -> Pair:
    """The ranks share the state, so each saves half of it, and each loads all of it."""

    def seconds_to(verb: str) -> float:
        return float(ranks.launch(2, "-m", _PROGRAM, verb, location))

    return (
        Contestant(lambda: seconds_to("save"), lambda: _remove(location), times_itself=True),
        Contestant(lambda: seconds_to("load"), times_itself=True),
    )


def _bare(state: Arrays, location: str) -> Pair:
    """Objects of the size of our parts, as many at a time, with no names and no checks."""
    from obstore.store import from_url

    bucket = from_url(location)
    whole = np.concatenate([array.reshape(-1).view(np.uint8) for array in state.values()])
    objects = {str(at): whole[at : at + _OBJECT_SIZE] for at in range(0, len(whole), _OBJECT_SIZE)}

    def put(key: str) -> None:
        bucket.put(key, objects[key].data, use_multipart=False)

    def get(key: str) -> object:
        return bucket.get(key).bytes()

    def for_each(request: Callable[[str], object]) -> list[object]:
        with concurrent.futures.ThreadPoolExecutor(threads.REQUESTS) as pool:
            return list(pool.map(request, objects))

    def remove() -> None:
        bucket.delete(list(objects))
        os.sync()

    return Contestant(lambda: for_each(put), remove), Contestant(lambda: for_each(get))
