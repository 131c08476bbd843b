"""Training steps beside Caffe2 and PyTorch; and what background checkpoints cost a run."""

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
from benchmarks.racing import Contestant, Race, Row
from benchmarks.remote import remote

_STEPS = [
    ("Adam step, MLP 64-64-10, batch 32", "small", "caffe2", 2000, 0.8),
    ("Adam step, MLP 784-1024-1024-10, batch 256", "large", "torch", 10, 1.0),
    ("Adam step, LeNet, batch 64", "lenet", "torch", 10, 1.0),
    ("Adagrad step, table 1,000,000x64, 2,048 bags of 40", "sparse", "caffe2", 16, 0.8),
]
_PEERS = {"caffe2": "Caffe2", "torch": "PyTorch eager, fused Adam"}


def steps(folder: Path) -> Iterator[Row]:
    for work, problem, system, repeats, target in _STEPS:
        start = functools.partial(remote, folder=folder, repeats=repeats)
        theirs = ["caffe2", problem] if system == "caffe2" else [problem]
        with (
            start("blobnet", "train_with_caffe2.py", "blobnet", problem) as (ours, losses),
            start(system, f"train_with_{system}.py", *theirs) as (peer, expected),
        ):
            # Caffe2's Adam counts its first step as the second, so its steps start smaller.
            checked, tolerance = (5, 1e-4) if system == "caffe2" else (1, 1e-4)
            np.testing.assert_allclose(losses[:checked], expected[:checked], rtol=tolerance)
            assert system == "caffe2" or losses[0] > losses[-1] > expected[-1] * 0.9
            yield Race({"ours": ours, _PEERS[system]: peer}).row(
                work, "ours", _PEERS[system], target
            )


def checkpointing(folder: Path) -> Iterator[Row]:
    """Each round is 100 steps, with a save at the first that finishes behind the others."""
    sys.path.insert(0, str(Path(__file__).parent / "programs"))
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
        middle = statistics.median(times)
        yield Row(
            f"The demo's first step, on {state} numba cache",
            "the limit",
            middle,
            limit,
            middle / limit,
            1.0,
            "s",
        )
