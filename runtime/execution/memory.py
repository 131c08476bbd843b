"""A memory plan: blobs that are never needed at the same time take turns in the same memory."""

import collections
from collections.abc import Collection

from blobnet.runtime.blob import UNREAD, VIEW, Arena
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.schema import schema_of


def plan_arenas(net: NetDef, keep: Collection[str]) -> dict[str, Arena]:
    """Give an arena for each blob that lives within one run, and is not to be kept.

    The plan needs no sizes, so it holds for any shapes. The arena that was freed last is taken
    first, since it is the likeliest to be in the cache.
    """
    # Such an operator may skip an output, read its old value, or write it from a nested net.
    unruly = [op for op in net.op if not schema_of(op).is_pure]
    lasting = {*keep, *dataflow.read_before_written(net.op), *dataflow.written(unruly)}
    # By each blob that only gives another a new shape, the one whose memory it is.
    bases: dict[str, str] = {}
    writes = collections.Counter(name for op in net.op for name in dataflow.written([op]))
    for op in (op for op in net.op if schema_of(op).reshapes and schema_of(op).is_ours):
        old, new = op.input[0], op.output[0]
        if new not in lasting and writes[new] == 1 and writes[old] <= (old not in lasting):
            bases[new] = bases.get(old, old)
    last_use = {
        bases.get(name, name): position
        for position, op in enumerate(net.op)
        for name in (*dataflow.read_by(op), *op.output)
    }
    arenas = dict.fromkeys(bases, VIEW)
    read = lasting.union(*map(dataflow.read_by, net.op))
    for op in net.op:
        sizes = (x for n, x in enumerate(op.output) if n in schema_of(op).size_outputs)
        arenas |= {name: UNREAD for name in sizes if name not in read and writes[name] == 1}
    free: list[Arena] = []
    freed_after: dict[int, list[Arena]] = collections.defaultdict(list)
    for position, op in enumerate(net.op):
        for name in op.output:
            if name not in lasting and name not in arenas:
                arenas[name] = free.pop() if free else Arena()
                freed_after[last_use[name]].append(arenas[name])
        free += freed_after.pop(position, ())
    return arenas
