"""ONNX's, Caffe2's and Paddle's models: their parameters, inputs and outputs."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from blobnet import _exported
from blobnet._models import Model, Port
from blobnet._packs import payloads
from blobnet._paddle import parameters, programs
from blobnet._paddle.proto.paddle_pb2 import ProgramDesc
from blobnet._serving import caffe2_models, sources
from blobnet._serving.sources import Source
from blobnet.base.errors import Error
from blobnet.db.records.inventory import Inventory, Item
from blobnet.runtime import messages
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.metanet_pb2 import MetaNetDef
from blobnet.runtime.proto.net_pb2 import NetDef, PlanDef


def read(path: Path, held: contextlib.ExitStack, *, for_listing: bool = False) -> Inventory:
    def whole() -> Inventory:
        return inventory_of(*sources.find(_model_for(path), None), str(path))

    return (for_listing and _as_declared(path, functools.cache(whole))) or whole()


def _as_declared(path: Path, whole: Callable[[], Inventory]) -> Inventory | None:
    """A Paddle program tells its parameters' types and shapes, so their files need not be read."""
    model, _ = sources.find(_model_for(path), params={})
    if model.is_onnx:
        return inventory_of(model, None, str(path))
    if not (isinstance(model.content, bytes) and (program := programs.as_program(model.content))):
        return None

    def read(name: str) -> Any:
        return whole().items[name].read()

    items = {}
    for name, tensor in programs.tensors_of(program, only_parameters=True).items():
        if (dtype := programs.dtype_of(tensor)) is None or min(tensor.dims, default=0) < 0:
            return None
        items[name] = Item.tensor(dtype, tuple(tensor.dims), functools.partial(read, name))
    return Inventory(str(path), "paddle model", items, facts=_paddle_ports(program))


def _model_for(path: Path) -> Path:
    """A file of Paddle's parameters has no names in it. Its program has them."""
    if path.is_file() and path.name.strip("_") == "params":
        return path.parent
    if not (path.is_file() and path.suffix == ".pdiparams"):
        return path
    if not (program := path.with_suffix(".pdmodel")).exists():
        raise Error(f"Cannot read {path}: its tensors' names are in {program}. Put that beside it.")
    return program


def inventory_of(model: Source, params: Source | None, location: str) -> Inventory:
    data = model.content
    assert isinstance(data, bytes)
    if payloads.is_megengine_graph(data):
        return Inventory(location, "megengine graph", {}, facts={"graph_bytes": len(data)})
    is_ours = payloads.is_ours(data)
    if onnx := sources.as_onnx(model):
        inventory = onnx.inventory(location)
        inventory.has_checksums = is_ours
        return inventory
    if not is_ours and (program := programs.as_program(data)):
        return _paddle_inventory(program, model, params, location)
    if params is None and not is_ours:
        programs.refuse_json(data, model.name)
        net = messages.parse_net_or_plan(data, model.name)
        if isinstance(net, PlanDef):
            nets = [each.name for each in net.network]
            return Inventory(location, "plan", {}, facts={"nets": nets})
        opened = _lone_net(net, model.name)
    else:
        opened = sources.open_model(model, params, None)
    inventory = Inventory.holding(location, "caffe2 model" if params else "net", opened.parameters)
    inventory.has_checksums = is_ours
    inventory.facts = ports(opened.inputs, map(Port, opened.outputs))
    return inventory


def _paddle_inventory(
    program: ProgramDesc, model: Source, params: Source | None, location: str
) -> Inventory:
    """The program is not translated, so it may have operators that we could not run."""
    weights = programs.tensors_of(program, only_parameters=True)
    if params is not None and isinstance(params.content, bytes):
        layout = parameters.combined(params.content, params.name, weights)
    else:
        layout = parameters.in_folder(Path(model.name).parent, weights)
    inventory = Inventory.holding(location, "paddle model", parameters.read(layout))
    inventory.facts = _paddle_ports(program)
    return inventory


def _paddle_ports(program: ProgramDesc) -> dict[str, Any]:
    return ports(_columns(program, "feed"), _columns(program, "fetch"))


def _columns(program: ProgramDesc, kind: str) -> Iterator[Port]:
    tensors, ops = (
        programs.tensors_of(program),
        (o for o in program.blocks[0].ops if o.type == kind),
    )
    for op in sorted(ops, key=lambda op: [each.i for each in op.attrs if each.name == "col"]):
        slots = op.outputs if kind == "feed" else op.inputs
        for name in (name for slot in slots for name in slot.arguments if name in tensors):
            shape = tuple(None if size < 0 else size for size in tensors[name].dims)
            yield Port(name, programs.dtype_of(tensors[name]), shape)


def _lone_net(net: NetDef, source: str) -> Model:
    """An init net gives the blobs that it fills, and any other only what it takes and makes."""
    if inputs := dataflow.read_before_written(net.op):
        outputs = net.external_output or dataflow.written_and_not_read(net.op)
        return Model(source, net, list(map(Port, inputs)), list(outputs))
    net.external_output[:] = dict.fromkeys(name for op in net.op for name in op.output)
    return Model(source, net, [], [], caffe2_models.from_nets(net, net, source, "CPU").parameters)


def exported_ports(db: Inventory) -> dict[str, Any]:
    item = db.items.get(_exported.META_BLOB)
    if item is None or item.shape is not None:
        return {}
    meta = messages.parse(MetaNetDef, item.read().data, db.location)
    roles = _exported.INPUTS, _exported.OUTPUTS
    return ports(*(map(Port, _exported.blobs_in(meta, role)) for role in roles))


def ports(inputs: Iterable[Port], outputs: Iterable[Port]) -> dict[str, Any]:
    def described(port: Port) -> dict[str, Any]:
        kind = None if port.dtype is None else port.dtype.name
        return {"name": port.name, "type": kind, "shape": port.shape}

    return {"inputs": list(map(described, inputs)), "outputs": list(map(described, outputs))}
