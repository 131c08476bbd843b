"""The one walker: turns a net into nodes, applies the rules, and turns the nodes into a net."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence

from blobnet.base.errors import Error, warn
from blobnet.runtime.graph import dataflow
from blobnet.runtime.graph.definitions import blame, refuse_unknown_operators
from blobnet.runtime.passes.emitter import Emitter, Line
from blobnet.runtime.passes.functions import with_optimized_nets
from blobnet.runtime.passes.nodes import ALL_OUTPUTS, INPUT, LATER_OUTPUT, Known, Node
from blobnet.runtime.passes.registry import Pass, Rewrite, built_in
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.schemas.schema import own_operators, schema_of
from blobnet.runtime.types import Tensor

# Rules that undo each other would otherwise never end.
_MOST_REWRITES = 100


# Constants of up to this many elements are told apart by their values.
_SMALL = 16


def optimize(
    net: NetDef,
    constants: Mapping[str, Tensor] = {},
    keep: Collection[str] | None = None,
    chosen: Iterable[Pass] | None = None,
    inputs: Mapping[str, Known] = {},
) -> tuple[NetDef, dict[str, Tensor]]:
    """Give a net that does the same, up to rounding, and the constants that it needs.

    Args:
        constants: Blobs whose values will not change. Any that the net writes is not taken as one.
        keep: The blobs that must end with their old values; by default all. What the net hands
            from one run to the next is always kept, as is every side effect.
        chosen: The passes to run; by default all of blobnet's. If any is of a stage after the
            first, operators that compute the same are merged too.
        inputs: What is sure of the inputs.
    """
    refuse_unknown_operators(net.name, net)
    passes = list(_compatible(chosen))
    stages, needed = sorted({found.stage for found in passes} or {0}), dict(constants)
    keep = dataflow.written(net.op) if keep is None else keep
    for stage in stages:
        rules = [rule for found in passes if found.stage == stage for rule in found.rules]
        net, needed = _Stage(rules, merges=stages[-1] > 0).apply(net, needed, inputs, keep)
    return net, needed


@dataclasses.dataclass
class _Stage:
    rules: Sequence[Rewrite]
    merges: bool

    def apply(
        self,
        net: NetDef,
        constants: Mapping[str, Tensor],
        inputs: Mapping[str, Known],
        keep: Collection[str] | None = None,
    ) -> tuple[NetDef, dict[str, Tensor]]:
        keep = net.external_output if keep is None else keep
        written = dataflow.written(net.op)
        kept = {*keep, *dataflow.read_before_written(net.op, wary=True)}
        final = [name for name in written if name in kept]
        fixed = {name: constants[name] for name in constants.keys() - set(written)}
        walk = _Walk(self, net, fixed, inputs, final)
        for position, op in enumerate(net.op):
            try:
                walk.visit(op)
            except Error as error:
                raise blame(op, error, f"operator {position} of net {net.name!r}", {}) from None
        emitter = Emitter(net, walk.lines, walk.sources, {x: walk.values[x] for x in final})
        needed = (name for name in (*emitter.net.external_input, *keep) if name in constants)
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
    def __init__(
        self,
        stage: _Stage,
        net: NetDef,
        constants: Mapping[str, Tensor],
        inputs: Mapping[str, Known],
        final: Sequence[str],
    ) -> None:
        self.lines: list[Line] = []
        self.values: dict[str, Node] = {}
        self.sources: dict[str, Node] = {}
        self._stage, self._constants, self._inputs = stage, constants, inputs
        self._computed: dict[object, Node] = {}
        self._versions: collections.Counter[str] = collections.Counter()
        self._readers: collections.Counter[tuple[str, int]] = collections.Counter()
        for op in net.op:
            self._readers.update((name, self._versions[name]) for name in _reads(op))
            self._versions.update(dataflow.written([op]))
        self._readers.update((name, self._versions[name]) for name in final)
        self._versions.clear()

    def _value(self, name: str) -> Node:
        if name not in self.values:
            self.values[name] = self.sources[name] = (
                Node.constant(self._constants[name])
                if name in self._constants
                else Node(INPUT, arguments=self._inputs.get(name, {}))
            )
        return self.values[name]

    def visit(self, op: OperatorDef) -> None:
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
            node = with_optimized_nets(node, op, self._stage.apply)
        if names and (replacements := self._replacements(node, readers, schema.is_pure)):
            for name, new in zip(names, replacements, strict=False):
                self.values[name] = new
                self.lines.append(Line(new, [name], [new], None, op))
            return
        later = (Node(LATER_OUTPUT, (node,), {"position": n}) for n in range(1, len(names)))
        outputs = [node, *later][: len(names)]
        self.values.update(zip(names, outputs, strict=True))
        # Functions have no effect but their results, and pinning a constant would copy it.
        pinned = None if schema.is_pure or schema.captures else reads
        self.lines.append(Line(node, names, outputs, pinned, op))

    def _replacements(self, node: Node, readers: Sequence[int], is_pure: bool) -> list[Node]:
        """Give the nodes to use for the operator's outputs that are read; or none, to keep it."""
        rules = self._stage.rules
        if any(readers[1:]):
            found = _first_answer(Node(ALL_OUTPUTS, (node,)), rules)
            parts = zip(found.inputs if found else (), readers, strict=False)
            return [_rewrite(part, rules, shared=count > 1) for part, count in parts]
        new = _rewrite(node, rules, shared=node.shared)
        if self._stage.merges and is_pure and new.inputs and new.type != LATER_OUTPUT:
            # Split's first output depends on how many it has.
            outputs = len(new.op.output) if new.op else 0
            key = new.type, repr(new.arguments), outputs, *map(_identity, new.inputs)
            if (first := self._computed.setdefault(key, new)) is not new:
                object.__setattr__(new := first, "shared", True)
        return [] if new is node else [new]


def _identity(node: Node) -> object:
    if (x := node.value) is None or x.size > _SMALL or x.dtype.hasobject:
        return node
    return x.dtype, x.shape, x.tobytes()


def _first_answer(node: Node, rules: Sequence[Rewrite]) -> Node | None:
    return next((found for rule in rules if (found := rule(node)) is not None), None)


def _rewrite(node: Node, rules: Sequence[Rewrite], *, shared: bool) -> Node:
    """`shared` tells whether several operators read the result."""
    first = node
    for _ in range(_MOST_REWRITES):
        if shared:
            object.__setattr__(node, "shared", True)
        # An older node has had its turn, and a constant needs none.
        is_done = node.value is not None or node.type in (INPUT, LATER_OUTPUT)
        if is_done or (node.op is not None and node is not first):
            return node
        if (replacement := _first_answer(node, rules)) is None:
            return node
        node = replacement
    raise Error(f"the rules keep rewriting it, last into {node.type}")
