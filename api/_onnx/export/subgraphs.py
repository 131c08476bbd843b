"""The graphs within a node, such as a branch or a loop's body."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import onnx

from blobnet._onnx.export.builder import Builder, needed
from blobnet._onnx.export.values import Value
from blobnet._onnx.translation.kinds import common_type


class Subgraph(NamedTuple):
    proto: onnx.GraphProto
    # Those of its outputs.
    types: list[onnx.TypeProto]

    @classmethod
    def of(
        cls, graph: Builder, takes: Sequence[onnx.TypeProto], build: Callable[..., Sequence[Value]]
    ) -> Self:
        """`build` gets a value of each of the types, adds nodes, and gives the outputs."""
        name = graph.unused(f"{graph.stem}/graph")
        inputs = [Value(graph, graph.unused(f"{name}/input"), known) for known in takes]
        with graph.nested() as nodes:
            # A graph may not hand on a value from outside, nor one value twice.
            outputs = [graph.add("Identity", value) for value in build(*inputs)]
        ports, gives = (
            [onnx.helper.make_value_info(x.name, x.type) for x in xs] for xs in (inputs, outputs)
        )
        proto = onnx.helper.make_graph(needed(nodes, (x.name for x in outputs)), name, ports, gives)
        return cls(proto, [value.type for value in outputs])


def branching(condition: Value, then: Subgraph, otherwise: Subgraph) -> list[Value]:
    types = list(map(common_type, then.types, otherwise.types))
    branches = {"then_branch": then.proto, "else_branch": otherwise.proto}
    return condition.graph.add_typed("If", types, condition.scalar(), **branches)


def carrying(
    graph: Builder,
    build: Callable[..., Sequence[Value]],
    counters: Sequence[onnx.TypeProto],
    starts: Sequence[Value],
    *,
    first_result: int,
) -> tuple[Subgraph, list[onnx.TypeProto]]:
    """Build a loop's body, and give the types that its carried values have in every round.

    The body takes the `counters` and then those values, and gives them from `first_result` on.
    """
    types = [common_type(x.type, x.type) for x in starts]
    while True:
        body = Subgraph.of(graph, [*counters, *types], build)
        looser = list(map(common_type, types, body.types[first_result:]))
        if looser == types:
            return body, types
        types = looser
