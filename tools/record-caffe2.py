"""Record the training nets that Caffe2 builds from the operators' examples, and what they give.

    PYTHONPATH=tests python tools/record-caffe2.py PYTHON_WITH_CAFFE2

The result is tests/data/caffe2/training_nets.npz. For each case it has `CASE/net`, the blobs
`CASE/given/NAME`, and the gradients `CASE/expected/NAME`. This file runs under both Pythons.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

RECORDING = Path(__file__).resolve().parents[1] / "tests/data/caffe2/training_nets.npz"


def write_forward_nets(path):
    from blobnet.runtime.graph.definitions import without_source_lines
    from support.caffe2_cases import all_cases

    arrays = {}
    for case, (net, inputs) in all_cases().items():
        proto = without_source_lines(net.Proto())
        arrays[f"{case}/net"] = np.frombuffer(proto.SerializeToString(), np.uint8)
        arrays.update({f"{case}/given/{name}": value for name, value in inputs.items()})
    np.savez(path, **arrays)


def train_with_caffe2(serialized, given):
    """Differentiate a random mix of the last operator's results, as a script would."""
    from caffe2.proto import caffe2_pb2
    from caffe2.python import core, workspace

    def run(net):
        workspace.ResetWorkspace()
        for name, value in given.items():
            workspace.FeedBlob(name, value)
        workspace.RunNetOnce(net)

    net = core.Net(caffe2_pb2.NetDef.FromString(serialized))
    inputs, outputs = list(given), list(net.Proto().op[-1].output)
    run(net)
    is_split = net.Proto().op[-1].type == "Split"
    results = ["loss"] if "loss" in outputs else outputs if is_split else outputs[:1]
    random = np.random.RandomState(0)
    for name in results:
        y = workspace.FetchBlob(name)
        given[f"{name}_mix"] = np.asarray(random.standard_normal(y.shape), y.dtype)
        net.Mul([name, f"{name}_mix"], f"{name}_mixed")
    found = net.AddGradientOperators([f"{name}_mixed" for name in results])
    run(net)
    gradients = [found[name] for name in inputs if name in found]
    names = [blob for g in gradients for blob in (g if isinstance(g, tuple) else [g])]
    arrays = {f"expected/{name}": workspace.FetchBlob(name) for name in names}
    arrays = {name: x for name, x in arrays.items() if isinstance(x, np.ndarray)}
    arrays.update({f"given/{name}": value for name, value in given.items()})
    return {"net": np.frombuffer(net.Proto().SerializeToString(), np.uint8), **arrays}


def record(forward_nets):
    cases, recorded = dict(np.load(forward_nets)), {}
    for case in [key.removesuffix("/net") for key in cases if key.endswith("/net")]:
        prefix = f"{case}/given/"
        given = {k.removeprefix(prefix): x for k, x in cases.items() if k.startswith(prefix)}
        try:
            arrays = train_with_caffe2(cases[f"{case}/net"].tobytes(), given)
        except Exception as error:
            print(f"Caffe2 refuses {case}: {' '.join(str(error).split()):.150}")
        else:
            recorded.update({f"{case}/{name}": x for name, x in arrays.items()})
    np.savez_compressed(RECORDING, **recorded)


if sys.argv[1] == "--in-caffe2":
    record(sys.argv[2])
else:
    with tempfile.TemporaryDirectory() as scratch:
        write_forward_nets(forward := Path(scratch, "forward.npz"))
        subprocess.run([sys.argv[1], "-E", __file__, "--in-caffe2", forward], check=True)
