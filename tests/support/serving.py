"""Models to serve, and ways to damage their files."""

import contextlib
import tracemalloc
import warnings

import numpy as np

import blobnet
from support.storage import DATA

PADDLE = DATA / "paddle"


def recorded(name):
    """Give the input of a Paddle sample, and the outputs that Paddle gave."""
    run = dict(np.load(PADDLE / f"expected/{name}.0.npz"))
    lod = [run[key].tolist() for key in sorted(run) if key.startswith("in0_lod")]
    outputs = [run[key] for key in ("out0", "out1") if key in run]
    return blobnet.LoDTensor(run["in0"], lod) if lod else run["in0"], outputs


def small_model():
    """Give a net from `data` of shape [N, 2, 3, 3] to `y`, and its parameters."""
    rng, net = np.random.default_rng(0), blobnet.Net()
    net.Conv(["data", "w"], "conv", kernel=3)
    net.SpatialBN(["conv", "s", "b", "m", "v"], "norm", is_test=1).Copy([], "copy").Relu([], "y")
    shapes = {"w": (4, 2, 3, 3), "s": 4, "b": 4, "m": 4, "v": 4}
    return net, {name: rng.uniform(0.5, 1, shape).astype("f4") for name, shape in shapes.items()}


def pictures(count=2, size=3):
    return np.random.default_rng(count).normal(size=(count, 2, size, size)).astype("f4")


def expected_for(data):
    net, parameters = small_model()
    ws = blobnet.Workspace(parameters | {"data": data})
    ws.run(net)
    return ws["y"]


def refusals_under_damage(file, attempt, trials=150):
    """Count the flips and cuts that raise `blobnet.Error`. None may raise more, or hog memory."""
    whole, rng, refused = file.read_bytes(), np.random.default_rng(0), 0
    attempt()
    tracemalloc.start()
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as cleanup:
        cleanup.callback(tracemalloc.stop)
        for trial, at in enumerate(rng.integers(0, len(whole), trials)):
            flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :]
            file.write_bytes(flipped if trial % 4 else whole[:at])
            try:
                attempt()
            except blobnet.Error:
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 100e6
    file.write_bytes(whole)
    return refused
