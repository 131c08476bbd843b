"""Serving ONNX files beside ONNX Runtime: the speed, the first answer, and the memory."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import onnx_files
from benchmarks.racing import Contestant, Race, Row, against_limit
from benchmarks.remote import PROGRAMS, remote

_PEER = "ONNX Runtime"
# The requests of a round, by their name in `serve_onnx.py`, and how many they are.
_RACES = [
    ("ResNet-50, one picture", onnx_files.resnet50, "picture", 1, 1.1),
    ("MiniLM, 8 x 128 tokens", onnx_files.minilm, "batch", 1, 1.1),
    ("MiniLM, a query of 6 to 37 tokens", onnx_files.minilm, "queries", 32, 1.5),
    ("distilgpt2, a token", onnx_files.distilgpt2, "tokens", 64, 1.25),
    (
        "distilgpt2 from the tracing exporter, a token",
        functools.partial(onnx_files.distilgpt2, traced=True),
        "tokens",
        64,
        1.25,
    ),
    ("The piper voice, 40 phonemes", onnx_files.piper, "speech", 8, 1.5),
]


def onnx_models(folder: Path) -> Iterator[Row]:
    for work, model, requests, count, target in _RACES:
        start = functools.partial(remote, folder=folder, repeats=max(1, 4 // count), items=count)
        with (
            start("blobnet", "serve_onnx.py", "blobnet", requests, model()) as (ours, result),
            start("onnxruntime", "serve_onnx.py", "onnxruntime", requests, model()) as (
                peer,
                right,
            ),
        ):
            np.testing.assert_allclose(result, right, rtol=0, atol=1e-3 * np.abs(right).max())
            yield Race({"ours": ours, _PEER: peer}).row(work, "ours", _PEER, target)


def _measured(code: str, *arguments: object, **environment: str) -> list[float]:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    printed = subprocess.check_output(command, cwd=PROGRAMS, env=os.environ | environment)
    return list(map(float, printed.split()))


_FIRST_SIGHT = """
import sys, time, serve_onnx
system, requests, path = sys.argv[1:]
model = vars(serve_onnx)["with_" + system](path)
vars(serve_onnx)["warm_up_" + requests](model)
requests = vars(serve_onnx)[requests]()
start = time.perf_counter()
requests(model)
print(time.perf_counter() - start)
"""


def _first_sight(system: str, requests: str, path: Path, count: int) -> Contestant:
    return Contestant(
        lambda: _measured(_FIRST_SIGHT, system, requests, path)[0] / count, times_itself=True
    )


def new_shapes(folder: Path) -> Iterator[Row]:
    """Each round is a new process, which has been warmed up on other shapes than it is timed on."""
    for work, model, requests, count, target in _RACES:
        if requests in ("queries", "tokens"):
            contestants = {
                name: _first_sight(system, requests, model(), count)
                for name, system in [("ours", "blobnet"), (_PEER, "onnxruntime")]
            }
            yield Race(contestants, rounds=7).row(
                f"{work}, no shape seen before", "ours", _PEER, target
            )


_FIRST_ANSWER = """
import sys, time
start = time.perf_counter()
import serve_onnx
serve_onnx.with_blobnet(sys.argv[1])(*serve_onnx.sentences(1, 12))
print(time.perf_counter() - start)
"""


def first_answer(folder: Path) -> Iterator[Row]:
    """From the first import to the answer."""
    cold, warm = [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory(dir=folder) as cache:
            for times in (cold, warm, warm):
                times += _measured(_FIRST_ANSWER, onnx_files.minilm(), NUMBA_CACHE_DIR=cache)
    for state, times, limit in [("an empty", cold, 20), ("a warm", warm, 2.5)]:
        work = f"MiniLM's first answer, on {state} kernel cache"
        yield against_limit(work, statistics.median(times), limit)


_PEAK = """
def peak():
    status = dict(line.split(":") for line in open("/proc/self/status"))
    print(int(status["VmHWM"].split()[0]) / 1024)
"""
_SERVING = """
import sys, serve_onnx
system, requests, path = sys.argv[1:]
requests, model = vars(serve_onnx)[requests](), vars(serve_onnx)["with_" + system](path)
for _ in range(3):
    requests(model)
peak()
"""
_MANY_SHAPES = """
import sys, numpy as np, serve_onnx
predict = serve_onnx.with_blobnet(sys.argv[1])
# The largest comes first, so that buffers have their full size from the start.
shapes = [(20, 502), *((1 + n % 20, n * 7 % 503) for n in range(10_000))]
assert len(set(shapes[1:])) == 10_000
for number, (new, old) in enumerate(shapes):
    cache = [np.zeros((1, 2, old, 16), "f4")] * 4
    predict(np.ones((1, new), np.int64), np.ones((1, old + new), np.int64), *cache)
    if number in (1000, 10_000):
        peak()
"""


def serving_memory(folder: Path) -> Iterator[Row]:
    """The most memory that the whole process ever holds, from its start."""
    for work, model, requests, *_ in _RACES:
        # The first run may have to compile.
        _, ours, theirs = (
            _measured(_PEAK + _SERVING, system, requests, model())[0]
            for system in ("blobnet", "blobnet", "onnxruntime")
        )
        yield Row(f"Memory: {work}", _PEER, ours, theirs, ours / theirs, 1.5, "MiB")
    early, late = _measured(_PEAK + _MANY_SHAPES, onnx_files.tiny_gpt2())
    work = "Memory: a tiny GPT-2 after 10,000 different shapes"
    yield Row(work, "after 1,000", late, early, late / early, 1.05, "MiB")
