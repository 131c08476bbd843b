"""Real ranks on loopback: MPI's, torch.distributed's and jax.distributed's."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import processes
from support.hosts import LOOPBACK

_ON_LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
_TRANSPORT = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}

_MPI = """
from mpi4py import MPI
import blobnet
rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
"""
_TORCH = """
import blobnet, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
"""
_JAX = """
import blobnet, jax
rank, size = int(os.environ["JAX_RANK"]), int(os.environ["JAX_SIZE"])
jax.config.update("jax_cpu_collectives_implementation", "gloo")
if size > 1:
    jax.distributed.initialize(
        os.environ["JAX_ADDRESS"], size, rank, cluster_detection_method="deactivate",
        coordinator_bind_address=os.environ["JAX_ADDRESS"], heartbeat_timeout_seconds=20,
    )
"""
_PRELUDE = """
import json, os, sys, warnings
import numpy as np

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
    command = processes.command(first + _PRELUDE + _MPI + textwrap.dedent(script), arguments)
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


def on_torch(count, script, *arguments, check=True, hosts=None):
    """As `on_ranks`, on gloo, with `torch` and `dist`. The environment is that of torchrun.

    Unless `check`, the finished processes are given too. No launcher ends those that are left.
    """
    pytest.importorskip("torch")
    first = (hosts := hosts or [LOOPBACK] * count)[0]
    job = {"MASTER_ADDR": first.address, "MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    job |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    job |= {"GLOO_SOCKET_IFNAME": first.interface}
    each = [job | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]
    return _side_by_side(hosts, each, _TORCH + textwrap.dedent(script), arguments, check)


def on_jax(count, script, *arguments, devices=2, check=True, hosts=None):
    """As `on_torch`, with `jax`. Each process has that many `devices`."""
    pytest.importorskip("jax")
    first = (hosts := hosts or [LOOPBACK] * count)[0]
    job = {"JAX_ADDRESS": f"{first.address}:{free_port()}", "JAX_SIZE": str(count)}
    job |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    each = [job | {"JAX_RANK": str(rank)} for rank in range(count)]
    return _side_by_side(hosts, each, _JAX + textwrap.dedent(script), arguments, check)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _side_by_side(hosts, environments, script, arguments, check):
    command = processes.command(_PRELUDE + script, arguments)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(environments)) as pool:

        def run(host, own):
            environment = processes.environment() | own | {"TOLD": folder}
            return subprocess.run(
                [*host.entry, *command],
                capture_output=True,
                text=True,
                timeout=400,
                env=environment,
            )

        done = list(pool.map(run, hosts, environments))
        told = [_told(Path(folder, str(rank))) for rank in range(len(done))]
    failures = [each.stdout + each.stderr for each in done if each.returncode]
    assert not (check and failures), "\n".join(failures)
    return told if check else (told, done)


def _told(path):
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
