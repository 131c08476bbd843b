"""What the commands read: nets, plans, and arrays in any format that `convert` reads."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from blobnet import _files
from blobnet._cli.files import entries, formats, words
from blobnet.db.errors import Error, did_you_mean
from blobnet.runtime import messages
from blobnet.runtime.proto.net_pb2 import ExecutionStep, NetDef, OperatorDef, PlanDef


def read_net_or_plan(path: str) -> NetDef | PlanDef:
    return messages.parse_net_or_plan(_files.read(Path(path)), path)


def read_net(path: str) -> NetDef:
    net = read_net_or_plan(path)
    if not isinstance(net, NetDef):
        raise Error(f"{path} is a plan, and an init net must be a net.")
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


def read_feeds(arguments: Iterable[str]) -> dict[str, Any]:
    """Where two give the same name, the later one wins."""
    feeds: dict[str, Any] = {}
    for argument in arguments:
        for name, value in read_arrays(argument).items():
            if name is None:
                raise Error(f"Say which blob {argument} is for: --feed NAME={argument}")
            feeds[name] = value
    return feeds


def _arrays_in(path: str) -> dict[str | None, Any]:
    with formats.opened(path) as inventory:
        items, is_unnamed = entries.blobs_of(inventory), inventory.format == "npy"
        return {
            None if is_unnamed else name: item.read()
            for name, item in items.items()
            if item.shape is not None
        }
