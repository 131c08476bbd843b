"""How a net's gradients reach its parameters, worked out from its operators alone."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from blobnet.ops.collectives import COLLECTIVE_TYPES
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import OperatorDef

# Where the operators that take a sparse gradient have its ids and its values.
_SPARSE_INPUTS = {
    "CoalesceSlices": (0, 1),
    "RowWiseSparseAdagrad": (2, 3),
    "ScatterWeightedSum": (2, 3),
    "SparseAdagrad": (2, 3),
    "SparseAdam": (3, 4),
    "SparseMomentumSGDUpdate": (4, 0),
    "SparseToDense": (0, 1),
    "UnsortedSegmentSum": (1, 0),
}


class _Origin(NamedTuple):
    """The nearest gradient from which a value was computed."""

    distance: int
    gradient: str


class Updates:
    """A parameter is a blob that a forward pass reads, and that a gradient then changes.

    Attributes:
        parameters: Their names.
        positions: Those of the operators, other than gradients, whose results go into an update.
        gradients: By a gradient operator's position, those of its outputs that go into an update
            without passing through a collective operator.
        sparse_ids, sparse_values: The blobs that make up sparse gradients.
    """

    def __init__(self, ops: Sequence[OperatorDef]) -> None:
        self.parameters: dict[str, None] = {}
        self.positions: set[int] = set()
        self.gradients: dict[int, list[str]] = {}
        self.sparse_ids: set[str] = set()
        self.sparse_values: set[str] = set()
        self._follow_gradients(ops)
        self._trace_back(ops)

    def _follow_gradients(self, ops: Sequence[OperatorDef]) -> None:
        carried = set(dataflow.read_before_written(ops, wary=True))
        origins: dict[str, _Origin] = {}
        read: set[str] = set()
        differentiated: set[str] = set()
        for position, op in enumerate(ops):
            inputs, outputs = dataflow.read_by(op), dataflow.written([op])
            if op.is_gradient_op:
                differentiated |= read
                read = set()
                origins.update((name, _Origin(0, name)) for name in outputs)
            elif nearest := min((origins[x] for x in inputs if x in origins), default=None):
                self._note_sparse(op, origins)
                origins.update(dict.fromkeys(outputs, nearest._replace(distance=nearest[0] + 1)))
                for name in filter(differentiated.__contains__, outputs):
                    self.parameters[name] = None
                    self.positions.add(position)
                    # What is computed from the new parameter is a forward pass again.
                    del origins[name]
            else:
                # What a forward pass changes by itself is a metric or a running statistic.
                read |= carried.intersection(inputs).difference(outputs)
                for name in op.output:
                    origins.pop(name, None)

    def _note_sparse(self, outer: OperatorDef, origins: dict[str, _Origin]) -> None:
        for op in dataflow.walk([outer]):
            places = _SPARSE_INPUTS.get(op.type)
            if places and max(places) < len(op.input) and op.input[places[1]] in origins:
                # Ids that were computed from a gradient's own are gathered by then.
                if not origins.get(ids := op.input[places[0]], _Origin(0, "")).distance:
                    self.sparse_ids.add(ids)
                self.sparse_values.add(origins[op.input[places[1]]].gradient)

    def _trace_back(self, ops: Sequence[OperatorDef]) -> None:
        needed: set[str] = set()
        for position in reversed(range(len(ops))):
            op = ops[position]
            used = [name for name in dataflow.written([op]) if name in needed]
            if not dataflow.open_nets(op):
                needed.difference_update(used)
            if op.is_gradient_op and used:
                self.gradients[position] = used
            elif (used or position in self.positions) and op.type not in COLLECTIVE_TYPES:
                self.positions.add(position)
                needed.update(dataflow.read_by(op))


def computed_from(ops: Iterable[OperatorDef], sources: Iterable[str]) -> set[str]:
    """Give the `sources`, and the blobs that one run computes from them."""
    found = set(sources)
    for op in ops:
        if not found.isdisjoint(dataflow.read_by(op)):
            found.update(dataflow.written([op]))
    return found
