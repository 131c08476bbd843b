"""Saves and loads GPT-2's weights beside safetensors and the bare disk, with every check on."""

import functools
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy

import blobnet
from benchmarks import states
from benchmarks.racing import Contestant, Race, Row, report
from benchmarks.states import Arrays

# How to save a state durably at a path, and how to load it.
Format: TypeAlias = tuple[Callable[[Path], object], Callable[[Path], Mapping[str, Any]]]


def ours(state: Arrays, db_type: str = "minidb") -> Format:
    return lambda path: blobnet.save(path, state, db_type), blobnet.load


def ours_by_operator(state: Arrays) -> Format:
    source = blobnet.Workspace(state)

    def save(path: Path) -> None:
        net = blobnet.Net()
        net.Save(list(state), [], db=path, db_type="minidb", absolute_path=True)
        source.run(net)

    def load(path: Path) -> Mapping[str, Any]:
        net, target = blobnet.Net(), blobnet.Workspace()
        net.Load([], list(state), db=path, db_type="minidb", absolute_path=True)
        target.run(net)
        return target.snapshot()

    return save, load


def with_safetensors(state: Arrays) -> Format:
    def save(path: Path) -> None:
        safetensors.numpy.save_file(dict(state), path)
        states.sync(path)

    return save, safetensors.numpy.load_file


def raw(state: Arrays) -> Format:
    """The arrays' bytes end to end, on one thread, with no names and no checks."""

    def save(path: Path) -> None:
        with path.open("wb", buffering=0) as file:
            for array in state.values():
                file.write(array.data)
        states.sync(path)

    def load(path: Path) -> Mapping[str, Any]:
        loaded = {name: np.empty_like(array) for name, array in state.items()}
        with path.open("rb", buffering=0) as file:
            for array in loaded.values():
                file.readinto(array.data)
        return loaded

    return save, load


def race_saves(formats: Mapping[str, Format], folder: Path, rounds: int = 15) -> Race:
    """Leaves each format's file in `folder`, under its name."""
    contestants = {
        name: Contestant(
            functools.partial(save, folder / name), functools.partial(states.remove, folder / name)
        )
        for name, (save, _) in formats.items()
    }
    return Race(contestants, rounds)


def loaders(formats: Mapping[str, Format], folder: Path, state: Arrays) -> dict[str, Contestant]:
    check = functools.partial(states.check_equal, state=state)
    return {
        name: Contestant(functools.partial(load, folder / name), check=check)
        for name, (_, load) in formats.items()
    }


def speed(state: Arrays, folder: Path) -> Iterator[Row]:
    formats = {
        "function": ours(state),
        "operator": ours_by_operator(state),
        "safetensors": with_safetensors(state),
        "raw": raw(state),
    }
    races = race_saves(formats, folder), Race(loaders(formats, folder, state))
    for verb, race, target in zip(("Save", "Load"), races, (1.0, 0.5), strict=True):
        for way in ("function", "operator"):
            yield race.row(f"{verb} GPT-2, by {way}", way, "safetensors", target)
        yield race.row(f"{verb} GPT-2, by function", "function", "raw")


_EXTRA_MEMORY = """
import re, sys, numpy as np, blobnet

def mebibytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

state = {str(n): np.ones((8192, 4096), np.float32) for n in range(int(sys.argv[3]))}
state["0"] = state["0"].T
open("/proc/self/clear_refs", "w").write("5")
before = mebibytes("VmRSS")
blobnet.save(sys.argv[1], state, sys.argv[2])
print(mebibytes("VmHWM") - before)
"""


def memory(folder: Path) -> Iterator[Row]:
    """The rise of the peak resident size in a fresh process, the driver's import included."""
    for db_type in ("minidb", "lmdb", "leveldb"):
        for tensors in (4, 16):
            command = [sys.executable, "-c", _EXTRA_MEMORY, folder / "db", db_type, str(tensors)]
            extra = float(subprocess.check_output(command))
            states.remove(folder / "db")
            work = f"Extra memory to save {tensors / 8:g} GiB on {db_type}"
            yield Row(work, "the limit", extra, 64, extra / 64, 1.0, "MiB")


def start_up(folder: Path) -> Iterator[Row]:
    tiny = "import blobnet, numpy; blobnet.save('db', {'x': numpy.arange(3)}); blobnet.load('db')"
    contestants = {
        name: Contestant(
            functools.partial(subprocess.check_call, [sys.executable, "-c", script], cwd=folder)
        )
        for name, script in {"ours": tiny, "import numpy": "import numpy"}.items()
    }
    yield Race(contestants).row("Import, save and load a tiny array", "ours", "import numpy", 2.0)


def compression(state: Arrays, folder: Path) -> Iterator[Row]:
    blobnet.save(folder / "compressed", state, compress=True)
    states.check_equal(blobnet.load(folder / "compressed"), state)
    size, plain = states.size_of(folder / "compressed"), sum(x.nbytes for x in state.values())
    yield Row(
        "Size of GPT-2, compressed", "its arrays", size / 1e6, plain / 1e6, size / plain, 0.86, "MB"
    )


def main() -> int:
    state = states.gpt2()
    with states.scratch() as folder:
        return report(
            [*speed(state, folder), *compression(state, folder), *memory(folder), *start_up(folder)]
        )


if __name__ == "__main__":
    sys.exit(main())
