"""Saving and loading beside every peer: large tensors, small ones, ids, and other drivers."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import states
from benchmarks.checkpoint import Format, loaders, ours, race_saves, raw, with_safetensors
from benchmarks.racing import Contestant, Race, Row
from benchmarks.remote import can_race_old_systems, remote
from benchmarks.states import Arrays

_CHUNK = 1_000_000


def with_torch(state: Arrays) -> Format:
    import torch

    def save(path: Path) -> None:
        torch.save({name: torch.from_numpy(array) for name, array in state.items()}, path)
        states.sync(path)

    return save, torch.load


def with_torch_distributed(state: Arrays) -> Format:
    import torch
    from torch.distributed import checkpoint

    tensors = {name: torch.from_numpy(array) for name, array in state.items()}

    def save(path: Path) -> None:
        checkpoint.save(tensors, checkpoint_id=path, no_dist=True)
        states.sync(path)

    def load(path: Path) -> Mapping[str, Any]:
        loaded = {name: torch.empty_like(tensor) for name, tensor in tensors.items()}
        checkpoint.load(loaded, checkpoint_id=path, no_dist=True)
        return loaded

    return save, load


def with_orbax(state: Arrays) -> Format:
    from orbax import checkpoint

    def save(path: Path) -> None:
        checkpoint.PyTreeCheckpointer().save(path, dict(state))
        states.sync(path)

    return save, lambda path: checkpoint.PyTreeCheckpointer().restore(path)


def _chunks(state: Arrays) -> list[tuple[bytes, np.ndarray[Any, Any]]]:
    """In the order of their keys, which is the fastest for both libraries."""
    chunks = {
        f"{name}#%{start // _CHUNK}".encode(): array.reshape(-1)[start : start + _CHUNK]
        for name, array in state.items()
        for start in range(0, array.size, _CHUNK)
    }
    return sorted(chunks.items())


def _filled(state: Arrays, values: Iterator[Any]) -> Arrays:
    loaded = {name: np.empty_like(array) for name, array in state.items()}
    for (_, chunk), value in zip(_chunks(loaded), values, strict=True):
        chunk[:] = np.frombuffer(value, chunk.dtype)
    return loaded


def bare_lmdb(state: Arrays) -> Format:
    import lmdb

    def save(path: Path) -> None:
        with lmdb.open(str(path), map_size=1 << 32, sync=False) as environment:
            for key, chunk in _chunks(state):
                with environment.begin(write=True) as transaction:
                    transaction.put(key, chunk)
        states.sync(path)

    def load(path: Path) -> Arrays:
        with (
            lmdb.open(str(path), readonly=True, lock=False) as db,
            db.begin(buffers=True) as reading,
        ):
            return _filled(state, reading.cursor().iternext(keys=False))

    return save, load


def bare_leveldb(state: Arrays, verify: bool = False) -> Format:
    import plyvel

    def save(path: Path) -> None:
        with contextlib.closing(
            plyvel.DB(str(path), create_if_missing=True, compression=None)
        ) as db:
            for key, chunk in _chunks(state):
                db.put(key, chunk)
        states.sync(path)

    def load(path: Path) -> Arrays:
        with contextlib.closing(plyvel.DB(str(path), compression=None)) as db:
            values = db.iterator(include_key=False, fill_cache=False, verify_checksums=verify)
            return _filled(state, values)

    return save, load


@contextlib.contextmanager
def _caffe2_loading(state: Arrays, folder: Path) -> Iterator[dict[str, Contestant]]:
    if not can_race_old_systems("loading with Caffe2"):
        yield {}
        return
    np.savez(folder / "state.npz", **state)
    files = folder / "state.npz", folder / "Caffe2"
    with remote("caffe2", "load_with_caffe2.py", *files, folder=folder, repeats=1) as (
        peer,
        is_same,
    ):
        assert is_same
        states.remove(files[0])
        yield {"Caffe2": peer}


def large_tensors(folder: Path) -> Iterator[Row]:
    state = states.gpt2()
    main = {"ours": ours(state), "safetensors": with_safetensors(state), "raw": raw(state)}
    saves = race_saves(main, folder)
    yield saves.row("Save GPT-2", "ours", "safetensors", 0.95)
    yield saves.row("Save GPT-2", "ours", "raw")

    pickled = {"torch.load": with_torch(state)}
    pickled["torch.load"][0](folder / "torch.load")
    with _caffe2_loading(state, folder) as caffe2:
        loads = Race(loaders(main | pickled, folder, state) | caffe2, rounds=9)
    yield loads.row("Load GPT-2", "ours", "safetensors", 0.45)
    yield loads.row("Load GPT-2", "ours", min(pickled | caffe2, key=loads.median), 0.6)
    yield loads.row("Load GPT-2", "ours", "raw")

    cold = loaders(main, folder, state)
    for name, contestant in cold.items():
        contestant.before = functools.partial(states.evict, folder / name)
    race = Race(cold, rounds=3)
    yield from (race.row("Load GPT-2 from a cold cache", "ours", peer) for peer in list(main)[1:])


def checkpoint_libraries(folder: Path) -> Iterator[Row]:
    state = states.gpt2()
    peers = {
        "Orbax": with_orbax(state),
        "torch.distributed.checkpoint": with_torch_distributed(state),
    }
    yield from _save_and_load("GPT-2", state, ours(state), peers, folder, rounds=3)


def small_tensors(folder: Path) -> Iterator[Row]:
    state = states.small_tensors()
    peers = {"safetensors": with_safetensors(state)}
    yield from _save_and_load(
        "20,000 tensors of 1 KiB", state, ours(state), peers, folder, 15, 0.6, 0.8
    )


def ids(folder: Path) -> Iterator[Row]:
    state, what = states.ids(), "32 million int64 ids below 2^24"
    formats = {"ours": ours(state), "safetensors": with_safetensors(state)}
    yield race_saves(formats, folder, rounds=9).row(f"Save {what}", "ours", "safetensors", 0.7)
    with _caffe2_loading(state, folder) as caffe2:
        race = Race({"ours": loaders(formats, folder, state)["ours"], **caffe2}, rounds=9)
    yield from (race.row(f"Load {what}", "ours", peer, 0.25) for peer in caffe2)


def other_drivers(folder: Path) -> Iterator[Row]:
    state = states.gpt2()
    for db_type, bare in {"lmdb": bare_lmdb, "leveldb": bare_leveldb}.items():
        peers = {f"bare {db_type}": bare(state)}
        yield from _save_and_load(
            f"GPT-2 on {db_type}", state, ours(state, db_type), peers, folder, 5, 1.25, 1.25
        )
    # By default, the bare library does not look at its checksums. We have it do so.
    verifying = "bare leveldb, verifying"
    (folder / "bare leveldb").rename(folder / verifying)
    formats = {"ours": ours(state, "leveldb"), verifying: bare_leveldb(state, verify=True)}
    yield Race(loaders(formats, folder, state), 5).row("Load GPT-2 on leveldb", "ours", verifying)


def _save_and_load(
    what: str,
    state: Arrays,
    mine: Format,
    peers: Mapping[str, Format],
    folder: Path,
    rounds: int,
    *targets: float,
) -> Iterator[Row]:
    formats = {"ours": mine, **peers}
    races = race_saves(formats, folder, rounds), Race(loaders(formats, folder, state), rounds)
    for verb, race, target in zip(("Save", "Load"), races, targets or (None, None), strict=True):
        yield from (race.row(f"{verb} {what}", "ours", peer, target) for peer in peers)
