"""What a rule sees. Nets overwrite blobs; nodes are values, each assigned once."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, TypedDict

from blobnet.base.dtypes import DType
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.types import Tensor

# The types of the nodes that are no operators. No operator's name has a space.
INPUT, CONSTANT, LATER_OUTPUT, ALL_OUTPUTS = "an input", "a constant", "an output", "all outputs"


class Known(TypedDict, total=False):
    """What is sure of an input. In its shape, None is a free size."""

    dtype: DType | None
    shape: tuple[int | None, ...] | None
    # That of a weight in its file. A user may put one of another shape in its place.
    usual_shape: tuple[int, ...]
    # In a nested net, the node of the outer one that it stands for.
    captured: Node


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """An operator's first output, an input of the net, or a constant.

    An operator's other outputs are nodes of type `LATER_OUTPUT`, with their `position` as an
    argument. If any of those is read, rules are offered the operator within a node of type
    `ALL_OUTPUTS`, and answer with another, whose inputs are the new outputs.

    The arguments of an input are what is `Known` of it.
    """

    type: str
    inputs: tuple[Node, ...] = dataclasses.field(default=(), repr=False)
    # Typed and with their defaults, as the operator's function gets them.
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    value: Tensor | None = dataclasses.field(default=None, repr=False)
    # Whether several operators read it, in which case fusing it into one would compute it twice.
    shared: bool = False
    # The operator as it stood in the net, unless a rule made the node.
    op: OperatorDef | None = dataclasses.field(default=None, repr=False)
    # What rules have found out about its value.
    facts: Any = dataclasses.field(default=None, init=False, repr=False)
    # Sorts nodes by age, which unlike their addresses is the same in every process.
    order: int = dataclasses.field(default_factory=itertools.count().__next__, repr=False)

    @classmethod
    def constant(cls, value: Tensor) -> Node:
        return cls(CONSTANT, value=value)
