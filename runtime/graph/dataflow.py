"""Which blobs a list of operators reads and writes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, MutableSequence

from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.schemas.schema import operators


def nested_nets(op: OperatorDef) -> Iterator[NetDef]:
    for argument in op.arg:
        if argument.HasField("n"):
            yield argument.n
        yield from argument.nets


def open_nets(op: OperatorDef) -> list[NetDef]:
    """Give the nets among an operator's arguments that share its blobs, as If's branches do."""
    nets = list(nested_nets(op))
    return [] if nets and op.type in operators and operators[op.type].isolates else nets


def walk(ops: Iterable[OperatorDef]) -> Iterator[OperatorDef]:
    """Give each operator, followed by all those nested in it."""
    for op in ops:
        yield op
        for net in nested_nets(op):
            yield from walk(net.op)


def read_by(op: OperatorDef) -> list[str]:
    return [*op.input, *(name for net in open_nets(op) for name in read_before_written(net.op))]


def written(ops: Iterable[OperatorDef]) -> list[str]:
    """Give the blobs that the operators may write, in order."""
    names: dict[str, None] = {}
    for op in ops:
        names.update(dict.fromkeys(op.output))
        for net in open_nets(op):
            names.update(dict.fromkeys(written(net.op)))
    return list(names)


def read_before_written(ops: Iterable[OperatorDef], *, wary: bool = False) -> list[str]:
    """Give the blobs whose earlier values the operators read, in order.

    With `wary`, an operator with nested nets is not trusted to write the outputs that it declares.
    """
    needed: dict[str, None] = {}
    made: set[str] = set()
    for op in ops:
        needed.update((name, None) for name in read_by(op) if name not in made)
        if not (wary and any(True for _ in nested_nets(op))):
            made.update(op.output)
    return list(needed)


def needed_by(net: NetDef) -> list[str]:
    """Give the blobs that a net reads from outside, or hands on as its outputs, in order."""
    made = set(written(net.op))
    passing = (name for name in net.external_output if name not in made)
    return list(dict.fromkeys([*read_before_written(net.op), *passing]))


def captured_by(*nets: NetDef) -> list[str]:
    """Give the blobs that nets which are functions need, besides their parameters."""
    needed = (x for net in nets for x in needed_by(net) if x not in net.external_input)
    return list(dict.fromkeys(needed))


def parameters_of(net: NetDef, captured: Collection[str]) -> list[str]:
    """Give the inputs that a net which is a function is called with."""
    return [name for name in net.external_input if name not in captured]


def written_and_not_read(ops: Iterable[OperatorDef]) -> list[str]:
    """Give the blobs whose last value no later operator reads, in order."""
    unread: dict[str, None] = {}
    for op in ops:
        for name in read_by(op):
            unread.pop(name, None)
        unread.update(dict.fromkeys(op.output))
    return list(unread)


def rename_blobs(net: NetDef, renamed: Mapping[str, str]) -> None:
    _rename([net.external_input, net.external_output], renamed)
    rename_in(net.op, renamed)


def rename_in(ops: Iterable[OperatorDef], renamed: Mapping[str, str]) -> None:
    for op in ops:
        _rename([op.input, op.output, op.control_input], renamed)
        for nested in open_nets(op):
            rename_blobs(nested, renamed)


def _rename(lists: Iterable[MutableSequence[str]], renamed: Mapping[str, str]) -> None:
    for names in lists:
        names[:] = [str(renamed.get(name, name)) for name in names]
