"""Small ONNX models, and ONNX Runtime as the judge of what they give."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import blobnet

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)


def model_of(graph, opset=21, functions="", **weights):
    """Make a model of a graph in ONNX's text form, as in "(float[N] x) => (y) { y = Relu(x) }"."""
    head = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    model = onnx.parser.parse_model(f"{head} graph {graph} {functions}")
    for name, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), name))
    return model


def model_of_node(op_type, inputs, outputs=1, opset=21, **attributes):
    """Make a model of one node, whose sizes are free. An input that is None is left out."""
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    results = [f"y{n}" for n in range(outputs)]
    ports = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
        )
        for name, x in zip(names, inputs, strict=True)
        if name
    ]
    node = onnx.helper.make_node(op_type, names, results, **attributes)
    graph = onnx.helper.make_graph(
        [node], "node", ports, [onnx.ValueInfoProto(name=name) for name in results]
    )
    imports = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, opset_imports=imports, ir_version=10)


def predictor_of(model, **options):
    return blobnet.Predictor.from_bytes(model.SerializeToString(), loddable=False, **options)


def runtime_answers(model, *inputs):
    """`model` may be a path too."""
    given = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(given, providers=["CPUExecutionProvider"])
    return session.run(None, {x.name: y for x, y in zip(session.get_inputs(), inputs, strict=True)})


def assert_as_in_runtime(model, *inputs, rtol=1e-4, atol=1e-5):
    answers = predictor_of(model).predict(*inputs)
    for got, wanted in zip(answers, runtime_answers(model, *inputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol, atol, strict=True)


def assert_node_as_in_runtime(op_type, *inputs, outputs=1, opset=21, **attributes):
    model = model_of_node(op_type, inputs, outputs, opset, **attributes)
    assert_as_in_runtime(model, *(x for x in inputs if x is not None))
