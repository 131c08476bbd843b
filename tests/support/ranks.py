"""Real MPI ranks, on loopback."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from support import processes

_ON_LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
_TRANSPORT = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}

_PRELUDE = """
import json, os, sys, warnings
import numpy as np
from mpi4py import MPI
import blobnet
rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size

def tell(value):
    with open(os.path.join(os.environ["TOLD"], str(rank)), "a") as file:
        print(json.dumps(value), file=file)

def failure_of(call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except blobnet.Error as error:
        return f"{type(error).__name__}: {error}"
"""


def on_ranks(count, script, *arguments, check=True, first=""):
    """Run a script on `count` ranks, and give for each the list of what it passed to `tell`.

    The script has `blobnet`, `np`, `MPI`, `rank`, `size`, `tell` and `failure_of`. Unless
    `check`, the finished launcher is given too. The line `first` runs before any import.
    """
    pytest.importorskip("mpi4py")
    launcher = shutil.which("mpiexec", path=os.path.dirname(sys.executable))
    if launcher is None:
        pytest.skip("this environment has no mpiexec: pip install mpich")
    command = processes.command(first + _PRELUDE + textwrap.dedent(script), arguments)
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [launcher, *_ON_LOOPBACK, "-n", str(count), *command],
            capture_output=True,
            text=True,
            timeout=200,
            env=processes.environment() | _TRANSPORT | {"TOLD": folder},
        )
        told = [_told(Path(folder, str(rank))) for rank in range(count)]
    assert not (check and done.returncode), done.stdout + done.stderr
    return told if check else (told, done)


def _told(path):
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
