"""Operators that run nets: branches, loops, and blocks with blobs of their own."""

import collections
from collections.abc import Sequence

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.nets import Blobs, Site, needed_for
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.subgraphs import Subgraph, branching, carrying
from blobnet._onnx.export.values import Value, type_of
from blobnet.base.errors import Error
from blobnet.ops.control.nested import inner_names
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef


@exports("If")
def branch(
    graph: Builder, *inputs: None, site: Site, then_net: NetDef, else_net: NetDef | None
) -> list[Value]:
    def taking(net: NetDef | None) -> Subgraph:
        ops, blobs = net.op if net else (), collections.ChainMap({}, site.blobs)
        return Subgraph.of(graph, [], lambda: site.walk.results(ops, blobs, site.wanted))

    condition = site.walk.read(site.op.input[0], site.blobs)
    return branching(condition, *site.walk.each(taking, [then_net, else_net]))


@exports("While")
def loop(
    graph: Builder, *inputs: None, site: Site, loop_net: NetDef, cond_net: NetDef | None
) -> list[Value]:
    condition, test = site.op.input[0], list(cond_net.op if cond_net else ())
    ops, carried = [*loop_net.op, *test], [*dict.fromkeys([condition, *site.wanted])]
    # Whatever one round needs, of all that the last one wrote, is carried too.
    written = dataflow.written(ops)
    while more := sorted(needed_for(ops, carried)[1].intersection(written) - set(carried)):
        carried += more
    before: Blobs = collections.ChainMap({}, site.blobs)
    site.walk.run(test, before, [*carried, *needed_for(ops, carried)[1]])
    starts = {name: site.walk.read(name, before) for name in carried if site.walk.has(name, before)}
    if condition not in starts:
        raise Error(f"its condition, {condition!r:.80}, has no value")

    def body(count: Value, going: Value, *values: Value) -> list[Value]:
        blobs: Blobs = collections.ChainMap({}, before)
        blobs.update(zip(starts, values, strict=False))
        results = site.walk.results(ops, blobs, list(starts))
        return [results[0].scalar(), *results]

    if unset := [name for name in carried if name not in starts]:
        # These have a value only after the first round, so they start as empty tensors.
        with graph.nested():
            trial = site.walk.results(ops, collections.ChainMap({}, before), unset)
        for name, value in zip(unset, trial, strict=True):
            starts[name] = graph.constant(np.zeros([0] * value.ndim, value.dtype))
    counters = [type_of(np.int64, ()), type_of(np.bool_, ())]
    found, types = carrying(graph, body, counters, list(starts.values()), first_result=1)
    going = starts[condition].scalar()
    ends = graph.add_typed("Loop", types, None, going, *starts.values(), body=found.proto)
    return [ends[list(starts).index(name)] for name in site.wanted]


@exports("CreateScope")
def scope(graph: Builder) -> Value:
    """Only Do takes a scope, and its rule does not look at it."""
    return graph.constant(0)


@exports("Do", ignoring="copy_external_blobs saved_fwd_blobs")
def block(
    graph: Builder,
    *inputs: None,
    site: Site,
    net: NetDef,
    inner_blobs: Sequence[str],
    outer_blobs_idx: Sequence[int],
) -> list[Value | None]:
    links = inner_names(site.op.input, site.op.output, inner_blobs, outer_blobs_idx)
    inside = {outer: name for name, outer in links.items()}
    wanted = [name for name in site.wanted if name in inside]
    needed = needed_for(net.op, [inside[name] for name in wanted])[1]
    blobs: Blobs = {
        own: site.walk.read(name, site.blobs)
        for name, own in inside.items()
        if own in needed and site.walk.has(name, site.blobs)
    }
    results = dict(
        zip(wanted, site.walk.results(net.op, blobs, [inside[n] for n in wanted]), strict=True)
    )
    return [*map(results.get, site.op.output[:-1]), scope(graph)]
