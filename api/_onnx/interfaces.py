"""What an ONNX model says of its inputs and outputs. Its net keeps that, to be exported with it."""

import onnx
from google.protobuf.message import DecodeError

from blobnet._models import INPUTS_ARGUMENT, WEIGHTS_ARGUMENT
from blobnet._onnx.files import type_name
from blobnet.base.errors import Error
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.arguments import record_names

_ARGUMENT = "onnx_interface"


def record(net: NetDef, model: onnx.ModelProto, inputs: list[onnx.ValueInfoProto]) -> None:
    graph = onnx.GraphProto(input=inputs, output=model.graph.output)
    interface = onnx.ModelProto(graph=graph, metadata_props=model.metadata_props)
    net.arg.add(name=_ARGUMENT, s=interface.SerializeToString())
    record_names(net, INPUTS_ARGUMENT, (each.name for each in inputs))
    record_names(net, WEIGHTS_ARGUMENT, (each.name for each in model.graph.initializer))


def recorded(net: NetDef) -> onnx.ModelProto:
    """Give a model that has only inputs, outputs and metadata. It is empty for any other net."""
    try:
        return onnx.ModelProto.FromString(next((x.s for x in net.arg if x.name == _ARGUMENT), b""))
    except DecodeError:
        raise Error(f"The argument {_ARGUMENT!r} of net {net.name!r} is damaged.") from None


def describe(port: onnx.ValueInfoProto) -> str:
    """Give its name and type, as in "x float32[batch, 3, ?]"."""
    known = port.type.tensor_type
    sizes = (
        x.dim_value if x.HasField("dim_value") else x.dim_param or "?" for x in known.shape.dim
    )
    return f"{port.name} {type_name(known.elem_type)}[{', '.join(map(str, sizes))}]"
