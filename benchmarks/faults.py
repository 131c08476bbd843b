"""Flips bits, cuts files, kills writers and fills the disk, and counts what each format does.

Every save and load runs in a forked child, so that a crash or a hang is counted and not suffered.
"""

import collections
import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rich.box
import rich.console
import safetensors.numpy
import torch
from rich.table import Table

import blobnet
from benchmarks import states
from benchmarks.states import Arrays

FLIPS, CUTS, KILLS = 1000, 200, 200
OUTCOMES = ("whole", "refused", "silently wrong", "crashed", "hung", "lost")
WHOLE, REFUSED, WRONG, CRASHED, HUNG, LOST = OUTCOMES
_PATIENCE = 30


class Format(NamedTuple):
    save: Callable[[Path, Arrays], object]
    load: Callable[[Path], Mapping[str, Any]]
    # What it raises for damage. Any other exception counts as a crash.
    refusal: type[Exception] = Exception
    # The states that a save commits in turn, any of which a kill may leave.
    stages: Callable[[Arrays], list[Arrays]] = lambda arrays: [arrays]


def _by_open(path: Path) -> Mapping[str, Any]:
    with blobnet.open(path) as stored:
        return {name: np.asarray(entry) for name, entry in stored.items()}


def _ours(db_type: str, load: Callable[[Path], Mapping[str, Any]]) -> Format:
    return Format(
        lambda path, state: blobnet.save(path, state, db_type), load, blobnet.CorruptDBError
    )


def _save_as_patches(path: Path, arrays: Arrays) -> None:
    """Add three steps to a run. Each of the last two changes a few rows, and the last is kept."""
    with blobnet.Checkpointer(path, reuse_unchanged=True, keep=1, background=False) as run:
        for step, state in enumerate(_on_the_way_to(arrays), max(run.steps(), default=0) + 1):
            run.save(step, state)


def _on_the_way_to(arrays: Arrays) -> list[Arrays]:
    def with_zeros(*firsts: int) -> Arrays:
        copies = {name: array.copy() for name, array in arrays.items()}
        for array, first in itertools.product(copies.values(), firsts):
            array[first::16] = 0
        return copies

    return [with_zeros(1, 2), with_zeros(2), arrays]


FORMATS = {
    **{
        f"blobnet{way}, {db_type}": _ours(db_type, load)
        for way, load in {"": blobnet.load, ".open": _by_open}.items()
        for db_type in ("minidb", "lmdb", "leveldb")
    },
    "blobnet, changed rows": Format(
        _save_as_patches, blobnet.load, blobnet.CorruptDBError, _on_the_way_to
    ),
    "safetensors": Format(
        lambda path, state: safetensors.numpy.save_file(dict(state), path),
        safetensors.numpy.load_file,
    ),
    "torch.save": Format(
        lambda path, state: torch.save({k: torch.from_numpy(v) for k, v in state.items()}, path),
        torch.load,
    ),
}


def state(version: int, rows: int = 8) -> Arrays:
    """Small, so that headers and indexes get a fair share of the damage."""
    rng = np.random.default_rng(version)
    weights = {f"layer{n}": rng.standard_normal((rows << n, 16), np.float32) for n in range(6)}
    return weights | {"version": np.array([version])}


def start(work: Callable[[], str]) -> int:
    if (child := os.fork()) == 0:
        status = OUTCOMES.index(CRASHED)
        try:
            signal.alarm(_PATIENCE)
            status = OUTCOMES.index(work())
        finally:
            os._exit(status)
    return child


def outcome(work: Callable[[], str]) -> str:
    status = os.waitstatus_to_exitcode(os.waitpid(start(work), 0)[1])
    return HUNG if status == -signal.SIGALRM else OUTCOMES[status] if status >= 0 else CRASHED


def saved(kind: Format, path: Path, arrays: Arrays) -> str:
    def save() -> str:
        try:
            kind.save(path, arrays)
        except Exception:
            return REFUSED
        return WHOLE

    return outcome(save)


def loaded(kind: Format, path: Path, *acceptable: Arrays) -> str:
    def load() -> str:
        try:
            found = kind.load(path)
        except kind.refusal:
            return REFUSED
        for expected in acceptable:
            with contextlib.suppress(AssertionError):
                states.check_equal(found, expected)
                return WHOLE
        return WRONG

    return outcome(load)


def damaged(
    kind: Format, path: Path, change: Callable[[bytes, random.Random], bytes], count: int
) -> Iterator[str]:
    states.remove(path)
    saved(kind, path, state(0))
    files = {file: file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file()}
    chance = random.Random(0)
    for file in chance.choices(list(files), [len(data) for data in files.values()], k=count):
        file.write_bytes(change(files[file], chance))
        yield loaded(kind, path, state(0))
        file.write_bytes(files[file])


def flip(data: bytes, chance: random.Random) -> bytes:
    at = chance.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :]


def cut(data: bytes, chance: random.Random) -> bytes:
    return data[: chance.randrange(len(data))]


def killed(kind: Format, path: Path) -> Iterator[str]:
    versions, chance = [state(version, rows=256) for version in range(2)], random.Random(0)
    for _ in range(KILLS):
        listen, tell = os.pipe()

        def save_for_ever(tell: int = tell) -> str:
            for version in itertools.count():
                kind.save(path, versions[version % 2])
                os.write(tell, b".")
            return WHOLE

        child = start(save_for_ever)
        os.close(tell)
        os.read(listen, 1)
        time.sleep(chance.uniform(0, 0.02))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(listen)
        found = loaded(kind, path, *itertools.chain(*map(kind.stages, versions)))
        yield LOST if found == REFUSED else found


def on_a_small_disk(kind: Format, path: Path) -> str:
    saved(kind, path, state(0))
    if (failed := saved(kind, path, state(1, rows=4096))) != REFUSED:
        return WRONG if failed == WHOLE else failed
    found = loaded(kind, path, state(0))
    states.remove(path)
    return LOST if found == REFUSED else found


def full_disk(folder: Path) -> dict[str, str]:
    """Mounts a real disk of 4 MiB, in a namespace that no other process sees."""
    script = 'mount -t tmpfs -o size=4m none "$1" && exec "$0" -m benchmarks.faults "$1"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable, folder]
    return json.loads(subprocess.check_output(command))


def main() -> int:
    table = Table("Format", "Fault", *OUTCOMES, box=rich.box.MARKDOWN)
    failures = 0
    with states.scratch() as folder:
        when_full = full_disk(folder)
        for name, kind in FORMATS.items():
            trials = {
                f"{FLIPS:,} flipped bits": damaged(kind, folder / name, flip, FLIPS),
                f"{CUTS} cuts": damaged(kind, folder / name, cut, CUTS),
                f"{KILLS} kills": killed(kind, folder / name),
                "a full disk": [when_full[name]],
            }
            for fault, outcomes in trials.items():
                counts = collections.Counter(outcomes)
                table.add_row(name, fault, *(str(counts[each]) for each in OUTCOMES))
                failures += name.startswith("blobnet") and bool(counts.keys() - {WHOLE, REFUSED})
    rich.console.Console(width=150).print(table)
    return int(failures > 0)


if __name__ == "__main__":
    # Imported and compiled once, and not in each of the children.
    import lmdb  # noqa: F401

    with states.scratch() as warm:
        _save_as_patches(warm, state(0))

    if len(sys.argv) > 1:
        print(
            json.dumps(
                {
                    name: on_a_small_disk(kind, Path(sys.argv[1], "db"))
                    for name, kind in FORMATS.items()
                }
            )
        )
    else:
        sys.exit(main())
