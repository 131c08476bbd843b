"""Data-parallel training: two MPI ranks beside one, on the same global batch."""

import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.racing import Contestant, Race, Row
from blobnet import caffe2_pb2, core, utils

_ON_LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
_TRANSPORT = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
_PROGRAM = Path(__file__).parent / "programs" / "train_on_ranks.py"


def launch(count: int, *arguments: str | Path) -> bytes:
    """Run Python on ranks of this host, and give what they print."""
    launcher = [Path(sys.executable).with_name("mpiexec"), *_ON_LOOPBACK, "-n", str(count)]
    command = [*launcher, sys.executable, *arguments]
    return subprocess.check_output(command, env=os.environ | _TRANSPORT)


def ranks(folder: Path) -> Iterator[Row]:
    """Each round is a new job, since a rank that waits for its turn would keep a core busy."""
    _write_pictures(folder / "pictures")
    trained = []

    def seconds_a_step(count: int) -> float:
        launch(count, _PROGRAM, folder)
        with np.load(folder / "result.npz") as result:
            trained.append(result["weights"])
            return float(result["seconds"])

    def check(_: float) -> None:
        # A step moves a weight by about 1e-4. Adam magnifies the rounding of the few gradients
        # that are nearly zero, so the mean is compared.
        assert np.abs(trained[-1] - trained[0]).mean() < 1e-6

    contestants = {
        name: Contestant(functools.partial(seconds_a_step, count), check=check, times_itself=True)
        for name, count in [("one rank", 1), ("two ranks", 2)]
    }
    work = "Adam step, LeNet, global batch 512, on two single-threaded ranks"
    yield Race(contestants, rounds=5).row(work, "two ranks", "one rank", 0.666)


def _write_pictures(path: Path) -> None:
    rng = np.random.default_rng(0)
    transaction = core.C.create_db("minidb", path, core.C.Mode.new).new_transaction()
    for number in range(2001):
        row = rng.standard_normal((1, 28, 28), np.float32), np.array(number % 10, np.int32)
        tensors = map(utils.NumpyArrayToCaffe2Tensor, row)
        transaction.put(str(number), caffe2_pb2.TensorProtos(protos=tensors).SerializeToString())
    transaction.commit()
