"""One picture through the zoo's models and PaddleOCR's detector, beside other runtimes."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import blobnet
from benchmarks.racing import Race, Row
from benchmarks.remote import SHARED, remote
from benchmarks.states import Arrays
from blobnet import utils

ZOO = SHARED / "samples" / "zoo"


def zoo_model(name: str, folder: Path) -> tuple[blobnet.Net, Arrays, list[Path]]:
    """Give the graph, random weights that keep activations in range, and both as files."""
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
    return net, weights, files


def as_onnx(net: blobnet.Net, weights: Arrays, path: Path) -> Path:
    """Translate the operators of ResNet-50."""
    from onnx import TensorProto, helper, numpy_helper

    nodes, latest = [], {}
    for number, op in enumerate(net.Proto().op):
        given, inputs = utils.ArgsToDict(op.arg), [latest.get(name, name) for name in op.input]
        kind = {"SpatialBN": "BatchNormalization", "Sum": "Add", "FC": "Gemm"}.get(op.type, op.type)
        how: dict[str, Any] = {"epsilon": given["epsilon"]} if "epsilon" in given else {}
        if "kernel" in given:
            kernel, stride, pad = given["kernel"], given.get("stride", 1), given.get("pad", 0)
            how = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        if kind == "Gemm":
            nodes.append(helper.make_node("Flatten", inputs[:1], ["flat"]))
            inputs[0], how = "flat", {"transB": 1}
        latest[op.output[0]] = f"value{number}"
        nodes.append(helper.make_node(kind, inputs, [latest[op.output[0]]], **how))
    ports = [(net.Proto().external_input[0], [1, 3, 224, 224]), (nodes[-1].output[0], [1, 1000])]
    first, last = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in ports
    )
    constants = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "model", first, last, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    path.write_bytes(model.SerializeToString())
    return path


def _race(
    work: str,
    peer: str,
    ours: list[Path],
    theirs: list[Path],
    size: int,
    target: float,
    folder: Path,
) -> Row:
    picture, system = folder / "picture.npy", peer.lower().replace(" ", "")
    np.save(picture, np.random.default_rng(0).uniform(-1, 1, (1, 3, size, size)).astype(np.float32))
    start = functools.partial(remote, folder=folder, repeats=6)
    with (
        start("blobnet", "predict.py", "blobnet", picture, *ours) as (mine, result),
        start(system, "predict.py", system, picture, *theirs) as (other, expected),
    ):
        np.testing.assert_allclose(result, expected, rtol=2e-3, atol=1e-4 * expected.max())
        return Race({"ours": mine, peer: other}).row(work, "ours", peer, target)


def predictions(folder: Path) -> Iterator[Row]:
    net, weights, files = zoo_model("resnet50", folder)
    exported = [as_onnx(net, weights, folder / "model.onnx")]
    yield _race("ResNet-50, one picture", "ONNX Runtime", files, exported, 224, 1.6, folder)
    for name, size in [("SqueezeNet", 227), ("ShuffleNet", 224)]:
        *_, files = zoo_model(name.lower(), folder)
        yield _race(f"{name}, one picture", "Caffe2", files, files, size, 0.7, folder)
    files = [
        SHARED / "samples/paddle/ppocr_det" / f"inference.{end}" for end in ("pdmodel", "pdiparams")
    ]
    yield _race("ppocr_det on 640x640", "Paddle", files, files, 640, 1.0, folder)
