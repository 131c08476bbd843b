"""What the commands read: nets, plans, and arrays in any format that `convert` reads."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from blobnet import _files
from blobnet._cli import words
from blobnet._cli.files import sources
from blobnet.base.errors import Error, did_you_mean, warn
from blobnet.db.access import by_format, entries
from blobnet.db.foreign import table
from blobnet.db.foreign.specimen import Specimen
from blobnet.runtime import messages
from blobnet.runtime.proto.net_pb2 import ExecutionStep, NetDef, OperatorDef, PlanDef


def read_message(path: str) -> bytes:
    data = _files.read(messages.within_limit(path))
    _files.refuse_other_formats(Specimen.of_bytes(data, path), table.MODEL, table.PACK)
    return data


def read_net_or_plan(path: str) -> NetDef | PlanDef:
    if os.path.isdir(path) or Path(path).suffix in (".lite", ".pdmodel"):
        raise Error(f"{path} is not a net's file. If it is a model, use `blobnet predict`.")
    return messages.parse_net_or_plan(read_message(path), path)


def read_net(path: str) -> NetDef:
    net = messages.parse(NetDef, data := read_message(path), path)
    if not (data.strip() and all(op.type for op in net.op)):
        raise Error(f"Cannot read {path} as an init net. It is empty, or may be a plan or a db.")
    return net


def operators_of(program: NetDef | PlanDef) -> Sequence[OperatorDef]:
    if isinstance(program, NetDef):
        return program.op
    nets = {net.name: net for net in program.network}
    names = dict.fromkeys(_nets_in_order(program.execution_step))
    return [op for name in names if name in nets for op in nets[name].op]


def _nets_in_order(steps: Iterable[ExecutionStep]) -> Iterable[str]:
    for step in steps:
        yield from (*step.network, *_nets_in_order(step.substep), step.report_net)


def read_arrays(argument: str) -> dict[str | None, Any]:
    """Read `FILE` or `NAME=FILE`. An npy file's one array, unless it is named, is under None."""
    name, _, path = argument.partition("=")
    if not path or os.path.exists(argument):
        return _arrays_in(argument)
    arrays = _arrays_in(path)
    if name not in arrays and len(arrays) != 1:
        names = list(map(str, arrays))
        hint = did_you_mean(name, names) or f" It has {words.some(names) or 'none'}."
        raise Error(f"{path} has no array {name!r}.{hint}")
    return {name: arrays[name] if name in arrays else arrays.popitem()[1]}


def read_feed(argument: str) -> dict[str, Any]:
    arrays = read_arrays(argument)
    if None in arrays:
        raise Error(f"Say which blob {argument} is for: --feed NAME={argument}")
    return {str(name): array for name, array in arrays.items()}


def parameters_at(path: str | None) -> str | dict[str, Any] | None:
    """Read what `Predictor.load` would not: a run's newest step, or a file of named arrays."""
    if path is None:
        return None
    is_arrays = by_format.reader_for(path) in ("npz", "safetensors", "pytorch")
    return read_feed(path) if is_arrays or sources.run_at(path) else path


def _arrays_in(path: str) -> dict[str | None, Any]:
    with sources.opened(path) as inventory:
        by_format.require_tensors(inventory)
        items, is_unnamed = entries.blobs_of(inventory), inventory.format == "npy"
        if odd := [name for name, item in items.items() if not item.is_readable]:
            warn(f"{words.some(odd)} of {path} cannot be read, and are left out.")
        return {
            None if is_unnamed else name: item.read()
            for name, item in items.items()
            if item.shape is not None and item.is_readable
        }
