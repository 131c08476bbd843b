"""`OperatorDef` messages: making one, and blaming it in an error."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from blobnet.base.errors import Error, did_you_mean, listed
from blobnet.db.proto.blob_pb2 import DeviceOption
from blobnet.runtime.graph import scopes
from blobnet.runtime.graph.dataflow import walk
from blobnet.runtime.graph.references import Names, as_list, scoped
from blobnet.runtime.proto.net_pb2 import Argument, NetDef, OperatorDef
from blobnet.runtime.schemas.arguments import make_argument
from blobnet.runtime.schemas.schema import operators


def create_operator(
    op_type: str,
    inputs: Names | None,
    outputs: Names | None,
    /,
    name: str = "",
    control_input: Names | None = None,
    device_option: DeviceOption | None = None,
    arg: Iterable[Argument] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **arguments: Any,
) -> OperatorDef:
    """Make an operator in the current scopes. Arguments that are None are left out."""
    op = OperatorDef(
        type=op_type,
        name=name,
        input=map(scoped, as_list(inputs)),
        output=map(scoped, as_list(outputs)),
        control_input=map(scoped, as_list(control_input)),
        device_option=scopes.current_device() if device_option is None else device_option,
        engine=engine,
        debug_info=debug_info or users_line(),
    )
    if (seed := arguments.pop("random_seed", None)) is not None:
        op.device_option.random_seed = seed
    op.arg.extend(arg or ())
    op.arg.extend(make_argument(k, value) for k, value in arguments.items() if value is not None)
    if op_type in operators and (version := operators[op_type].version.version_id()):
        op.op_version = version
    return op


# Python's operators reach `nn`'s values through NumPy's mixin.
_NOT_USERS = ("blobnet.", "numpy.lib.mixins")


def users_line() -> str:
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith(_NOT_USERS):
        frame = frame.f_back
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return place.encode(errors="replace").decode()


def without_source_lines(net: NetDef) -> NetDef:
    """Copy a net for others to have: without the paths of the program that built it."""
    copy = NetDef()
    copy.CopyFrom(net)
    for op in walk(copy.op):
        op.ClearField("debug_info")
    return copy


def blame(op: OperatorDef, cause: Exception, place: str, known: Mapping[str, str]) -> Error:
    """Word `cause` as a failure of `op`. `known` describes the blobs that have a value."""
    reason = str(cause) if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}"
    ending = "" if reason.endswith((".", "?")) or "\n" in reason else "."
    inputs = (f"{name!r} {known[name]}" if name in known else repr(name) for name in op.input)
    lines = [
        f"Operator {op.type} failed: {reason}{ending}",
        f"  inputs:  {', '.join(inputs) or 'none'}",
        f"  outputs: {listed(op.output) or 'none'}",
        f"  {place}, added at {op.debug_info}" if op.debug_info else f"  {place}",
    ]
    return (type(cause) if isinstance(cause, Error) else Error)("\n".join(lines))


def refuse_unknown_operators(owner: str, *nets: NetDef) -> None:
    """List them all in one error, each with the first place where it was added."""
    ops = [op for net in nets for op in walk(net.op)]
    unknown = {op.type: op for op in reversed(ops) if op.type not in operators}
    if not unknown:
        return
    lines = [
        f"  {name!r}{f', added at {op.debug_info}' if op.debug_info else ''}."
        f"{did_you_mean(name, operators)}"
        for name, op in sorted(unknown.items())
    ]
    advice = "Declare them with `blobnet.operator`, or take them out of the net."
    raise Error("\n".join([f"Net {owner!r} has operators that blobnet lacks:", *lines, advice]))
