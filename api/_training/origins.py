"""Runs the init net, and tells which of its blobs a script fixes and which it draws or loads."""

from collections.abc import Collection
from typing import NamedTuple

from blobnet._models import WEIGHTS_ARGUMENT
from blobnet.ops.collectives import COLLECTIVE_TYPES
from blobnet.runtime.blob_map import cells_of
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.schemas.arguments import recorded_names
from blobnet.runtime.schemas.schema import schema_of
from blobnet.runtime.workspace import Workspace

# These may write blobs that they do not list.
_OPEN_ENDED = {"Load", "Python"}
# These take a context, and yet give what follows from their inputs.
_STEADY = {*COLLECTIVE_TYPES, "AtomicIter", "Do", "If", "Iter", "While"}
_READ_FILES = {"TensorProtosDBInput"}
_READ_A_SHAPE = {"ConstantFill", "OnesLike", "Shape", "Size", "ZerosLike"}


class Origins(NamedTuple):
    """What the init net has made.

    Attributes:
        fixed: The blobs whose values follow from the net alone.
        drawn: The others: what is random, loaded, or computed from that or from what was fed.
    """

    fixed: Collection[str]
    drawn: Collection[str]


def initialise(init: NetDef, workspace: Workspace) -> Origins:
    bound, cells = BoundNet(init, workspace, within=None), cells_of(workspace)
    is_fixed: dict[str, bool] = {}
    start = 0
    for position, op in enumerate(init.op):
        inner = list(dataflow.walk([op]))
        steady = all(map(_is_steady, inner)) and all(is_fixed.get(x) for x in _values_read(op))
        is_fixed.update(dict.fromkeys(dataflow.written([op]), steady))
        if any(each.type in _OPEN_ENDED for each in inner):
            bound.run_range(start, position)
            feeds = {name: cells[name].feeds for name in cells}
            bound.run_range(position, start := position + 1)
            is_fixed.update((name, False) for name in cells if cells[name].feeds != feeds.get(name))
    bound.run_range(start, len(init.op))
    # A frozen weight may have been drawn or loaded while the net was built.
    is_fixed.update(dict.fromkeys(recorded_names(init, WEIGHTS_ARGUMENT), False))
    return Origins(
        fixed={name: None for name, fixed in is_fixed.items() if fixed},
        drawn={name: None for name, fixed in is_fixed.items() if not fixed},
    )


def _is_steady(op: OperatorDef) -> bool:
    schema = schema_of(op)
    # A user's own operator may draw from any generator, or read any file.
    if op.type in _READ_FILES or not schema.is_ours:
        return False
    return op.type in _STEADY or "ctx" not in schema.signature.reserved


def _values_read(op: OperatorDef) -> list[str]:
    takes_a_shape = op.type in _READ_A_SHAPE or op.type.startswith("GivenTensor")
    return dataflow.read_by(op)[takes_a_shape:]
