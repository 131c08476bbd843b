"""Cond and Loop, whose nets are functions that see only what they are given."""

from collections.abc import Mapping, Sequence

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.nets import Site
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.subgraphs import Subgraph, branching, carrying
from blobnet._onnx.export.values import Value, type_of
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef


def _called(site: Site, net: NetDef, values: Mapping[str, Value]) -> list[Value]:
    return site.walk.results(net.op, dict(values), net.external_output)


@exports("Cond")
def cond(
    graph: Builder,
    condition: Value,
    *values: Value,
    site: Site,
    then_net: NetDef,
    else_net: NetDef,
    captured: Sequence[str],
) -> list[Value]:
    seen = dict(zip(captured, values, strict=True))

    def taking(net: NetDef) -> Subgraph:
        return Subgraph.of(graph, [], lambda: _called(site, net, seen))

    return branching(condition, *site.walk.each(taking, [then_net, else_net]))


@exports("Loop")
def loop(
    graph: Builder,
    limit: Value,
    condition: Value,
    *values: Value,
    site: Site,
    body: NetDef,
    carried: int,
    scanned: int,
    captured: Sequence[str],
) -> list[Value]:
    state, tensors = values[:carried], values[carried : carried + scanned]
    seen = dict(zip(reversed(captured), reversed(values), strict=False))

    def iteration(number: Value, going: Value, *current: Value) -> list[Value]:
        arguments = number, *current, *(x.take(number) for x in tensors)
        given = dict(zip(dataflow.parameters_of(body, captured), arguments, strict=True))
        again, *results = _called(site, body, seen | given)
        return [again.scalar(), *results]

    counters = [type_of(np.int64, ()), type_of(np.bool_, ())]
    found, types = carrying(graph, iteration, counters, state, first_result=1)
    for known in found.types[1 + carried :]:
        row = Value(graph, "", known)
        types.append(type_of(row.dtype, (None, *row.shape) if row.has_shape else None))
    most = graph.add("Min", limit.scalar(), tensors[0].size(0).scalar()) if tensors else limit
    bounds = most.scalar(), condition.scalar()
    return graph.add_typed("Loop", types, *bounds, *state, body=found.proto)
