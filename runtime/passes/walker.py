"""The one walker: turns a net into nodes, applies the rules, and turns the nodes into a net."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence

from blobnet.db.errors import Error, warn
from blobnet.runtime.building import dataflow
from blobnet.runtime.building.definitions import blame, refuse_unknown_operators
from blobnet.runtime.passes.emitter import Emitter, Line
from blobnet.runtime.passes.functions import with_optimized_nets
from blobnet.runtime.passes.nodes import CONSTANT, INPUT, LATER_OUTPUT, Node
from blobnet.runtime.passes.registry import Pass, Rewrite, built_in
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.schemas.schema import own_operators, schema_of
from blobnet.runtime.types import Tensor

# Rules that undo each other would otherwise never end.
_MOST_REWRITES = 100


def optimize(
    net: NetDef,
    constants: Mapping[str, Tensor] = {},
    keep: Collection[str] | None = None,
    chosen: Iterable[Pass] | None = None,
) -> tuple[NetDef, dict[str, Tensor]]:
    """Give a net that does the same, up to rounding, and the constants that it needs.

    Args:
        constants: Blobs whose values will not change. Any that the net writes is not taken as one.
        keep: The blobs that must end with their old values; by default all. What the net hands
            from one run to the next is always kept, as is every side effect.
        chosen: The passes to run; by default all of blobnet's.
    """
    refuse_unknown_operators(net.name, net)
    rules = [rule for found in _compatible(chosen) for rule in found.rules]
    return _optimized(net, constants, keep, rules)


def _optimized(
    net: NetDef,
    constants: Mapping[str, Tensor],
    keep: Collection[str] | None,
    rules: Sequence[Rewrite],
) -> tuple[NetDef, dict[str, Tensor]]:
    written = dataflow.written(net.op)
    kept = {*(written if keep is None else keep), *dataflow.read_before_written(net.op, wary=True)}
    final = [name for name in written if name in kept]
    walk = _Walk(net, {name: constants[name] for name in constants.keys() - set(written)}, final)
    for position, op in enumerate(net.op):
        try:
            walk.visit(op, rules)
        except Error as error:
            raise blame(op, error, f"operator {position} of net {net.name!r}", {}) from None
    emitter = Emitter(net, walk.lines, walk.sources, {name: walk.values[name] for name in final})
    needed = (name for name in (*emitter.net.external_input, *(keep or ())) if name in constants)
    return emitter.net, {name: constants[name] for name in needed} | emitter.constants


def _compatible(chosen: Iterable[Pass] | None) -> Iterable[Pass]:
    for found in built_in() if chosen is None else chosen:
        if objection := found.objection():
            warn(f"Skipping pass {found.name!r}: {objection}.")
        else:
            yield found


def _reads(op: OperatorDef) -> list[str]:
    """A nested net may not run, so the old values of what it writes count as read."""
    return dataflow.read_by(op) + (dataflow.written([op]) if dataflow.open_nets(op) else [])


class _Walk:
    def __init__(self, net: NetDef, constants: Mapping[str, Tensor], final: Sequence[str]) -> None:
        self.lines: list[Line] = []
        self.values: dict[str, Node] = {}
        self.sources: dict[str, Node] = {}
        self._constants = constants
        self._versions: collections.Counter[str] = collections.Counter()
        self._readers: collections.Counter[tuple[str, int]] = collections.Counter()
        for op in net.op:
            self._readers.update((name, self._versions[name]) for name in _reads(op))
            self._versions.update(dataflow.written([op]))
        self._readers.update((name, self._versions[name]) for name in final)
        self._versions.clear()

    def _value(self, name: str) -> Node:
        if name not in self.values:
            kind = CONSTANT if name in self._constants else INPUT
            self.values[name] = self.sources[name] = Node(kind, value=self._constants.get(name))
        return self.values[name]

    def visit(self, op: OperatorDef, rules: Sequence[Rewrite]) -> None:
        schema = schema_of(op)
        schema.check(op)
        reads = {name: self._value(name) for name in _reads(op)}
        names = dataflow.written([op])
        self._versions.update(names)
        readers = [self._readers[name, self._versions[name]] for name in names]
        inputs = tuple(reads[name] for name in op.input)
        # No rule is to take a user's operator for ours of the same name.
        kind = op.type if own_operators.get(op.type, schema) is schema else f"user's {op.type}"
        node = Node(kind, inputs, schema.read_arguments(op), shared=sum(readers) > 1, op=op)
        if schema.captures:
            node = with_optimized_nets(
                node, op, lambda net, known: _optimized(net, known, net.external_output, rules)
            )
        rewritten = node if not names or any(readers[1:]) else _rewrite(node, rules)
        if rewritten is not node:
            self.values[names[0]] = rewritten
            self.lines.append(Line(rewritten, names[:1], [rewritten], None, op))
            return
        outputs = [node, *(Node(LATER_OUTPUT, (node,)) for _ in names[1:])][: len(names)]
        self.values.update(zip(names, outputs, strict=True))
        # Functions have no effect but their results, and pinning a constant would copy it.
        pinned = None if schema.is_pure or schema.captures else reads
        self.lines.append(Line(node, names, outputs, pinned, op))


def _rewrite(node: Node, rules: Sequence[Rewrite]) -> Node:
    original = node
    for _ in range(_MOST_REWRITES):
        replacement = next((found for rule in rules if (found := rule(node)) is not None), None)
        if replacement is None:
            return node
        if replacement.op is not None or replacement.type in (INPUT, CONSTANT, LATER_OUTPUT):
            # An older node, which has had its turn. It now has this one's readers too.
            if original.shared:
                object.__setattr__(replacement, "shared", True)
            return replacement
        node = dataclasses.replace(replacement, shared=original.shared)
    raise Error(f"the rules keep rewriting it, last into {node.type}")
