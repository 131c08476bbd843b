"""Export a model as an init net and a predict net (`caffe2.python.predictor.mobile_exporter`)."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from blobnet._caffe2._objects import as_message
from blobnet.runtime.graph import dataflow
from blobnet.runtime.graph.definitions import without_source_lines
from blobnet.runtime.graph.references import BlobReference
from blobnet.runtime.net import Net
from blobnet.runtime.proto.net_pb2 import NetDef

__all__ = ["Export"]


def Export(workspace: Any, net: Net | NetDef, params: Iterable[str]) -> tuple[NetDef, NetDef]:
    """Export a trained model as two nets, which `workspace.Predictor` can run.

    Args:
        workspace: The `workspace` module, or any object with a `FetchBlob` function.
        net: The inference net. It is not modified.
        params: The names of the parameters.

    Returns:
        `(init_net, predict_net)`, as `NetDef`s. The first fills the parameters with their current
        values, and the other inputs with placeholders. The second is a copy of `net`, whose
        external inputs list the parameters last, and whose external outputs are the blobs that no
        operator reads.

    Raises:
        KeyError: A parameter is not in the workspace.
    """
    predict, init = without_source_lines(as_message(NetDef, net)), Net("init")
    parameters = list(dict.fromkeys(map(str, params)))
    known = set(parameters)
    inputs = [name for name in dataflow.read_before_written(predict.op) if name not in known]
    for name in parameters:
        value = np.asarray(workspace.FetchBlob(name))
        init.Const(value, BlobReference(name), value.dtype)
    # Caffe2's predictor feeds only blobs that the init net has made.
    for name in inputs:
        init.Const(np.zeros((1, 1), np.float32), BlobReference(name))
    predict.external_input[:] = inputs + parameters
    predict.external_output[:] = dataflow.written_and_not_read(predict.op)
    return without_source_lines(init.Proto()), predict
