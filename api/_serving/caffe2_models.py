"""A Caffe2 net with its parameters, which come from an init net, a db or a mapping."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from blobnet import _exported
from blobnet._models import INPUTS_ARGUMENT, WEIGHTS_ARGUMENT, Model, Port
from blobnet._serving import devices
from blobnet.base.errors import Error, listed
from blobnet.runtime import TensorSpec, messages, ports
from blobnet.runtime.graph import dataflow, inference
from blobnet.runtime.graph.definitions import refuse_unknown_operators
from blobnet.runtime.proto.metanet_pb2 import MetaNetDef
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.arguments import recorded_names
from blobnet.runtime.workspace import Workspace

_TOUCH_FILES = {"Checkpoint", "CreateDB", "DBExists", "Load", "Save", "Snapshot"}
# Every input of these but the first is a parameter.
_LAYERS = ("Conv", "FC", "LayerNorm", "PRelu", "SpatialBN")
# What an init net may fill beyond what its own size explains.
_MOST_FILLED = 1 << 30


def from_nets(first: NetDef, second: NetDef, source: str, device: str | None) -> Model:
    """Take an init net and a predict net, in either order."""
    is_init = [not dataflow.read_before_written(net.op) for net in (first, second)]
    init, net = (first, second) if is_init == [True, False] else (second, first)
    _place(source, device, init, net)
    refuse_unknown_operators(source, init, net)
    _refuse_operators(init, {*_TOUCH_FILES, "Python", "While"}, source)
    filled = sum(spec.size * spec.dtype.itemsize for spec in inference.infer([init], {}).values())
    if filled > _MOST_FILLED + 8 * init.ByteSize():
        raise Error(
            f"Cannot load {source}: its init net fills {filled} bytes, far more than it holds. "
            "If that is meant, run it yourself, and pass the workspace as the parameters."
        )
    workspace = Workspace()
    workspace.run(init)
    return from_blobs(net, workspace.snapshot(), source, device)


def from_export(blobs: Mapping[str, Any], source: str, device: str | None) -> Model:
    """Take the blobs of a db that `predictor_exporter` wrote."""
    if not isinstance(blobs.get(_exported.META_BLOB), bytes):
        raise Error(f"Cannot load {source}: the db holds no net. Give the net, and then this db.")
    meta = messages.parse(MetaNetDef, blobs[_exported.META_BLOB], source)
    net = _exported.net_in(meta, _exported.PREDICT_NET, source)
    net.external_output[:] = _exported.blobs_in(meta, _exported.OUTPUTS)
    return from_blobs(net, blobs, source, device, _exported.blobs_in(meta, _exported.INPUTS))


def from_blobs(
    net: NetDef,
    blobs: Mapping[str, Any],
    source: str,
    device: str | None,
    inputs: Sequence[str] | None = None,
) -> Model:
    if not net.op:
        raise Error(f"Cannot load {source}: it holds no operators, so it may be no model at all.")
    _place(source, device, net)
    refuse_unknown_operators(source, net)
    _refuse_operators(net, _TOUCH_FILES, source)
    read = dataflow.read_before_written(net.op)
    specs = {name: blob for name, blob in blobs.items() if isinstance(blob, TensorSpec)}
    blobs = {name: blob for name, blob in blobs.items() if name not in specs}
    declared = {name: position for position, name in enumerate(net.external_input)}
    in_order = sorted(read, key=lambda name: declared.get(name, len(declared)))
    is_guessed = False
    typed = {x.name: x for x in ports.declared_by(net)}
    if inputs is None:
        weights = {*parameters_of(net), *recorded_names(net, WEIGHTS_ARGUMENT)}
        unfilled = [
            name for name in in_order if name in specs or not (name in blobs or name in weights)
        ]
        # The net may have been edited since it named its inputs.
        fed = {*read, *declared.keys() - dataflow.written(net.op)}
        named = [name for name in (*typed, *recorded_names(net, INPUTS_ARGUMENT)) if name in fed]
        inputs = [*dict.fromkeys([*named, *unfilled])] or _placeholders(net, in_order, blobs)
        is_guessed = not (named or unfilled or all(_is_lone_zero(blobs[x]) for x in inputs))
    if absent := [name for name in read if name not in blobs and name not in inputs]:
        raise Error(
            f"Cannot load {source}: its parameters lack {listed(absent)}. "
            "Give as `params` the init net or the db that was saved with this net."
        )
    first_outputs = {op.output[0] for op in net.op if op.output}
    unread = [name for name in dataflow.written_and_not_read(net.op) if name in first_outputs]
    outputs = list(net.external_output) or unread
    parameters = {
        name: blobs[name] for name in (*read, *outputs) if name in blobs and name not in inputs
    }
    examples = specs | {
        name: TensorSpec.of(blob)
        for name in inputs
        if isinstance(blob := blobs.get(name), np.ndarray) and not _is_lone_zero(blob)
    }
    slots = [_port(typed[name]) if name in typed else Port(name) for name in inputs]
    facts: dict[str, Any] = {
        "examples": examples,
        "has_binding_sizes": bool(typed),
        "has_guessed_input": is_guessed,
    }
    return Model(source, net, slots, outputs, parameters, **facts)


def _port(declared: ports.Declared) -> Port:
    shape = tuple(None if isinstance(size, str) else size for size in declared.shape)
    return Port(declared.name, declared.dtype, shape)


def _place(source: str, device: str | None, *nets: NetDef) -> None:
    for net in nets:
        if device != "CPU" and devices.asks_for_another_device(net):
            raise Error(
                f"Cannot load {source}: it asks for a GPU or another device. "
                "Give `device` as 'CPU' to run it here."
            )
        devices.move_to_the_cpu(net)


def parameters_of(net: NetDef) -> set[str]:
    """Give the blobs that can only be parameters."""
    weights = {name for op in net.op if op.type.startswith(_LAYERS) for name in op.input[1:]}
    return weights.intersection(dataflow.read_before_written(net.op))


def _placeholders(net: NetDef, names: Sequence[str], blobs: Mapping[str, Any]) -> list[str]:
    """Exporters list the inputs first, and fill each with a lone zero."""
    weights = parameters_of(net)
    candidates = [name for name in names if name not in weights]
    if lone_zeros := list(itertools.takewhile(lambda n: _is_lone_zero(blobs[n]), candidates)):
        return lone_zeros
    # Nets translated from Caffe may list the scales and shifts of their channels before the input.
    broadcast = {
        name
        for op in net.op
        if any(argument.name == "broadcast" and argument.i for argument in op.arg)
        for name in op.input[1:]
    }
    return sorted(candidates, key=broadcast.__contains__)[:1]


def _is_lone_zero(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.size <= 1 and not value.any()


def _refuse_operators(net: NetDef, types: set[str], source: str) -> None:
    """A model is data. It must not read or write the files of whoever opens it."""
    found = {
        op.type
        for op in dataflow.walk(net.op)
        if op.type in types or any(argument.name == "to_file" for argument in op.arg)
    }
    if found:
        raise Error(
            f"Cannot load {source}: a served model may not hold {listed(sorted(found))}. "
            "Take that out, and give any db as the parameters."
        )
