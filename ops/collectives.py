"""Operators that all MPI ranks run together. Each takes `ctx`, so that no pass drops or moves it.

MPI hangs or gives garbage if the ranks' calls differ. So each run first checks in through the
world's `Group`, where it also hears of a rank that has failed or exited.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from blobnet.base import dtypes
from blobnet.base.dtypes import DType
from blobnet.db.ranks import mpi
from blobnet.db.ranks.groups import Group
from blobnet.ops.common import copy_elements, like_input
from blobnet.runtime import (
    MANY,
    BlobReference,
    Context,
    Error,
    Launch,
    Launches,
    Net,
    Tensor,
    TensorSpec,
    allocate,
    operator,
)
from blobnet.runtime.blob_map import cells_of

COLLECTIVE_TYPES = frozenset({"Allgather", "Allreduce", "Barrier", "Broadcast"})

# The elements in one message. Small tensors share one, and large ones are cut to stay in cache.
_BUCKET = 1 << 18
# 2**128 over the golden ratio, whose multiples stay far apart in a stream of that period.
_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835


@operator("Allreduce", outputs=(1, MANY), in_place="any")
def allreduce(*xs: Tensor, mean: bool = False, ctx: Context, out: Sequence[Tensor]) -> Launches:
    """Give, on every rank, the sum of each input over all ranks; or with `mean`, their mean.

    Floats narrower than float32 are added as float32. In one process it copies its inputs.
    """
    yield from _copy_each(xs, out, ctx)
    if (group := mpi.world()).size == 1:
        return
    from mpi4py import MPI

    yield _check_in(group, f"in Allreduce{' with mean' * mean}", ctx, xs)
    for dtype in dict.fromkeys(y.dtype for y in out):
        buckets = list(_buckets(_pieces(y for y in out if y.dtype == dtype)))
        packed = allocate((max((sum(map(len, b)) for b in buckets), default=0),), _added_as(dtype))
        for bucket in buckets:
            ends = list(itertools.accumulate(map(len, bucket)))
            is_packed = len(bucket) > 1 or packed.dtype != dtype
            message = packed[: ends[-1]] if is_packed else bucket[0]
            if is_packed:
                yield functools.partial(np.concatenate, bucket, out=message, casting="unsafe")
            yield functools.partial(group.communicator.Allreduce, MPI.IN_PLACE, message)
            if mean:
                yield functools.partial(np.divide, message, group.size, out=message)
            for piece, end in zip(bucket, ends, strict=True) if is_packed else ():
                yield functools.partial(np.copyto, piece, message[end - len(piece) : end], "unsafe")


@allreduce.infer
def _(*xs: TensorSpec, mean: bool, outputs: int) -> Sequence[TensorSpec]:
    if any(x.dtype == np.bool_ for x in xs):
        raise Error("it cannot add bools. Convert them with Cast")
    _check_inputs(xs, outputs, mean)
    return xs


@allreduce.gradient
def _(net: Net, *dys: BlobReference | None, mean: bool) -> list[BlobReference | None]:
    return [dy and net.Allreduce(dy, mean=mean) for dy in dys]


@operator("Broadcast", outputs=(1, MANY), in_place="any")
def broadcast(*xs: Tensor, root: int = 0, ctx: Context, out: Sequence[Tensor]) -> Launches:
    """Give, on every rank, the inputs of rank `root`. All must have the same shapes and types."""
    yield from _copy_each(xs, out, ctx)
    if (group := mpi.world()).size > 1:
        yield _check_in(group, f"in Broadcast from rank {root}", ctx, xs)
    if not 0 <= root < group.size:
        raise Error(f"root is {root}, and the ranks are 0 to {group.size - 1}")
    for piece in _pieces(out) if group.size > 1 else ():
        yield functools.partial(group.communicator.Bcast, piece.view(np.uint8), root)


@broadcast.infer
def _(*xs: TensorSpec, outputs: int) -> Sequence[TensorSpec]:
    _check_inputs(xs, outputs)
    return xs


@broadcast.gradient
def _(net: Net, *dys: BlobReference | None, root: int) -> list[BlobReference | None]:
    return [dy and net.BroadcastGradient(net.Allreduce(dy), root=root) for dy in dys]


@operator("BroadcastGradient", in_place=True)
def broadcast_gradient(total: Tensor, *, root: int = 0, ctx: Context, out: Tensor) -> Launches:
    """Give `total`, the sum of the ranks' gradients, on rank `root`, and zeros on the others."""
    if mpi.world().rank == root:
        yield from copy_elements(total, out)
    else:
        yield functools.partial(out.fill, 0)


broadcast_gradient.infer(like_input)


