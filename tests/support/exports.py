"""Nets exported to ONNX, and ONNX Runtime as the judge of whether they give what they gave."""

import numpy as np
import onnx
import onnxruntime

import blobnet
from blobnet._models import Model, Port
from blobnet._onnx.export import export
from support import onnx_models  # noqa: F401 (It quiets ONNX Runtime.)


def _shape_of(x, free):
    """The length of a vector of integers may be a result's rank, which ONNX has to know."""
    fixed = x.ndim if not free else min(x.ndim, x.dtype.kind == "i")
    return (None,) * (x.ndim - fixed) + x.shape[x.ndim - fixed :]


def session_of(net, inputs, outputs, weights=(), *, free=True):
    """Export a net that is fed arrays like `inputs`, with their sizes free or fixed."""
    ports = [Port(name, x.dtype, _shape_of(x, free)) for name, x in inputs.items()]
    model = Model("the net", net.Proto(), ports, outputs, dict(weights), has_binding_sizes=True)
    proto, apart = export(model)
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in apart.items())
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def assert_same_answers(session, net, inputs, outputs, weights=()):
    workspace = blobnet.Workspace({**dict(weights), **inputs})
    workspace.run(net)
    answers = session.run(None, inputs)
    for name, got, port in zip(outputs, answers, session.get_outputs(), strict=True):
        np.testing.assert_allclose(got, workspace[name], 1e-4, 1e-5, err_msg=name, strict=True)
        declared = zip(port.shape, got.shape, strict=True)
        assert all(size == real for size, real in declared if isinstance(size, int))
