"""Loop, which calls a function again and again, and its gradient."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from blobnet.base import dtypes
from blobnet.ops.control.functions import Derivative, Function, detached
from blobnet.ops.control.nested import is_true
from blobnet.ops.sequences.optionals import zero_gradient
from blobnet.runtime import MANY, BlobReference, Bools, Context, Error, Longs, Net, Tensor, operator
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.schema import own_operators


@operator("Loop", inputs=(2, MANY))
def loop(
    limit: Longs,
    condition: Bools,
    *values: object,
    ctx: Context,
    body: NetDef,
    carried: int = 0,
    scanned: int = 0,
    captured: Sequence[str] = (),
) -> tuple[Any, ...]:
    """Run `body` while `condition` holds, at most `limit` times, and once for each scanned row.

    `values` has the `carried` values, then the `scanned` tensors, then what each stack is if the
    body never runs, and last those that the body sees under the names in `captured`, as in Cond.

    The body's other external inputs are the iteration's number, the carried values, and a row of
    each scanned tensor. Its external outputs are the next condition, the next carried values, and
    a row for each stack. The operator gives the last carried values, and then the stacks.
    """
    state, tensors, empties, _ = _groups(values, carried, scanned, len(ctx.outputs) - carried)
    function = Function.kept(ctx, "body", body, captured)
    stacks: list[list[Tensor]] = [[] for _ in empties]
    for results in _iterations(function, limit, condition, state, tensors):
        state, rows = _groups(results, carried)
        if len(rows) < len(stacks):
            raise Error(f"its body gives {len(rows)} rows, for {len(stacks)} stacks")
        for stack, row in zip(stacks, rows, strict=False):
            stack.append(detached(row))
    return *state, *map(_stacked, stacks, empties)


def _groups(values: Sequence[Any], *counts: int) -> list[Sequence[Any]]:
    """Cut off groups of these lengths. The last group is the rest."""
    if min(counts) < 0 or sum(counts) > len(values):
        raise Error("it has too few inputs, outputs or results for `carried` and `scanned`")
    bounds = [*itertools.accumulate(counts, initial=0), len(values)]
    return [values[start:stop] for start, stop in itertools.pairwise(bounds)]


def _iterations(
    body: Function, limit: Tensor, condition: Tensor, state: Sequence[Any], scanned: Sequence[Any]
) -> Iterator[list[Any]]:
    """Give each iteration's results, but for the condition. The next one overwrites them."""
    if limit.size != 1:
        raise Error("its limit must be one number")
    lengths = {x.shape[0] if isinstance(x, np.ndarray) and x.ndim else -1 for x in scanned}
    if len(lengths) > 1 or -1 in lengths:
        raise Error("the tensors that it scans must all have the same number of rows")
    for number in range(min([limit.item(), *lengths])):
        if not is_true(condition):
            return
        condition, *results = body(*_arguments(number, state, scanned))
        state = results[: len(state)]
        yield results


def _arguments(number: int, state: Sequence[Any], scanned: Sequence[Tensor]) -> list[Any]:
    return [np.int64(number), *state, *(x[number, ...] for x in scanned)]


def _stacked(rows: Sequence[Any], empty: Tensor) -> Tensor:
    for row in rows:
        if not (isinstance(row, np.ndarray) and row.shape == rows[0].shape):
            raise Error(f"it cannot stack {dtypes.describe(row)} on {dtypes.describe(rows[0])}")
    return np.stack(rows) if rows else empty


@loop.gradient
def _(
    net: Net,
    *above: BlobReference | None,
    inputs: Sequence[BlobReference],
    out: Sequence[BlobReference],
    body: NetDef,
    carried: int,
    scanned: int,
    captured: Sequence[str],
) -> list[BlobReference | None]:
    parameters = dataflow.parameters_of(body, captured)
    _, state, rows, _ = _groups(parameters, 1, carried, scanned)
    # What reaches a carried value in one iteration flows on through the iteration before it.
    seeded, reached = None, {n for n, dy in enumerate(above) if dy}
    while seeded != sorted(reached):
        seeded = sorted(reached)
        derivative = Derivative(body, [1 + n for n in seeded], captured)
        reached.update(n for n, name in enumerate(state) if derivative.reaches(name))
    flowing = [state[n] for n in seeded if n < carried]
    wanted = [*flowing, *filter(derivative.reaches, [*rows, *captured])]
    if not wanted:
        return []
    own, shared = _groups(inputs, len(inputs) - len(captured))
    dys = [above[n] or net.ZeroGradient(out[n]) for n in seeded]
    gradients = [net.NextBlob() for _ in wanted]
    net.LoopGradient(
        [*own[: 2 + carried + scanned], *dys, *shared],
        gradients,
        body=body,
        backward=derivative.function([*parameters, *derivative.seeds], wanted),
        carried=carried,
        scanned=scanned,
        flowing=len(flowing),
        wanted=[[*state, *rows, *captured].index(name) for name in wanted[len(flowing) :]],
        captured=captured,
    )
    found = dict(zip(wanted, gradients, strict=True))
    empties = [None] * (len(own) - 2 - carried - scanned)
    return [None, None, *map(found.get, [*state, *rows]), *empties, *map(found.get, captured)]


@operator("LoopGradient", inputs=(3, MANY))
def loop_gradient(
    limit: Longs,
    condition: Bools,
    *values: object,
    ctx: Context,
    body: NetDef,
    backward: NetDef,
    carried: int = 0,
    scanned: int = 0,
    flowing: int = 0,
    wanted: Sequence[int] = (),
    captured: Sequence[str] = (),
) -> tuple[Any, ...]:
    """Run a Loop again, to learn what it carried, and then `backward` from the last iteration.

    In place of the empty stacks, `values` has the gradients of `flowing` carried values and of some
    stacks. `backward` takes the body's inputs and those gradients, with one row of each stack's.
    Like the operator, it gives the gradients of those carried values, and of the scanned and
    captured ones whose places among all three kinds are in `wanted`.
    """
    forward = Function.kept(ctx, "body", body, captured)
    step = Function.kept(ctx, "backward", backward, captured)
    stacks = len(values) - carried - scanned - flowing - len(captured)
    state, tensors, dstate, dstacks, _ = _groups(values, carried, scanned, flowing, stacks)
    iterations = _iterations(forward, limit, condition, state, tensors)
    states = [state, *(list(map(detached, results[:carried])) for results in iterations)]
    inputs = [*state, *tensors, *values[len(values) - len(captured) :]]
    totals = [zero_gradient(inputs[place]) for place in wanted]
    for number in reversed(range(len(states) - 1)):
        drows = (dstack[number, ...] for dstack in dstacks)
        results = step(*_arguments(number, states[number], tensors), *dstate, *drows)
        dstate, terms = _groups(results, flowing)
        for place, total, term in zip(wanted, totals, terms, strict=True):
            total[number if place < carried + scanned else ...] += term
    return *dstate, *totals


own_operators["Loop"].isolates = own_operators["LoopGradient"].isolates = True
