"""One fully connected layer: `multiply.py blobnet|torch ROWS INPUTS OUTPUTS`."""

import sys

import numpy as np
from serving import serve


def with_blobnet(x, w, b):
    import blobnet

    ws, net = blobnet.Workspace({"x": x, "w": w, "b": b}), blobnet.Net()
    net.FC(["x", "w", "b"], "y")
    ws.run(net)
    serve(lambda: ws.run(net), lambda: ws["y"])


def with_torch(*arrays):
    import torch

    x, w, b = map(torch.tensor, arrays)
    y = torch.addmm(b, x, w.T)
    serve(lambda: torch.addmm(b, x, w.T, out=y), y.numpy)


if __name__ == "__main__":
    rows, inputs, outputs = map(int, sys.argv[2:])
    shapes, rng = [(rows, inputs), (outputs, inputs), (outputs,)], np.random.default_rng(0)
    globals()["with_" + sys.argv[1]](*(rng.standard_normal(shape, "f4") for shape in shapes))
