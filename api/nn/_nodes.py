"""An operator that has been applied to values, and is not yet in any net."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from blobnet.base.errors import Error
from blobnet.nn import _samples
from blobnet.runtime.graph.definitions import create_operator, users_line
from blobnet.runtime.graph.references import BlobReference
from blobnet.runtime.schemas.schema import Schema
from blobnet.runtime.types import TensorSpec

# What a value is for the first sample of each free size, and for the second.
Specs: TypeAlias = tuple[TensorSpec, TensorSpec]

_order = itertools.count()


class Training(NamedTuple):
    """What takes a node's place in a training net, with the same inputs and first output."""

    op_type: str
    arguments: Mapping[str, Any]
    outputs: int
    # The positions of the inputs that its next outputs overwrite.
    updates: Sequence[int] = ()


@dataclasses.dataclass(eq=False)
class Node:
    """`schema` is None for an input or a parameter."""

    schema: Schema | None
    inputs: Sequence["Result"] = ()
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    outputs: int = 1
    training: Training | None = None
    line: str = dataclasses.field(default_factory=users_line)
    # A node is made after its inputs, so this is an order in which they can run.
    order: int = dataclasses.field(default_factory=_order.__next__)


class Result:
    """The base class of `nn.Value`. It has no public members of its own."""

    def __init__(self, node: Node, specs: Specs, position: int = 0) -> None:
        self._node, self._specs, self._position = node, specs, position


def sizes_of(specs: Specs) -> list[_samples.Samples]:
    return list(zip(specs[0].shape, specs[1].shape, strict=True))


def describe(specs: Specs) -> str:
    return f"{specs[0].dtype}[{', '.join(map(_samples.label_of, sizes_of(specs)))}]"


def inferred(node: Node) -> list[Specs | None]:
    """Check a node as binding and running it would, and give what is known of its outputs."""
    schema, given = node.schema, [x._specs for x in node.inputs]
    assert schema is not None
    reads = (BlobReference(f"in{n}") for n in range(len(given)))
    writes = (BlobReference(f"out{n}") for n in range(node.outputs))
    op = create_operator(schema.name, reads, writes, debug_info=node.line, **node.arguments)
    try:
        schema.check(op)
        for position, (spec, _) in enumerate(given):
            declared = schema.signature.input_at(position)
            if declared.elements and spec.dtype not in declared.elements.allowed:
                raise Error(f"`{declared.name}` must be {declared.elements}. Use `astype`")
        schema.warn_of_ignored(op, arguments := schema.read_arguments(op))
        firsts, seconds = (
            schema.infer_outputs([specs[n] for specs in given], arguments, node.outputs)
            for n in (0, 1)
        )
    except Error as error:
        raise refusal(schema.name, str(error), *node.inputs) from None
    return [
        (_without_echo(a, given, 0), _without_echo(b, given, 1)) if a and b else None
        for a, b in zip(firsts, seconds, strict=True)
    ]


def _without_echo(spec: TensorSpec, given: Sequence[Specs], sample: int) -> TensorSpec:
    """A rule that hands on its input's spec says nothing of the output's values."""
    is_echo = any(spec is specs[sample] for specs in given)
    return TensorSpec(spec.shape, spec.dtype) if is_echo else spec


def refusal(what: str, reason: str, *inputs: Result) -> Error:
    """Word a mistake, with the names of free sizes where `reason` has their samples."""
    free = (size for x in inputs for size in sizes_of(x._specs) if size[0] != size[1])
    labels = {str(number): _samples.label_of(size) for size in free for number in size}
    reason = re.sub(r"\d+", lambda found: labels.get(found[0], found[0]), reason)
    given = " and ".join(describe(x._specs) for x in inputs) or "that"
    return Error(f"{what} cannot take {given}: {reason}{'' if reason[-1] in '.?' else '.'}")
