"""What a rule sees. Nets overwrite blobs; nodes are values, each assigned once."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.types import Tensor

INPUT, CONSTANT, LATER_OUTPUT = "Input", "Constant", "LaterOutput"


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """An operator's first output, an input of the net, or a constant.

    An operator's other outputs are nodes of type "LaterOutput". Rules are offered an operator only
    if nothing reads those.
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

    @classmethod
    def constant(cls, value: Tensor) -> Node:
        return cls(CONSTANT, value=value)
