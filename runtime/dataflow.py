"""Which blobs a list of operators reads and writes."""

from collections.abc import Iterable, Iterator, Mapping

from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef


def nested_nets(op: OperatorDef) -> Iterator[NetDef]:
    """Give the nets among an operator's arguments, such as the branches of If."""
    for argument in op.arg:
        if argument.HasField("n"):
            yield argument.n
        yield from argument.nets


def walk(ops: Iterable[OperatorDef]) -> Iterator[OperatorDef]:
    """Give each operator, followed by those nested in it."""
    for op in ops:
        yield op
        for net in nested_nets(op):
            yield from walk(net.op)


def written(ops: Iterable[OperatorDef]) -> list[str]:
    """Give the blobs that the operators may write, in order."""
    return list(dict.fromkeys(name for op in walk(ops) for name in op.output))


def read_before_written(ops: Iterable[OperatorDef]) -> list[str]:
    """Give the blobs whose earlier values the operators may read, in order."""
    needed: dict[str, None] = {}
    made: set[str] = set()
    for op in ops:
        # A nested net may not run, so what it writes does not count as made.
        nested = (name for net in nested_nets(op) for name in read_before_written(net.op))
        needed.update((name, None) for name in (*op.input, *nested) if name not in made)
        made.update(op.output)
    return list(needed)


def written_and_not_read(ops: Iterable[OperatorDef]) -> list[str]:
    """Give the blobs whose last value no later operator reads, in order."""
    unread: dict[str, None] = {}
    for op in ops:
        for name in (name for inner in walk([op]) for name in inner.input):
            unread.pop(name, None)
        unread.update(dict.fromkeys(op.output))
    return list(unread)


def rename_blobs(net: NetDef, renamed: Mapping[str, str]) -> None:
    lists = [net.external_input, net.external_output]
    for op in net.op:
        lists += [op.input, op.output, op.control_input]
        for nested in nested_nets(op):
            rename_blobs(nested, renamed)
    for names in lists:
        names[:] = [str(renamed.get(name, name)) for name in names]
