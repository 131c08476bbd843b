"""Attention, as two products around a softmax that also scales and masks."""

import math
import string
from collections.abc import Sequence
from typing import TypedDict, Unpack

import numpy as np

from blobnet.ops.common import ONE, ZERO, broadcast_shape
from blobnet.ops.elementwise.exponentials import EXP_COST, exp_of_negative
from blobnet.ops.linalg import simd
from blobnet.ops.linalg.contraction import broadcast, contract
from blobnet.ops.linalg.layouts import first_element, merged, offset_of, table_of
from blobnet.ops.linalg.simd import LANES, Pointer, address, least
from blobnet.ops.shapes.copying import copy_view
from blobnet.runtime import (
    Error,
    Floats,
    Launches,
    Shape,
    Tensor,
    TensorSpec,
    kernel,
    operator,
    scratch,
)

_NOTHING = np.float32(-np.inf)
# The scores that go through the softmax together, and so stay in the first cache.
_SCORES_AT_ONCE = 4096


class Orders(TypedDict, total=False):
    q_axes: Sequence[int]
    k_axes: Sequence[int]
    v_axes: Sequence[int]
    out_axes: Sequence[int]


@operator("Attention", inputs=(3, 5))
def attention(
    q: Floats,
    k: Floats,
    v: Floats,
    *masks: Floats,
    scale: float = 1.0,
    overwrites: bool = False,
    zero_nans: bool = False,
    out: Tensor,
    **orders: Unpack[Orders],
) -> Launches:
    """Give `softmax(scale * q @ k.T + mask) @ v` for stacks of matrices. Rewrite passes make it.

    All leading axes broadcast. With `overwrites`, a first mask comes before the one that is added,
    if there is that: where it is not 0, it takes the score's place. With `zero_nans`, a query whose
    weights are NaN, as when it may see no key, gets weights of 0.

    `q_axes`, `k_axes` and `v_axes` transpose those inputs first, and `out_axes` the result.
    """
    q, k, v = (
        x.transpose(axes) if (axes := orders.get(name)) else x
        for x, name in ((q, "q_axes"), (k, "k_axes"), (v, "v_axes"))
    )
    if axes := orders.get("out_axes"):
        out = out.transpose(sorted(range(out.ndim), key=axes.__getitem__))
    (*stack, queries, _), keys = out.shape, v.shape[-2]
    # Rows of whole vectors spare the softmax a last, partial one.
    padded = scratch((*stack, queries, -(-keys // LANES) * LANES))
    scores, axes = padded[..., :keys], string.ascii_uppercase[: len(stack)]
    q, k = _spread(q, (*stack, queries, q.shape[-1])), _spread(k, (*stack, keys, k.shape[-1]))
    yield from contract(f"{axes}if,{axes}jf->{axes}ij", q, k, scores)
    if scores.size:
        views = []
        for mask in masks:
            if mask.shape[-1:] != (keys,):
                yield copy_view(mask, wide := scratch((*mask.shape[:-1], keys)))
                mask = wide
            views.append(mask)
        rows = padded.reshape(-1, padded.shape[-1])
        first, last = (first_element(views[n] if views else rows) for n in (0, -1))
        layouts = table_of([[_rows_of(x, scores.shape) for x in views or [rows[0]]]])
        how = np.float32(scale), overwrites, len(masks) > overwrites, zero_nans
        cost = (EXP_COST + 2) * padded.shape[-1] // 2
        yield _weigh.over(len(rows), rows, keys, first, last, layouts, *how, cost=cost)
    v = _spread(v, (*stack, keys, v.shape[-1]))
    yield from contract(f"{axes}ij,{axes}jf->{axes}if", scores, v, out)


def _spread(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else broadcast(x, shape)


def _rows_of(mask: Tensor, shape: Shape) -> list[tuple[int, int]]:
    """Give the axes by which the rows of a mask follow each other, once it is broadcast."""
    own = zip(mask.shape[-2::-1], mask.strides[-2::-1], strict=True)
    steps = [stride // mask.itemsize * (size > 1) for size, stride in own] + [0] * len(shape)
    return merged(zip(shape[-2::-1], steps, strict=False))


@attention.infer
def _(*xs: TensorSpec, overwrites: bool, **orders: Unpack[Orders]) -> TensorSpec:
    given = orders.get("q_axes"), orders.get("k_axes"), orders.get("v_axes")
    q, k, v = (_permuted(x.shape, axes) for x, axes in zip(xs, given, strict=False))
    masks = [x.shape for x in xs[3:]]
    if not overwrites <= len(masks) <= overwrites + 1:
        raise Error("it takes a mask to add, if any, after one more with `overwrites`")
    if min(map(len, (q, k, v))) < 2 or q[-1] != k[-1]:
        raise Error("queries and keys must be matrices, with equally many features")
    if (scores := broadcast_shape((*q[:-1], 1), (*k[:-2], 1, k[-2]), *masks)) is None:
        raise Error("the shapes of the queries, the keys and the masks do not broadcast")
    if scores[-1] != v[-2] or (stack := broadcast_shape(scores[:-2], v[:-2])) is None:
        raise Error(f"scores of shape {list(scores)} cannot weigh values of shape {list(v)}")
    return TensorSpec(_permuted((*stack, scores[-2], v[-1]), orders.get("out_axes")))


def _permuted(shape: Shape, axes: Sequence[int] | None) -> Shape:
    if axes and sorted(axes) != list(range(len(shape))):
        raise Error(f"axes {list(axes)} must name each of the {len(shape)} axes once")
    return tuple(shape[axis] for axis in axes) if axes else shape


@kernel
def _weigh(
    start: int,
    stop: int,
    scores: Tensor,
    keys: int,
    overwriting: Tensor,
    added: Tensor,
    layouts: Tensor,
    scale: np.float32,
    overwrites: bool,
    adds: bool,
    zero_nans: bool,
) -> None:
    """Turn rows of scores into weights. `layouts` tells where the rows of the masks lie."""
    simd.prefer_wide_vectors()
    pitch, last = scores.shape[1], (layouts.shape[1] - 1) * layouts.shape[2]
    count = simd.quotient(_SCORES_AT_ONCE - 1, pitch) + 1
    for first in range(start, stop, count):
        end = least(first + count, stop)
        for n in range(first, end):
            row = address(scores, n * pitch)
            old = address(overwriting, offset_of(address(layouts, 0), n))
            more = address(added, offset_of(address(layouts, last), n))
            _shift(row, keys, scale, (old, overwrites), (more, adds))
        block = address(scores, first * pitch)
        for i in range((end - first) * pitch):
            block[i] = exp_of_negative(block[i])
        for n in range(first, end):
            _normalise(address(scores, n * pitch), pitch, zero_nans)


@kernel
def _shift(
    row: Pointer,
    keys: int,
    scale: np.float32,
    overwriting: tuple[Pointer, bool],
    added: tuple[Pointer, bool],
) -> None:
    """Scale and mask a row, and subtract its maximum. Its padding comes to count for nothing."""
    simd.keep_loops_plain()
    top = nothing = simd.splat(_NOTHING)
    for j in range(0, keys, LANES):
        lanes = least(LANES, keys - j)
        x = simd.multiply(simd.load_lanes(row, j, 0, lanes), simd.splat(scale))
        if overwriting[1]:
            x = simd.unless_zero(simd.load_lanes(overwriting[0], j, 0, lanes), x)
        if added[1]:
            x = simd.add(x, simd.load_lanes(added[0], j, 0, lanes))
        x = simd.splice(x, nothing, lanes)
        simd.store(row, j, x)
        top = simd.maximum(top, x)
    top = simd.splat(simd.largest_lane(top))
    for j in range(0, keys, LANES):
        simd.store(row, j, simd.subtract(simd.load(row, j), top))


@kernel
def _normalise(row: Pointer, length: int, zero_nans: bool) -> None:
    simd.keep_loops_plain()
    sums = zeros = simd.splat(ZERO)
    for j in range(0, length, LANES):
        sums = simd.add(sums, simd.load(row, j))
    total = simd.sum_of_lanes(sums)
    factor, is_void = simd.splat(ONE / total), zero_nans and math.isnan(total)
    for j in range(0, length, LANES):
        simd.store(row, j, zeros if is_void else simd.multiply(simd.load(row, j), factor))
