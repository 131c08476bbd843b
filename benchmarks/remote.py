"""Contestants in processes of their own: some need another Python, and all have threads."""

import contextlib
import functools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.racing import Contestant

# The reference systems' installer, and the third-party models.
SHARED = Path(os.environ.get("BLOBNET_SHARED", Path(__file__).resolve().parents[2] / "shared"))
PROGRAMS = Path(__file__).parent / "programs"
# Long enough for the last contestant's threads to stop spinning.
_PAUSE = 0.25


def can_race_old_systems(work: str) -> bool:
    """Tell whether Caffe2, Paddle and their models are to be had, and say so if they are not."""
    if not (is_there := (SHARED / "oracle.sh").exists()):
        print(f"Skipped: {work}, since there is no {SHARED}.", file=sys.stderr)
    return is_there


@functools.cache
def python_of(system: str) -> str:
    if system not in ("caffe2", "paddle"):
        return sys.executable
    return subprocess.check_output([SHARED / "oracle.sh", system], text=True).strip()


@contextlib.contextmanager
def remote(
    system: str, program: str, *arguments: object, folder: Path, repeats: int, items: int = 1
) -> Iterator[tuple[Contestant, np.ndarray[Any, Any]]]:
    """Start one of `programs/`. Gives a contestant that runs it `repeats` times, and its result.

    The contestant's time is that of one of the `items` that each run works through.
    """
    result, log = folder / f"{system}.npy", folder / f"{system}.log"
    command = [python_of(system), PROGRAMS / program, *map(str, arguments)]
    cores = str(len(os.sched_getaffinity(0)))
    environment = os.environ | {"RESULT_FILE": str(result), "OMP_NUM_THREADS": cores}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        log.open("w") as errors,
        subprocess.Popen(command, env=environment, stderr=errors, **pipes) as process,
    ):

        def run() -> float:
            print(repeats, file=process.stdin, flush=True)
            for line in process.stdout or ():
                if line.startswith("seconds "):
                    return float(line.split()[1]) / items
            raise RuntimeError(f"{program} failed under {system}:\n{log.read_text()}")

        run()
        yield Contestant(run, lambda: time.sleep(_PAUSE), times_itself=True), np.load(result)
