"""Usage: python tools/check-exports.py SHARED

Exports the zoo's graphs and the Paddle samples, runs them in ONNX Runtime, and compares with the
answers that were recorded from Caffe2 and Paddle.
"""

import json
import runpy
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import blobnet

# By the suite's name for each case: its graph, the gain of its weights, and its pictures.
ZOO = {
    "squeezenet": ("squeezenet", 1.0, 2, 227),
    "squeezenet_at_224": ("squeezenet", 1.0, 1, 224),
    "alexnet": ("bvlc_alexnet", 1.0, 1, 224),
    "inception_v1": ("inception_v1", 0.95, 1, 224),
    "resnet50": ("resnet50", 0.7, 1, 224),
    "shufflenet": ("shufflenet", 0.6, 1, 224),
}


def answers(path: Path, *inputs: np.ndarray) -> list[np.ndarray]:
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    assert not any(isinstance(port.shape[0], int) for port in session.get_inputs()), "a fixed batch"
    return session.run(None, {x.name: y for x, y in zip(session.get_inputs(), inputs, strict=True)})


def zoo(shared: Path, out: Path) -> Iterator[str]:
    blobnet.alias_caffe2()
    suite = runpy.run_path(str(shared / "conformance/zoo.py"))
    recorded = np.load(shared / "conformance/zoo.expected.npz")
    for name, (model, gain, rows, size) in ZOO.items():
        graph = suite["read_graph"](model)
        blobnet.onnx.save(out, graph, dict(suite["weights"](model, graph, gain, 0)))
        (got,) = answers(out, suite["pictures"](rows, size, 1))
        is_softmax = graph.op[-1].type == "Softmax"
        wanted = recorded[f"case_{name}::{'log_output' if is_softmax else 'scores'}"]
        got = np.log(got) if is_softmax else got
        np.testing.assert_allclose(got, wanted, *suite["TOLERANCE"], err_msg=name, strict=True)
        yield name


def paddle(shared: Path, out: Path) -> Iterator[str]:
    folder = shared / "samples/paddle"
    for case in json.loads((folder / "cases.json").read_text())["models"]:
        if (how := case["load"])["loddable"]:
            continue
        blobnet.onnx.save(out, *(folder / how[x] for x in ("dir", "model", "params") if x in how))
        for run in (np.load(folder / name) for name in case["runs"]):
            inputs = (run[f"in{n}"] for n in range(len(case["feeds"])))
            for n, got in enumerate(answers(out, *inputs)):
                tolerance = case["rtol"], case["atol"]
                np.testing.assert_allclose(got, run[f"out{n}"], *tolerance, strict=True)
        yield case["name"]


def main(shared: Path) -> None:
    onnxruntime.disable_telemetry_events()
    with tempfile.TemporaryDirectory() as folder:
        for check in (zoo, paddle):
            print("Exported and right:", *check(shared, Path(folder, "out.onnx")))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
