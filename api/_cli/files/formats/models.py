"""Caffe2's and Paddle's models: their parameters, inputs and outputs."""

import contextlib
from pathlib import Path
from typing import Any

from blobnet._models import Model, Port
from blobnet._packs import payloads
from blobnet._paddle import programs
from blobnet._serving import caffe2_models, sources
from blobnet._serving.sources import Part
from blobnet.db.errors import Error
from blobnet.db.inspection.inventory import Inventory
from blobnet.runtime import messages
from blobnet.runtime.building import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef


def read(path: Path, held: contextlib.ExitStack) -> Inventory:
    return inventory_of(*sources.find(_model_for(path), None), str(path))


def _model_for(path: Path) -> Path:
    """A file of Paddle's parameters has no names in it. Its program has them."""
    if path.suffix != ".pdiparams":
        return path.parent if path.name.strip("_") == "params" and path.is_file() else path
    if not (program := path.with_suffix(".pdmodel")).exists():
        raise Error(f"Cannot read {path}: its tensors' names are in {program}. Put that beside it.")
    return program


def inventory_of(model: Part, params: Part | None, location: str) -> Inventory:
    data = model.content
    assert isinstance(data, bytes)
    if payloads.is_megengine_graph(data):
        return Inventory(location, "megengine graph", {}, facts={"graph_bytes": len(data)})
    is_ours = payloads.is_ours(data)
    is_paddle = not is_ours and programs.as_program(data) is not None
    if params is None and not (is_ours or is_paddle):
        opened = _lone_net(messages.parse(NetDef, data, model.name), model.name)
    else:
        opened = sources.open_model(model, params, None)
    kind = "paddle model" if is_paddle else "caffe2 model" if params else "net"
    inventory = Inventory.holding(location, kind, opened.parameters)
    inventory.has_checksums = is_ours
    inventory.facts = {
        "inputs": list(map(described, opened.inputs)),
        "outputs": [described(Port(name)) for name in opened.outputs],
    }
    return inventory


def _lone_net(net: NetDef, source: str) -> Model:
    """An init net gives the blobs that it fills, and any other only what it takes and makes."""
    if not net.op:
        raise Error(f"Cannot read {source}: it holds no operators, so it may be no net at all.")
    if inputs := dataflow.read_before_written(net.op):
        outputs = net.external_output or dataflow.written_and_not_read(net.op)
        return Model(source, net, list(map(Port, inputs)), list(outputs))
    net.external_output[:] = dict.fromkeys(name for op in net.op for name in op.output)
    return Model(source, net, [], [], caffe2_models.from_nets(net, net, source).parameters)


def described(port: Port) -> dict[str, Any]:
    kind = None if port.dtype is None else port.dtype.name
    return {"name": port.name, "type": kind, "shape": port.shape}
