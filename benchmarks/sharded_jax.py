"""GPT-2 with Adam's moments, sharded over two JAX processes of two devices, beside Orbax."""

import contextlib
import functools
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.racing import Contestant, Race, Row

_PROGRAM = "benchmarks.programs.checkpoint_with_jax"
_STATE = "GPT-2 with Adam's moments on two JAX processes"
# By the program's verb: what its row is called, and its target.
_WORKS = {
    "save": (f"Save {_STATE}", 0.6),
    "load": (f"Load {_STATE}", 0.6),
    "load_and_step": ("The same load, and a first step that donates the state", None),
    "stall": (f"Background save of {_STATE}, time blocked", 1.0),
    "stall_and_step": ("The same stall, and the next step, which donates the state", None),
}


def sharded_jax(folder: Path, rounds: int = 5) -> Iterator[Row]:
    with _job(folder) as ask:

        def contestant(*words: str) -> Contestant:
            return Contestant(functools.partial(ask, *words), times_itself=True)

        for verb, (work, target) in _WORKS.items():
            contestants = {library: contestant(verb, library) for library in ("ours", "Orbax")}
            if verb == "stall_and_step":
                contestants["the step alone"] = contestant("step", "ours")
            race = Race(contestants, rounds)
            yield from (race.row(work, "ours", peer, target) for peer in list(contestants)[1:])


@contextlib.contextmanager
def _job(folder: Path) -> Iterator[Callable[..., float]]:
    """Give a function that has both processes do something, and gives the slower one's seconds."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        job = []
        for rank in range(2):
            command = [sys.executable, "-m", _PROGRAM, address, str(rank), folder]
            job.append(stack.enter_context(subprocess.Popen(command, env=environment, **pipes)))
            stack.callback(job[-1].kill)

        def ask(*words: str) -> float:
            for process in job:
                print(*words, file=process.stdin, flush=True)
            return max(map(_seconds_of, job))

        yield ask


def _seconds_of(process: subprocess.Popen[str]) -> float:
    for line in process.stdout or ():
        if line.startswith("seconds "):
            return float(line.split()[1])
    raise RuntimeError(f"{_PROGRAM} has failed.")
