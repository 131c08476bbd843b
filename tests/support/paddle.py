"""Small Paddle programs and tensor streams, built without Paddle."""

import struct

import numpy as np

from blobnet._paddle.proto.paddle_pb2 import OpDesc, ProgramDesc, TensorDesc

_ELEMENTS = {"bool": 0, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6}
_LOD_TENSOR, _FEED, _FETCH = 7, 9, 10
_SINGLE = {int: (0, "i"), float: (1, "f"), bytes: (2, "s"), bool: (6, "b")}


def op(op_type, inputs, outputs="y", **attributes):
    """Make an operator. Slots map to names split by spaces; a plain string is `X`, or `Out`."""
    made = OpDesc(type=op_type)
    for slots, given, usual in ((made.inputs, inputs, "X"), (made.outputs, outputs, "Out")):
        for slot, names in ({usual: given} if isinstance(given, str) else given).items():
            slots.add(parameter=slot, arguments=names.split())
    for name, value in attributes.items():
        made.attrs.append(_attribute(name, value.encode() if isinstance(value, str) else value))
    return made


def _attribute(name, value):
    if isinstance(value, list):
        kind, field = (4, "floats") if float in map(type, value) else (3, "ints")
    else:
        kind, field = (9, "l") if name == "padding_idx" else _SINGLE[type(value)]
    return OpDesc.Attr(name=name, type=kind, **{field: value})


def program(ops, inputs, parameters=None, outputs="y", versions=None):
    """Put `ops` between feeds and fetches. `inputs` and `parameters` map names to arrays.

    The inputs' sizes are declared free, and what the operators write is declared without any.
    """
    made = ProgramDesc()
    block = made.blocks.add(idx=0, parent_idx=-1)
    block.vars.add(name="feed", persistable=True).type.type = _FEED
    block.vars.add(name="fetch", persistable=True).type.type = _FETCH
    written = {name: np.float32(0) for o in ops for slot in o.outputs for name in slot.arguments}
    for name, value in (written | inputs | (parameters or {})).items():
        variable = block.vars.add(name=name, persistable=name in (parameters or {}))
        variable.type.type = _LOD_TENSOR
        dims = value.shape if variable.persistable else [-1] * value.ndim
        variable.type.lod_tensor.tensor.CopyFrom(_described(value, dims))
    block.ops.extend(op("feed", "feed", name, col=col) for col, name in enumerate(inputs))
    block.ops.extend(ops)
    block.ops.extend(op("fetch", name, "fetch", col=n) for n, name in enumerate(outputs.split()))
    for op_type, version in (versions or {}).items():
        made.op_version_map.pair.add(op_name=op_type).op_version.version = version
    return made


def stream(value):
    """Give one tensor as it lies on disk."""
    header = _described(value, value.shape).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(header)) + header + value.tobytes()


def combined(parameters):
    """Give the file that holds all of a model's parameters."""
    return b"".join(stream(parameters[name]) for name in sorted(parameters))


def _described(value, dims):
    return TensorDesc(data_type=_ELEMENTS[value.dtype.name], dims=dims)
