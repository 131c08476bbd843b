"""Turns nodes back into a net: drops what nothing needs, and finds each value a blob.

A value keeps its old name when that is free. Operators with side effects, and the end of the net,
need values under exact names, and get copies where a rewrite has moved them.
"""

import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from blobnet.runtime.graph import dataflow, scopes
from blobnet.runtime.graph.definitions import create_operator
from blobnet.runtime.graph.references import BlobReference
from blobnet.runtime.net import Net, primitives
from blobnet.runtime.passes.nodes import INPUT, LATER_OUTPUT, Node
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.schemas.schema import mark_as_ours, own_operators
from blobnet.runtime.types import Tensor


class Line(NamedTuple):
    """One operator of the old net, as it stands after the rules."""

    node: Node
    names: Sequence[str]
    outputs: Sequence[Node]
    # For an operator with side effects, the values that it expects under each name.
    pinned: Mapping[str, Node] | None
    source: OperatorDef


class Emitter:
    def __init__(
        self,
        old: NetDef,
        lines: Sequence[Line],
        sources: Mapping[str, Node],
        final: Mapping[str, Node],
    ) -> None:
        self.net = NetDef(name=old.name)
        if old.HasField("device_option"):
            self.net.device_option.CopyFrom(old.device_option)
        self.constants: dict[str, Tensor] = {}
        self._taken = {*sources, *dataflow.written(old.op)}
        self._numbers = itertools.count()
        self._holders = dict(sources)
        self._homes = collections.defaultdict(list, {node: [n] for n, node in sources.items()})
        self._wanted = {node: name for name, node in final.items()}
        self._line_of: dict[Node, Line] = {}
        for line in lines:
            self._line_of.setdefault(line.node, line)
        self._uses: collections.Counter[Node] = collections.Counter()
        self._count_uses(
            [*final.values(), *(x for line in lines for x in (line.pinned or {}).values())]
        )

        with scopes.name_scope("", reset=True), scopes.device_scope(None):
            for line in lines:
                if line.pinned is not None:
                    self._emit_pinned(line, line.pinned)
                elif any(self._uses[output] for output in line.outputs):
                    self._compute(line.node, line)
            for name, node in final.items():
                self._place(node, name)
        self.net.external_output.extend(name for name in old.external_output if name in final)
        # An output that no operator writes any more is an input that passes through.
        made = set(dataflow.written(self.net.op))
        passing = (name for name in final if name not in made)
        read = dataflow.read_before_written(self.net.op)
        self.net.external_input.extend(dict.fromkeys([*read, *passing]))

    def _count_uses(self, needed: list[Node]) -> None:
        expanded: set[Node] = set()
        while needed:
            node = needed.pop()
            self._uses[node] += 1
            maker = node.inputs[0] if node.type == LATER_OUTPUT else node
            line = self._line_of.get(maker)
            if maker not in expanded and (line is None or line.pinned is None):
                expanded.add(maker)
                needed += maker.inputs

    def _compute(self, node: Node, at: Line) -> None:
        """Emit a pure node, and first any node of a rule's making that it reads."""
        if node in self._homes or node.type in (INPUT, LATER_OUTPUT):
            return
        if node.value is not None:
            self._settle(node, self._fresh(at.names[0]))
            self.constants[self._homes[node][0]] = node.value
            return
        for given in node.inputs:
            self._compute(given, at)
        inputs = [self._homes[given][0] for given in node.inputs]
        self._uses.subtract(node.inputs)
        line = self._line_of.get(node)
        names: list[str] = []
        outputs = list(line.outputs if line else [node])
        if node.op is None:
            unread = range(len(outputs), own_operators[node.type].min_output)
            outputs += (Node(LATER_OUTPUT, (node,)) for _ in unread)
        for position, output in enumerate(outputs):
            old_name = line.names[position] if line and position < len(line.names) else None
            name = self._wanted.get(output, old_name)
            if name is None or not self._is_free(name, node, position, inputs):
                name = self._fresh(old_name or at.names[0])
            self._settle(output, name)
            names.append(name)
        self.net.op.append(_operator(node, inputs, names, at.source))

    def _is_free(self, name: str, node: Node, position: int, inputs: Sequence[str]) -> bool:
        if self._would_be_lost(name):
            return False
        if name not in inputs:
            return True
        # In place only as it was before, since that may depend on shapes.
        op = node.op
        return op is not None and op.input[inputs.index(name)] == op.output[position]

    def _would_be_lost(self, name: str) -> bool:
        holder = self._holders.get(name)
        return holder is not None and self._uses[holder] > 0 and self._homes[holder] == [name]

    def _emit_pinned(self, line: Line, expected: Mapping[str, Node]) -> None:
        for name, node in expected.items():
            self._place(node, name)
        self._uses.subtract(expected.values())
        for name, output in zip(line.names, line.outputs, strict=True):
            self._vacate(name)
            self._settle(output, name)
        self.net.op.append(line.source)

    def _place(self, node: Node, name: str) -> None:
        if self._holders.get(name) is not node:
            self._vacate(name)
            self._copy(node, name)

    def _vacate(self, name: str) -> None:
        if self._would_be_lost(name):
            self._copy(self._holders[name], self._fresh(name))

    def _copy(self, node: Node, name: str) -> None:
        copier = Net("copy")
        primitives().copy(copier, BlobReference(self._homes[node][0]), BlobReference(name))
        self.net.op.extend(copier.Proto().op)
        self._settle(node, name)

    def _settle(self, node: Node, name: str) -> None:
        if name in self._holders:
            self._homes[self._holders[name]].remove(name)
        self._holders[name] = node
        self._homes[node].append(name)

    def _fresh(self, like: str) -> str:
        names = (f"{like}~{number}" for number in self._numbers)
        return next(name for name in names if name not in self._taken)


def _operator(
    node: Node, inputs: Iterable[str], outputs: Sequence[str], source: OperatorDef
) -> OperatorDef:
    if node.op is None:
        place = source.debug_info
        op = create_operator(node.type, inputs, outputs, debug_info=place, **node.arguments)
        mark_as_ours(op)
        if source.is_gradient_op:
            op.is_gradient_op = True
        return op
    op = OperatorDef()
    op.CopyFrom(node.op)
    op.input[:], op.output[:] = inputs, outputs
    return op
