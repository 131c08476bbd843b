"""A model as its file has it, for `ls` and `draw`. It need not be one that we can run."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import onnx

from blobnet._models import Port
from blobnet._onnx.files import dtype_of, type_name
from blobnet._onnx.translation import definitions
from blobnet.base.errors import Error
from blobnet.runtime.display import graphviz
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.types import TensorSpec

# Inference needs the values of shapes and axes, and of nothing larger.
_MOST_KNOWN_ELEMENTS = 64


def facts_of(model: onnx.ModelProto) -> dict[str, Any]:
    opsets = definitions.opsets_of(model.opset_import)
    return {
        "inputs": list(map(_described, _inputs_of(model.graph))),
        "outputs": list(map(_described, model.graph.output)),
        "opsets": {str(domain or "ai.onnx"): version for domain, version in opsets.items()},
        "nodes": len(model.graph.node),
        "producer": f"{model.producer_name} {model.producer_version}".strip() or None,
    }


def ports_of(graph: onnx.GraphProto) -> dict[str, Port]:
    """Give the inputs, with the types of those that a blob can hold."""
    ports = {}
    for value in _inputs_of(graph):
        ports[value.name] = Port(value.name)
        with contextlib.suppress(Error):
            ports[value.name] = Port(value.name, dtype_of(value.type.tensor_type.elem_type))
    return ports


def graph_of(model: onnx.ModelProto, title: str, given: Mapping[str, TensorSpec]) -> graphviz.Graph:
    """Draw the file's own nodes. `given` takes the place of what it declares of its inputs."""
    labels = {name: _label(kind) for name, kind in _inferred(model, given).items()}
    graph, blobs = graphviz.Graph(title), dict[str, str]()

    def blob(name: str) -> str:
        if name not in blobs:
            blobs[name] = graph.add_blob(name, labels.get(name) or None)
        return blobs[name]

    outer = {*labels, *(name for node in model.graph.node for name in node.output)}
    for position, node in enumerate(model.graph.node):
        kind = ".".join(map(str, filter(None, (definitions.domain_of(node.domain), node.op_type))))
        box = graph.add_operator(position, OperatorDef(type=kind, name=str(node.name)))
        read = dict.fromkeys(definitions.names_read_by(node))
        graph.edges += [(blob(name), box) for name in read if name in outer]
        graph.edges += [(box, blob(name)) for name in node.output if name]
    return graph


def _inputs_of(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def _inferred(model: onnx.ModelProto, given: Mapping[str, TensorSpec]) -> dict[str, onnx.TypeProto]:
    outline = _outline(model, given)
    # Inference keeps the sizes that are declared, even where other inputs would change them.
    if given:
        del outline.graph.value_info[:]
        for value in outline.graph.output:
            value.ClearField("type")
    failures = onnx.shape_inference.InferenceError, onnx.checker.ValidationError
    with contextlib.suppress(*failures, RuntimeError, ValueError):
        outline = onnx.shape_inference.infer_shapes(outline, data_prop=True)
    values = (*outline.graph.output, *outline.graph.value_info, *outline.graph.input)
    return {value.name: value.type for value in values if value.HasField("type")}


def _outline(model: onnx.ModelProto, given: Mapping[str, TensorSpec]) -> onnx.ModelProto:
    """Copy a model, with its weights as inputs. Only the smallest keep their values."""
    graph, outline = model.graph, onnx.ModelProto(ir_version=model.ir_version)
    outline.opset_import.extend(model.opset_import)
    outline.functions.extend(model.functions)
    outline.graph.node.extend(graph.node)
    outline.graph.value_info.extend(graph.value_info)
    outline.graph.output.extend(graph.output)
    outline.graph.input.extend(_inputs_of(graph))
    for value in outline.graph.input:
        if spec := given.get(value.name):
            code = onnx.helper.np_dtype_to_tensor_dtype(spec.dtype)
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, spec.shape))
    for tensor in graph.initializer:
        kind = onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        outline.graph.input.add(name=str(tensor.name), type=kind)
        if math.prod(tensor.dims) <= _MOST_KNOWN_ELEMENTS and not tensor.external_data:
            outline.graph.initializer.append(tensor)
    return outline


def _described(value: onnx.ValueInfoProto) -> dict[str, Any]:
    sizes = _sizes(value.type)
    shape = None if sizes is None else [size if isinstance(size, int) else None for size in sizes]
    return {"name": str(value.name), "type": _kind(value.type), "shape": shape}


def _kind(known: onnx.TypeProto) -> str | None:
    if known.HasField("tensor_type"):
        return type_name(known.tensor_type.elem_type)
    return (known.WhichOneof("value") or "").removesuffix("_type") or None


def _sizes(known: onnx.TypeProto) -> list[int | str] | None:
    """A free size is given by its name, unless inference has made that up."""
    if not known.tensor_type.HasField("shape"):
        return None
    return [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else "?"
        if str(size.dim_param).startswith("unk__")
        else str(size.dim_param or "?")
        for size in known.tensor_type.shape.dim
    ]


def _label(known: onnx.TypeProto) -> str:
    sizes = _sizes(known)
    return (_kind(known) or "") + ("" if sizes is None else f"[{', '.join(map(str, sizes))}]")
