"""Finds the values of a net that nothing could tune, and which therefore need no gradient."""

import collections
from collections.abc import Iterable, Sequence

from blobnet.runtime.graph.dataflow import written
from blobnet.runtime.net import primitives
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.schemas.schema import find_schema

# The argument in which a net names those of its inputs that are constants.
LITERALS_ARGUMENT = "literals"


def no_gradient() -> None:
    """The gradient rule of an operator through which nothing flows back."""


def constant_versions(ops: Sequence[OperatorDef], literals: Iterable[str]) -> set[tuple[str, int]]:
    """Give the name and version of each value that follows from constants and sizes alone."""
    sources = primitives().constant_sources
    found = {(name, 0) for name in literals}
    if not found and not any(op.type in sources for op in ops):
        return found
    now: collections.Counter[str] = collections.Counter()
    for op in ops:
        schema = find_schema(op)
        is_source = op.type in sources and schema is not None and schema.is_ours
        is_constant = is_source or _keeps_constant(
            op, [(name, now[name]) in found for name in op.input[:]]
        )
        now.update(outputs := written([op]))
        found.update((name, now[name]) for name in outputs if is_constant)
    return found


def _keeps_constant(op: OperatorDef, are_constant: Sequence[bool]) -> bool:
    schema = find_schema(op)
    if schema is None or not schema.is_pure or not any(are_constant):
        return False
    # What a fill makes is where a gradient ends, as at a net's input, whatever gave it its shape.
    if schema.gradient_rule is not None and schema.gradient_rule.function is no_gradient:
        return False
    kinds = (schema.signature.input_at(n).elements for n in range(len(are_constant)))
    # Ids and conditions only choose among the other inputs.
    chooses = (bool(kind and all(x.kind in "iub" for x in kind.allowed)) for kind in kinds)
    return all(map(max, are_constant, chooses))
