"""`blobnet.data_parallel`: rewrites a pair of nets so that MPI ranks train one model."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from blobnet._training.updates import Updates
from blobnet.base.errors import Error, listed
from blobnet.db.ranks import mpi
from blobnet.ops.collectives import COLLECTIVE_TYPES
from blobnet.runtime.graph import dataflow, scopes
from blobnet.runtime.graph.definitions import create_operator
from blobnet.runtime.graph.names import UniqueNames
from blobnet.runtime.net import Net
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.schemas.arguments import make_argument

# Every net that `data_parallel` has changed starts with this.
_MARK = "SplitRandomStream"
_RANDOM_FILLS = {"GaussianFill", "MSRAFill", "UniformFill", "UniformIntFill", "XavierFill"}


def data_parallel(net: Net | NetDef, init: Net | NetDef) -> None:
    """Rewrite a training net and its init net in place, for data-parallel training over MPI.

    Every rank starts from rank 0's parameters, and updates them with the mean of all ranks'
    gradients. Each reads its own share of a database, and draws its own random values. Call it once
    on every rank. In a single process, the nets compute what they did before.

    Args:
        net: The training net, which must already have its gradients and all its optimizers.
        init: The net that creates its parameters.

    Raises:
        Error: `net` has no gradients to average, or is already data-parallel.
    """
    proto, init_proto = proto_of(net, "data_parallel"), proto_of(init, "data_parallel")
    group = mpi.world()
    updates = group.each(lambda: _updates_to_average(proto), "in data_parallel")
    shared = [*updates.parameters, *(name for op in proto.op for name in _running_statistics(op))]
    with scopes.name_scope("", reset=True), scopes.device_scope(None):
        gathering = _gathering_sparse(proto.op, updates)
        ops = [create_operator(_MARK, [], []), *_averaging(gathering, updates)]
        init_ops = list(_broadcasting(init_proto.op, dict.fromkeys(shared)))
    sent = [name for op in (*init_ops, *ops) if op.type in COLLECTIVE_TYPES for name in op.input]
    _refuse_other_orders(group.gather(lambda: sent, "in data_parallel"))
    _replace_ops(proto, ops)
    _replace_ops(init_proto, init_ops)
    _deal_records(proto, init_proto)
    _reseed(proto, group.rank)


def refuse_later_updates(net: NetDef) -> None:
    """Ranks would drift apart in the parameters of an optimizer that was added too late."""
    if _is_marked(net) and (missed := Updates(net.op).gradients):
        raise Error(
            f"Net {net.name!r} updates parameters with {listed(missed[min(missed)])}, which the "
            "ranks do not average. Call data_parallel last, after every optimizer is added."
        )


def proto_of(net: Net | NetDef, taker: str) -> NetDef:
    if not isinstance(net, Net | NetDef):
        raise Error(f"{taker} takes nets, not a {type(net).__name__}.")
    return net.Proto() if isinstance(net, Net) else net


def _updates_to_average(net: NetDef) -> Updates:
    if _is_marked(net):
        raise Error(f"Net {net.name!r} is data-parallel already. Call data_parallel once.")
    if not (updates := Updates(net.op)).gradients:
        raise Error(
            f"Net {net.name!r} has no gradients for data_parallel to average. Pass the training "
            "net and then its init net, after AddGradientOperators and the optimizer."
        )
    return updates


def _refuse_other_orders(sent_by_rank: Sequence[list[str]]) -> None:
    """Blobs are paired by position, so two of one shape would be mixed up without an error."""
    first = sent_by_rank[0]
    for rank, sent in enumerate(sent_by_rank):
        if sent != first and sorted(sent) == sorted(first):
            ours, theirs = next(pair for pair in zip(first, sent, strict=True) if len({*pair}) > 1)
            raise Error(
                f"Where rank 0's nets have {ours!r}, rank {rank}'s have {theirs!r}. Build them in "
                "the same order on every rank: a set's order differs from process to process."
            )


def _is_marked(net: NetDef) -> bool:
    return any(op.type == _MARK for op in net.op)


def _running_statistics(op: OperatorDef) -> Sequence[str]:
    return op.output[1:3] if op.type == "SpatialBN" else ()


def _replace_ops(net: NetDef, ops: Sequence[OperatorDef]) -> None:
    old = len(net.op)
    net.op.extend(ops)
    del net.op[:old]


def _deal_records(net: NetDef, init: NetDef) -> None:
    """A reader that was given `num_shards` has its share already."""
    makers = (op for op in dataflow.walk([*init.op, *net.op]) if op.type == "CreateDB")
    sharded = {name for op in makers if _has_argument(op, "num_shards") for name in op.output}
    for op in dataflow.walk(net.op):
        is_whole = op.type == "TensorProtosDBInput" and sharded.isdisjoint(op.input)
        if is_whole and not _has_argument(op, "by_rank"):
            op.arg.append(make_argument("by_rank", True))


def _has_argument(op: OperatorDef, name: str) -> bool:
    return any(argument.name == name for argument in op.arg)


def _reseed(net: NetDef, rank: int) -> None:
    ops = list(dataflow.walk(net.op))
    nets = [net, *(argument.n for op in ops for argument in op.arg if argument.HasField("n"))]
    for device in [*(op.device_option for op in ops), *(each.device_option for each in nets)]:
        if device.HasField("random_seed"):
            # Far apart, since neighbouring operators tend to have neighbouring seeds.
            device.random_seed = (device.random_seed + rank * 0x9E3779B9) % 2**32


def _gathering_sparse(ops: Sequence[OperatorDef], updates: Updates) -> list[list[OperatorDef]]:
    """Give what stands for each operator, once updates take all ranks' rows of a sparse gradient.

    These get names of their own, since the ids may be an input that the next step reads again.
    """
    names = UniqueNames()
    for name in {*dataflow.written(ops), *dataflow.read_before_written(ops)}:
        names.claim(name)
    sparse, first_gradient = updates.sparse_ids | updates.sparse_values, min(updates.gradients)
    gathered: dict[str, str] = {}
    rewritten = []
    for position, op in enumerate(ops):
        is_update = position > first_gradient and position in updates.positions
        taken = [name for name in dataflow.read_by(op) if is_update and name in sparse]
        gathers = []
        for name in taken:
            if name not in gathered:
                gathered[name] = names.claim(f"{name}_gathered")
                mean = name in updates.sparse_values
                gathers.append(create_operator("Allgather", name, gathered[name], mean=mean))
        renamed = NetDef(op=[op])
        dataflow.rename_blobs(renamed, {name: gathered[name] for name in taken})
        for name in dataflow.written(renamed.op):
            gathered.pop(name, None)
        rewritten.append([*gathers, *renamed.op])
    return rewritten


def _averaging(rewritten: Sequence[list[OperatorDef]], updates: Updates) -> Iterator[OperatorDef]:
    """Each backward pass ends in one Allreduce, which takes the running statistics along."""
    sparse, last_gradient = updates.sparse_ids | updates.sparse_values, max(updates.gradients)
    waiting: dict[str, None] = {}
    for position, (*gathers, op) in enumerate(rewritten):
        yield from (*gathers, op)
        if op.type in _RANDOM_FILLS and position in updates.positions:
            # Noise in an update must be the same everywhere.
            yield create_operator("Broadcast", op.output[:], op.output[:])
        dense = (name for name in updates.gradients.get(position, ()) if name not in sparse)
        waiting.update(dict.fromkeys([*dense, *_running_statistics(op)]))
        goes_on = position + 1 < len(rewritten) and rewritten[position + 1][-1].is_gradient_op
        if waiting and not goes_on and (op.is_gradient_op or position > last_gradient):
            yield create_operator("Allreduce", list(waiting), list(waiting), mean=True)
            waiting = {}


def _broadcasting(ops: Iterable[OperatorDef], shared: Collection[str]) -> Iterator[OperatorDef]:
    """A value is sent as soon as it is made, so that all that follows from it is alike too."""
    unmade = dict.fromkeys(shared)
    for op in ops:
        yield op
        is_random = op.type in _RANDOM_FILLS
        if names := [name for name in dataflow.written([op]) if is_random or name in shared]:
            yield create_operator("Broadcast", names, names)
            for name in names:
                unmade.pop(name, None)
    if unmade:
        yield create_operator("Broadcast", list(unmade), list(unmade))
