"""Walks a program's operators, and checks all that concerns more than one of them."""

from collections.abc import Sequence

from blobnet._models import Model, Port, Sequences
from blobnet._paddle.programs import dtype_of
from blobnet._paddle.proto.paddle_pb2 import OpDesc, ProgramDesc, TensorDesc
from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.rules import rules, translates
from blobnet.base.errors import Error
from blobnet.runtime.graph import dataflow


def translate(program: ProgramDesc, source: str) -> Model:
    """Give the model that computes what `program` does, as yet without its parameters."""
    try:
        return _Walk(program, source).model()
    except Error as error:
        raise Error(f"Cannot load {source}: {str(error).removesuffix('.')}.") from None


@translates("feed", "fetch")
def _column(*, col: int) -> None:
    """These two compute nothing, so the walk only reads their slots and their `col`."""


class _Walk:
    def __init__(self, program: ProgramDesc, source: str) -> None:
        _check_supported(program)
        self._ops, self._source, self._net = program.blocks[0].ops, source, Builder(program)
        pairs = program.op_version_map.pair
        self._versions = {pair.op_name: pair.op_version.version for pair in pairs}
        self._feeds: list[tuple[int, str]] = []
        self._fetches: list[tuple[int, str]] = []
        self._fetched: set[str] = set()

    def model(self) -> Model:
        net, starts = self._net.net, [0]
        for position, op in enumerate(self._ops):
            place = f"operator {position} ({op.type})"
            self._net.place = f"{place} of {self._source}"
            try:
                self._visit(op)
            except Error as error:
                raise Error(f"in {place}, {error}") from None
            starts.append(len(net.op))
        inputs, outputs = _by_column(self._feeds, "feed"), _by_column(self._fetches, "fetch")
        if not outputs:
            raise Error("it fetches nothing. Export it as an inference model")
        net.external_input.extend(dict.fromkeys([*inputs, *dataflow.read_before_written(net.op)]))
        net.external_output.extend(dict.fromkeys(outputs))
        ports = [_port(name, self._net.tensors[name]) for name in inputs]
        lengths = {name: self._net.lengths[name] for name in outputs if name in self._net.lengths}
        return Model(self._source, net, ports, outputs, {}, starts, self._net.sequences, lengths)

    def _visit(self, op: OpDesc) -> None:
        net, rule = self._net, rules[op.type]
        inputs, results = rule.inputs(op), rule.results(op)
        attributes = rule.attributes(op, self._versions.get(op.type, 0))
        if op.type == "feed":
            self._feed(attributes["col"], str(results[0]))
            return
        for name in (name for slot in op.inputs for name in slot.arguments):
            if name not in net.defined:
                raise Error(f"it reads {name!r}, which is no parameter, input or earlier result")
        if op.type == "fetch":
            self._fetches.append((attributes["col"], inputs[0]))
            self._fetched.add(inputs[0])
            return
        if fetched := self._fetched.intersection(results):
            raise Error(f"it overwrites {min(fetched)!r} after that was fetched")
        start, found = len(net.net.op), rule.function(net, *inputs, **attributes)
        values = [found] if isinstance(found, str) else found
        if len(values) != len(results):
            raise Error(f"it makes {len(values)} results, but names {len(results)}")
        first = inputs[0] if rule.keeps_sequences else None
        kept = net.sequences.get(first[0] if isinstance(first, list) else first or "")
        for result, value in zip(results, values, strict=True):
            # The function may itself have said how its result is cut.
            own = None if value in net.tensors else net.sequences.pop(value, None)
            if result is not None:
                net.assign(result, value, kept or own, start)

    def _feed(self, col: int, variable: str) -> None:
        if variable in self._net.defined:
            raise Error(f"it feeds {variable!r}, which already has a value")
        self._net.define(variable, Sequences(variable))
        self._feeds.append((col, variable))


def _check_supported(program: ProgramDesc) -> None:
    if not program.blocks:
        raise Error("it holds no operators")
    types = {op.type for block in program.blocks for op in block.ops}
    # Protobuf gives bytes for text that is not UTF-8.
    for name in (*types, *(variable.name for variable in program.blocks[0].vars)):
        if not isinstance(name, str) or not name:
            raise Error(f"it is damaged: the name {name!r:.80} is empty or is not UTF-8")
    reasons = []
    if len(program.blocks) > 1:
        reasons.append(f"control flow (it has {len(program.blocks)} blocks)")
    if unknown := sorted(types - rules.keys()):
        reasons.append(f"the operators {', '.join(map(repr, unknown))}")
    if reasons:
        raise Error(f"blobnet does not support {', nor '.join(reasons)}")


def _by_column(columns: Sequence[tuple[int, str]], kind: str) -> list[str]:
    numbers = sorted(col for col, _ in columns)
    if numbers != list(range(len(columns))):
        raise Error(f"the `col`s of its {kind} operators must count from 0, but are {numbers}")
    return [name for _, name in sorted(columns)]


def _port(name: str, tensor: TensorDesc) -> Port:
    if (dtype := dtype_of(tensor)) is None:
        raise Error(f"input {name!r} has the unknown element type {tensor.data_type}")
    return Port(name, dtype, tuple(None if size < 0 else size for size in tensor.dims))
