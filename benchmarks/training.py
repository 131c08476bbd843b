"""Training steps beside JAX, PyTorch and Caffe2; and what background checkpoints cost a run."""

import contextlib
import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import blobnet
from benchmarks.racing import Contestant, Race, Row, against_limit
from benchmarks.remote import PROGRAMS, can_race_old_systems, remote

_CAFFE2 = {"Caffe2": ("caffe2", "train_with_caffe2.py", "caffe2")}
_COMPILERS = {
    "JAX": ("jax", "train_with_jax.py"),
    "torch.compile": ("torch", "train_with_torch.py"),
}
# The target is against the fastest of the peers.
_STEPS = [
    ("Adam step, MLP 64-64-10, batch 32", "small", _COMPILERS, 2000, 0.7),
    ("Adam step, MLP 784-1024-1024-10, batch 256", "large", _COMPILERS, 10, 1.0),
    ("Adam step, LeNet, batch 64", "lenet", _COMPILERS, 10, 0.8),
    ("Adam step, MLP 64-64-10, batch 32", "small", _CAFFE2, 2000, 0.8),
    ("Adagrad step, table 1,000,000x64, 2,048 bags of 40", "sparse", _CAFFE2, 16, 0.8),
]


def products(folder: Path) -> Iterator[Row]:
    start = functools.partial(remote, folder=folder, repeats=20)
    for sizes in [(1024, 1024, 1024), (1024, 384, 1536)]:
        with (
            start("blobnet", "multiply.py", "blobnet", *sizes) as (ours, result),
            start("torch", "multiply.py", "torch", *sizes) as (peer, expected),
        ):
            np.testing.assert_allclose(result, expected, rtol=0, atol=1e-3)
            race = Race({"ours": ours, "PyTorch": peer})
            yield race.row("FC, {} x {} x {}".format(*sizes), "ours", "PyTorch", 1.05)


def steps(folder: Path) -> Iterator[Row]:
    for work, problem, peers, repeats, target in _STEPS:
        if peers is _CAFFE2 and not can_race_old_systems(f"{work}, against Caffe2"):
            continue
        start = functools.partial(remote, folder=folder, repeats=repeats)
        with contextlib.ExitStack() as running:
            ours, losses = running.enter_context(
                start("blobnet", "train_with_caffe2.py", "blobnet", problem)
            )
            contestants = {"ours": ours}
            for name, program in peers.items():
                contestants[name], expected = running.enter_context(start(*program, problem))
                # Caffe2's Adam counts its first step as the second, so its steps start smaller.
                checked = 5 if peers is _CAFFE2 else 1
                np.testing.assert_allclose(losses[:checked], expected[:checked], rtol=1e-4)
                assert peers is _CAFFE2 or losses[0] > losses[-1] > expected[-1] * 0.9
            race = Race(contestants)
        for place, name in enumerate(sorted(peers, key=race.median)):
            yield race.row(work, "ours", name, None if place else target)


def twins(folder: Path) -> Iterator[Row]:
    """Each starts from its own random weights. tests/api/nn/ compares them step by step."""
    start = functools.partial(remote, folder=folder, repeats=20)
    for work, name, target in [("character GPT", "char_gpt", 0.7), ("LSTM", "char_lstm", 1.0)]:
        with (
            start("blobnet", "train_twin.py", "blobnet", name) as (ours, losses),
            start("torch", "train_twin.py", "torch", name) as (peer, expected),
        ):
            np.testing.assert_allclose(losses[-20:].mean(), expected[-20:].mean(), rtol=0.02)
            race = Race({"ours": ours, "PyTorch eager": peer})
            yield race.row(f"A step of the {work}", "ours", "PyTorch eager", target)


def checkpointing(folder: Path) -> Iterator[Row]:
    """Each round is 100 steps, with a save at the first that finishes behind the others."""
    sys.path.insert(0, str(PROGRAMS))
    from train_with_caffe2 import prepare

    blobnet.alias_caffe2()
    blobnet.workspace.ResetWorkspace()
    model, step = prepare("large")
    names = [
        f"{name}{end}" for name in model.params for end in ("", "_first_moment", "_second_moment")
    ]
    blobs = blobnet.workspace.C.Workspace.current.blobs
    state, numbers = {name: blobs[name].tensor().data for name in names}, itertools.count()

    with blobnet.Checkpointer(folder / "run", every=100, keep=2) as run:

        def with_checkpoints() -> None:
            for _ in range(100):
                step()
                run.save(next(numbers), state)
            run.wait()

        contestants = {
            "with": Contestant(with_checkpoints),
            "without": Contestant(lambda: [step() for _ in range(100)]),
        }
        race = Race(contestants)
    yield race.row(
        "100 steps of the large MLP with a background checkpoint", "with", "without", 1.05
    )


_FIRST_STEP = """
import sys, time
start = time.perf_counter()
import blobnet, digits
data = blobnet.load(sys.argv[1])
blobnet.train(digits.net, digits.init, until=int(sys.argv[2]), data=data, batch_size=32)
print(time.perf_counter() - start)
"""


def first_use(folder: Path) -> Iterator[Row]:
    """From the first import to the end of the demo's first step."""
    examples = Path(__file__).parents[1] / "examples"
    write = "import sys, blobnet, digits; blobnet.save(sys.argv[1], digits.dataset()[0])"
    subprocess.check_call([sys.executable, "-c", write, folder / "digits.minidb"], cwd=examples)

    def seconds(cache: str, until: int = 1) -> float:
        command = [sys.executable, "-c", _FIRST_STEP, folder / "digits.minidb", str(until)]
        return float(
            subprocess.check_output(
                command, cwd=examples, env=os.environ | {"NUMBA_CACHE_DIR": cache}
            )
        )

    cold, warm = [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(seconds(cache))
            warm += seconds(cache), seconds(cache)
    for state, times, limit in [("an empty", cold, 10), ("a warm", warm, 1.5)]:
        work = f"The demo's first step, on {state} kernel cache"
        yield against_limit(work, statistics.median(times), limit)
