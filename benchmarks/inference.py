"""One picture through the zoo's models and PaddleOCR's detector, beside their own runtimes."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import blobnet
from benchmarks.racing import Race, Row
from benchmarks.remote import SHARED, can_race_old_systems, remote

ZOO = SHARED / "samples" / "zoo"


def zoo_model(name: str, folder: Path) -> list[Path]:
    """Give the files of the graph, and of random weights that keep activations in range."""
    net = blobnet.Net.load(next(ZOO.glob(f"{name}.pb*")))
    shapes, rng = (
        json.loads((ZOO / "parameter_shapes.json").read_text())[name],
        np.random.default_rng(0),
    )
    weights = {}
    for op in net.Proto().op:
        for slot, blob in enumerate(op.input):
            if blob in shapes:
                noise = rng.uniform(-1, 1, shapes[blob])
                if op.type in ("Conv", "FC") and slot == 1:
                    noise *= (3 / noise[0].size) ** 0.5
                else:
                    noise = noise / 10 + (op.type == "SpatialBN" and slot in (1, 4))
                weights[blob] = noise.astype(np.float32)
    data, init = net.Proto().op[0].input[0], blobnet.Net("init")
    net.Proto().external_input[:] = [data, *weights]
    for blob, value in {data: np.zeros(1, np.float32), **weights}.items():
        init.Const(value, blob)
    files = [folder / "predict_net.pb", folder / "init_net.pb"]
    net.save(files[0])
    init.save(files[1])
    return files


def _race(work: str, peer: str, files: list[Path], size: int, target: float, folder: Path) -> Row:
    picture, system = folder / "picture.npy", peer.lower()
    np.save(picture, np.random.default_rng(0).uniform(-1, 1, (1, 3, size, size)).astype(np.float32))
    start = functools.partial(remote, folder=folder, repeats=6)
    with (
        start("blobnet", "predict.py", "blobnet", picture, *files) as (mine, result),
        start(system, "predict.py", system, picture, *files) as (other, expected),
    ):
        np.testing.assert_allclose(result, expected, rtol=2e-3, atol=1e-4 * expected.max())
        return Race({"ours": mine, peer: other}).row(work, "ours", peer, target)


def predictions(folder: Path) -> Iterator[Row]:
    if not can_race_old_systems("the models of Caffe2 and Paddle"):
        return
    for name, size in [("SqueezeNet", 227), ("ShuffleNet", 224)]:
        files = zoo_model(name.lower(), folder)
        yield _race(f"{name}, one picture", "Caffe2", files, size, 0.7, folder)
    files = [
        SHARED / "samples/paddle/ppocr_det" / f"inference.{end}" for end in ("pdmodel", "pdiparams")
    ]
    yield _race("ppocr_det on 640x640", "Paddle", files, 640, 1.0, folder)