@operator("Allgather", in_place=True)
def allgather(x: Tensor, *, mean: bool = False, ctx: Context) -> Tensor:
    """Give, on every rank, the rows of all ranks' `x` in the ranks' order. Their counts may differ.

    `mean` divides them by the number of ranks, which averages the values of a sparse gradient.
    """
    _check_inputs([TensorSpec.of(x)], 1, mean)
    if not x.ndim:
        raise Error("its input is a scalar, which has no rows. Give it a dimension with ExpandDims")
    if (group := mpi.world()).size == 1:
        return x
    row = f"rows of {dtypes.describe_tensor(x.dtype, x.shape[1:])}"
    told = group.gather(lambda: (len(x), row), f"in Allgather{' with mean' * mean}")
    _refuse_differences(ctx, [[row] for _, row in told])
    joined = allocate((sum(count for count, _ in told), *x.shape[1:]), x.dtype)
    sizes = [count * joined[:1].nbytes for count, _ in told]
    own = (x / group.size).astype(x.dtype, copy=False) if mean else x
    mpi.join_bytes(group.communicator, _bytes_of(own), sizes, _bytes_of(joined))
    return joined


@allgather.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference, mean: bool) -> BlobReference:
    return net.AllgatherGradient([x, net.Allreduce(dy, mean=mean)])


@operator("AllgatherGradient")
def allgather_gradient(x: Tensor, total: Tensor, *, ctx: Context) -> Tensor:
    """Give the rows of `total`, the sum of the ranks' gradients, where Allgather put `x`."""
    group = mpi.world()
    start = sum(group.gather(lambda: len(x), "in AllgatherGradient")[: group.rank])
    return total[start : start + len(x)]


allgather_gradient.infer(like_input)


@operator("Barrier")
def barrier(*, ctx: Context) -> None:
    """Wait until every rank has reached a Barrier."""
    mpi.world().gather(lambda: None, "in Barrier")


@operator("SplitRandomStream")
def split_random_stream(*, ctx: Context) -> None:
    """Move the workspace's random stream on by a distance that depends on the rank; 0 on rank 0.

    Ranks then draw different values, though they were seeded alike or restored from one state.
    """
    if rank := mpi.world().rank:
        bits: Any = cells_of(ctx.workspace).streams.shared.bit_generator
        bits.advance(rank * _JUMP % 2**128)


def _check_inputs(xs: Sequence[TensorSpec], outputs: int, mean: bool = False) -> None:
    if outputs != len(xs):
        raise Error(f"it has {outputs} outputs for {len(xs)} inputs. Give it one for each")
    if any(x.dtype == dtypes.STRING for x in xs):
        raise Error("it cannot send strings")
    if mean and any(x.dtype.kind in "biu" for x in xs):
        raise Error("`mean` takes only floats. Convert the inputs with Cast")


def _copy_each(xs: Sequence[Tensor], out: Sequence[Tensor], ctx: Context) -> Launches:
    inputs = set(ctx.inputs)
    for x, y, source, target in zip(xs, out, ctx.inputs, ctx.outputs, strict=True):
        if target != source and target in inputs:
            raise Error(f"the result for {source!r} cannot overwrite the input {target!r}")
        yield from copy_elements(x, y)


def _check_in(group: Group, doing: str, ctx: Context, xs: Sequence[Tensor]) -> Launch:
    described = [dtypes.describe(x) for x in xs]
    digest = xxhash.xxh3_64_intdigest(" ".join(described).encode())

    def check_in() -> None:
        if len(set(group.gather(lambda: digest, doing))) > 1:
            _refuse_differences(ctx, group.gather(lambda: described, doing))

    return check_in


def _refuse_differences(ctx: Context, by_rank: Sequence[Sequence[str]]) -> None:
    for rank, described in enumerate(by_rank):
        columns = itertools.zip_longest(by_rank[0], described, fillvalue="absent")
        for position, (first, other) in enumerate(columns):
            if first != other:
                name = repr(ctx.inputs[position]) if position < len(ctx.inputs) else position
                raise Error(
                    f"input {name} is {first} on rank 0, but {other} on rank {rank}. "
                    "Make the shapes and types alike"
                )


def _added_as(dtype: DType) -> DType:
    """MPI need not know the narrow floats, and a sum of many would overflow them."""
    return dtype if dtype.kind in "iu" or dtype.itemsize >= 4 else np.dtype(np.float32)


def _bytes_of(x: Tensor) -> memoryview:
    return np.ascontiguousarray(x).reshape(-1).view(np.uint8).data


def _pieces(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    for flat in (tensor.reshape(-1) for tensor in tensors):
        yield from (flat[start : start + _BUCKET] for start in range(0, len(flat), _BUCKET))


def _buckets(pieces: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    bucket: list[Tensor] = []
    held = 0
    for piece in pieces:
        if held + len(piece) > _BUCKET:
            yield bucket
            bucket, held = [], 0
        bucket.append(piece)
        held += len(piece)
    if bucket:
        yield bucket
