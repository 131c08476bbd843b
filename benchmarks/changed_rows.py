"""Steps that store only the rows that changed, beside full ones, on 1 GiB of tables and moments."""

import contextlib
import copy
import functools
import itertools
import os
import shutil
import socket
import socketserver
import statistics
import sys
import threading
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np

import blobnet
from benchmarks import states
from benchmarks.racing import Contestant, Race, Row
from blobnet.db import drivers

_TABLES, _ROWS, _WIDTH = 4, 1 << 19, 64
_OURS, _FULL = "changed rows", "a full step"
# Enough for patches to be merged several times, and for every row to be written again.
_STEPS, _STEPS_IN_S3 = 100, 20


class Recommender:
    """A row's chance of being drawn falls as one over its rank. The popular ones lie scattered."""

    def __init__(self) -> None:
        self._random = random = np.random.default_rng(0)
        self._by_rank = random.permutation(_ROWS)
        names = (f"{kind}{n}" for n in range(_TABLES) for kind in ("table", "moment"))
        self.state = {name: random.random((_ROWS, _WIDTH), np.float32) for name in names}
        self.size = sum(array.nbytes for array in self.state.values())

    def train(self) -> None:
        """Give a hundredth of each table's rows a step of Adagrad."""
        for table, moment in zip(*[iter(self.state.values())] * 2, strict=True):
            ranks = (_ROWS ** self._random.random(_ROWS // 25)).astype(int) - 1
            firsts = np.sort(np.unique(ranks, return_index=True)[1])[: _ROWS // 100]
            rows = self._by_rank[ranks[firsts]]
            gradient = self._random.standard_normal((_ROWS // 100, _WIDTH), np.float32)
            moment[rows] += gradient**2
            table[rows] -= 0.1 * gradient / np.sqrt(moment[rows])

    def train_densely(self) -> None:
        for array in self.state.values():
            array *= 1.001


def _saver(
    model: Recommender, location: str, train: Callable[[], None], reuse: bool
) -> tuple[Contestant, blobnet.Checkpointer]:
    """Old steps are deleted outside the timing, since that costs a full step the most."""
    run = blobnet.Checkpointer(location, reuse_unchanged=reuse, background=False)
    steps = itertools.count()

    def prepare() -> None:
        train()
        for name in drivers.at(location, "minidb").list(location)[:-1]:
            drivers.at(location, "minidb").delete(f"{location}/{name}")
        os.sync()

    return Contestant(lambda: run.save(next(steps), model.state), prepare), run


def _restores(state: dict[str, np.ndarray], ours: str, full: str, when: str) -> Iterator[Row]:
    blobnet.save(full, state)
    check = functools.partial(states.check_equal, state=state)
    live = {name: np.zeros_like(array) for name, array in state.items()}
    for verb, into in {"Restore": live, "Load": None}.items():
        load = functools.partial(blobnet.load, into=into)
        race = {
            name: Contestant(functools.partial(load, location), check=check)
            for name, location in {_OURS: ours, _FULL: full}.items()
        }
        yield Race(race, rounds=5).row(f"{verb} {when}", _OURS, _FULL, 1.5)


def _on_disk(folder: Path) -> Iterator[Row]:
    model = Recommender()
    ours, _ = _saver(model, f"{folder}/rows", model.train, reuse=True)
    full, _ = _saver(model, f"{folder}/full", lambda: None, reuse=False)
    ours.time()
    times, full_times, most = [], [], 0
    largest, its_state = folder / "largest.shards", copy.deepcopy(model.state)
    for step in range(_STEPS):
        times.append(ours.time())
        if (size := states.size_of(newest := max((folder / "rows").iterdir()))) > most:
            most = size
            shutil.rmtree(largest, ignore_errors=True)
            shutil.copytree(newest, largest, copy_function=os.link)
            for name, array in model.state.items():
                its_state[name][...] = array
        if step % 20 == 0:
            # The best of a few in a row. The first ones after a pause fault in fresh pages for the
            # cache, which on a virtual machine can take five times as long as the save.
            full_times.append(min(full.time() for _ in range(4)))
    mean, peer = 1000 * statistics.mean(times), 1000 * statistics.median(full_times)
    work = "Save 1 GiB of tables in which 1% of the rows changed"
    yield Row(work, _FULL, mean, peer, mean / peer, 0.35)
    yield from _restores(its_state, str(largest), f"{folder}/plain", "it with the most patches")

    race = {
        name: _saver(model, f"{folder}/dense{reuse}", model.train_densely, reuse)[0]
        for name, reuse in {_OURS: True, _FULL: False}.items()
    }
    yield Race(race, rounds=9).row("Save it when every row changed", _OURS, _FULL, 1.05)


@contextlib.contextmanager
def _counting_uploads() -> Iterator[list[int]]:
    """Send S3's traffic through a relay, and give the sizes of all that goes to the server."""
    behind, sizes = urllib.parse.urlsplit(os.environ["AWS_ENDPOINT_URL"]), list[int]()

    def relay(source: socket.socket, target: socket.socket, sent: list[int]) -> None:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                sent.append(len(data))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def serve(client: socket.socket, *_: object) -> None:
        with socket.create_connection((behind.hostname, behind.port)) as server:
            threading.Thread(target=relay, args=(server, client, []), daemon=True).start()
            relay(client, server, sizes)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), serve) as front:
        front.daemon_threads = True
        threading.Thread(target=front.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{front.server_address[1]}"
        with mock.patch.dict(os.environ, AWS_ENDPOINT_URL=address):
            yield sizes
        front.shutdown()


def _in_s3(prefix: str) -> Iterator[Row]:
    model = Recommender()
    with _counting_uploads() as sizes:
        ours, run = _saver(model, f"{prefix}/rows", model.train, reuse=True)
        ours.time()
        first = sum(sizes)
        for _ in range(_STEPS_IN_S3):
            ours.time()
        each = (sum(sizes) - first) / _STEPS_IN_S3
    yield Row("Upload such a step to S3", _FULL, each / 1e6, first / 1e6, each / first, 0.05, "MB")
    race = {_FULL: _saver(model, f"{prefix}/full", lambda: None, reuse=False)[0], _OURS: ours}
    yield Race(race, rounds=3).row("Save such a step in S3", _OURS, _FULL)
    states.check_equal(run.restore().state, model.state)


def changed_rows(folder: Path) -> Iterator[Row]:
    yield from _on_disk(folder)
    if bucket := os.environ.get("BLOBNET_BUCKET"):
        yield from _in_s3(f"{bucket}/{folder.name}")
    else:
        print("No S3 rows: there is no server. Run this under tools/with-s3.", file=sys.stderr)
