"""Optimizers that update only the rows of a table that a sparse gradient names.

Repeats of an id are applied one after another. If any id is bad, nothing changes.
"""

import math
from collections.abc import Sequence
from typing import Annotated, TypeAlias

import numpy as np

from blobnet.ops.common import as_matrix
from blobnet.ops.optimizers.common import carry_over, check_scalars, check_sizes, singles
from blobnet.ops.optimizers.formulas import Float, adam_correction, momentum_step, moving_average
from blobnet.ops.sparse.ids import Shares, at_turn, check_row_for_each_id, shared_rows, turns
from blobnet.ops.sparse.prefetch import AHEAD, prefetch_row
from blobnet.runtime import (
    Elements,
    Error,
    Floats,
    Indices,
    Launches,
    Longs,
    Numbers,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)

_Doubles: TypeAlias = Annotated[Tensor, Elements(np.float64)]


def _in_rows_of(table: Tensor, *tensors: Tensor) -> list[Tensor]:
    """Give matrices that are as wide as `table`."""
    width = as_matrix(table).shape[1]
    return [x.reshape(x.size // max(width, 1), width) for x in tensors]


@operator("SparseAdagrad", outputs=2, in_place=[(0, 0), (1, 1)])
def sparse_adagrad(
    w: Floats,
    h: Numbers,
    ids: Indices,
    g: Floats,
    lr: Floats,
    *,
    out: Sequence[Tensor],
    epsilon: float = 1e-5,
    decay: float = 1.0,
    weight_decay: float = 0.0,
) -> Launches:
    """Apply Adagrad to the rows at `ids`, and give `(w', h')`. `decay` can only be 1."""
    if decay != 1:
        raise Error("`decay` must be 1, since the rows that get no gradient would not decay")
    shares = yield from shared_rows(ids, len(w))
    yield from carry_over([w, h], out)
    arrays = *_in_rows_of(w, *out, g), lr.ravel()
    yield shares.launch(_adagrad, *arrays, *singles(epsilon, weight_decay), cost=4 * g.size)


@sparse_adagrad.infer
def _(
    w: TensorSpec, h: TensorSpec, ids: TensorSpec, g: TensorSpec, lr: TensorSpec
) -> Sequence[TensorSpec]:
    check_sizes(w=w, h=h)
    check_row_for_each_id(w, ids, g)
    check_scalars(lr=lr)
    return w, TensorSpec(h.shape)


@kernel
def _adagrad(
    start: int,
    stop: int,
    shares: Shares,
    w: Tensor,
    h: Tensor,
    g: Tensor,
    lr: Tensor,
    epsilon: Float,
    weight_decay: Float,
) -> None:
    rate = lr[0]
    for turn in range(*turns(shares, start, stop)):
        later_i, later_row = at_turn(shares, turn + AHEAD)
        prefetch_row(g, later_i)
        prefetch_row(w, later_row)
        prefetch_row(h, later_row)
        i, row = at_turn(shares, turn)
        for j in range(w.shape[1]):
            gradient = g[i, j] + weight_decay * w[row, j]
            h[row, j] = squares = h[row, j] + gradient * gradient
            w[row, j] += rate / (np.sqrt(squares) + epsilon) * gradient


@operator("RowWiseSparseAdagrad", outputs=2, in_place=[(0, 0), (1, 1)])
def row_wise_sparse_adagrad(
    w: Floats,
    h: Numbers,
    ids: Indices,
    g: Floats,
    lr: Floats,
    counts: _Doubles | None = None,
    *,
    out: Sequence[Tensor],
    epsilon: float = 1e-5,
    weight_decay: float = 0.0,
    counter_halflife: int = -1,
) -> Launches:
    """Do as SparseAdagrad does, but with one `h` for each row, which gains the mean of `g * g`.

    Where `counter_halflife` and a row's entry in `counts` are both positive, that row's
    `weight_decay` is multiplied by `counter_halflife / count`.
    """
    shares = yield from shared_rows(ids, len(w))
    yield from carry_over([w, h], out)
    counts = np.empty(0) if counts is None or counter_halflife <= 0 else counts.ravel()
    arrays = *_in_rows_of(w, out[0], g), out[1].ravel(), lr.ravel(), counts
    numbers = singles(epsilon, weight_decay, counter_halflife)
    yield shares.launch(_row_wise_adagrad, *arrays, *numbers, cost=2 * g.size)


@row_wise_sparse_adagrad.infer
def _(
    w: TensorSpec,
    h: TensorSpec,
    ids: TensorSpec,
    g: TensorSpec,
    lr: TensorSpec,
    counts: TensorSpec | None,
) -> Sequence[TensorSpec]:
    check_row_for_each_id(w, ids, g)
    check_scalars(lr=lr)
    for name, x in {"h": h, "counts": counts}.items():
        if x is not None and x.size != w.shape[0]:
            raise Error(f"`{name}` must have {w.shape[0]} elements, one for each row of `w`")
    return w, TensorSpec(h.shape)


@kernel(reorder=True)
def _row_wise_adagrad(
    start: int,
    stop: int,
    shares: Shares,
    w: Tensor,
    g: Tensor,
    h: Tensor,
    lr: Tensor,
    counts: Tensor,
    epsilon: Float,
    weight_decay: Float,
    halflife: Float,
) -> None:
    width = w.shape[1]
    for turn in range(*turns(shares, start, stop)):
        later_i, later_row = at_turn(shares, turn + AHEAD)
        prefetch_row(g, later_i)
        prefetch_row(w, later_row)
        prefetch_row(h, later_row)
        i, row = at_turn(shares, turn)
        decay, squares = weight_decay, np.float32(0)
        if len(counts) and counts[row] > 0:
            decay *= np.float32(halflife / counts[row])
        for j in range(width):
            gradient = g[i, j] + decay * w[row, j]
            squares += gradient * gradient
        h[row] += squares / np.float32(max(width, 1))
        rate = lr[0] / (np.sqrt(h[row]) + epsilon)
        for j in range(width):
            w[row, j] += rate * (g[i, j] + decay * w[row, j])


@operator("SparseAdam", outputs=(3, 4), in_place=[(0, 0), (1, 1), (2, 2)])
def sparse_adam(
    w: Floats,
    m: Floats,
    v: Floats,
    ids: Indices,
    g: Floats,
    lr: Floats,
    iteration: Longs,
    *,
    out: Sequence[Tensor],
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
    enableRAdam: bool = False,
) -> Launches:
    """Apply Adam to the rows at `ids`, and give `(w', m', v')` and optionally each id's step.

    The moments of other rows do not decay. `enableRAdam` makes it rectified Adam, which damps the
    early steps, and takes the very first ones by momentum alone.
    """
    shares = yield from shared_rows(ids, len(w))
    yield from carry_over([w, m, v], out)
    steps = out[3] if len(out) > 3 else np.empty(0, np.float32)
    arrays = *_in_rows_of(w, *out[:3], steps, g), lr.ravel(), iteration.ravel()
    numbers = *singles(beta1, beta2, epsilon), enableRAdam
    yield shares.launch(_adam, *arrays, *numbers, cost=6 * g.size)


@sparse_adam.infer
def _(
    w: TensorSpec,
    m: TensorSpec,
    v: TensorSpec,
    ids: TensorSpec,
    g: TensorSpec,
    lr: TensorSpec,
    iteration: TensorSpec,
) -> Sequence[TensorSpec]:
    check_sizes(w=w, m=m, v=v)
    check_row_for_each_id(w, ids, g)
    check_scalars(lr=lr, iteration=iteration)
    return w, m, v, g


@kernel
def _adam(
    start: int,
    stop: int,
    shares: Shares,
    w: Tensor,
    m: Tensor,
    v: Tensor,
    steps: Tensor,
    g: Tensor,
    lr: Tensor,
    iteration: Tensor,
    beta1: Float,
    beta2: Float,
    epsilon: Float,
    rectified: bool,
) -> None:
    rate, t = lr[0], iteration[0] + 1
    correction, adaptive = adam_correction(t, beta1, beta2), True
    if rectified:
        correction, adaptive = _rectified_correction(t, beta1, beta2)
    for turn in range(*turns(shares, start, stop)):
        later_i, later_row = at_turn(shares, turn + AHEAD)
        prefetch_row(g, later_i)
        prefetch_row(w, later_row)
        prefetch_row(m, later_row)
        prefetch_row(v, later_row)
        i, row = at_turn(shares, turn)
        for j in range(w.shape[1]):
            mean = moving_average(m[row, j], g[i, j], beta1)
            square = moving_average(v[row, j], g[i, j] * g[i, j], beta2)
            step = correction * (mean / (np.sqrt(square) + epsilon) if adaptive else mean)
            w[row, j], m[row, j], v[row, j] = w[row, j] + rate * step, mean, square
            if len(steps):
                steps[i, j] = step


@kernel
def _rectified_correction(t: int, beta1: Float, beta2: Float) -> tuple[Float, bool]:
    """Give RAdam's factor of the step, and whether `v` averages enough steps to be divided by."""
    steps = np.float64(t)
    most = 2 / (1 - np.float64(beta2)) - 1
    span = most - 2 * steps * beta2**steps / (1 - beta2**steps)
    if span < 5:
        return np.float32(1 / (1 - beta1**steps)), False
    damping = math.sqrt((span - 4) * (span - 2) * most / ((most - 4) * (most - 2) * span))
    return np.float32(damping * adam_correction(t, beta1, beta2)), True


@operator("SparseMomentumSGDUpdate", outputs=3, in_place=[(0, 0), (1, 1), (3, 2)])
def sparse_momentum_sgd_update(
    g: Floats,
    m: Floats,
    lr: Floats,
    w: Floats,
    ids: Indices,
    *,
    out: Sequence[Tensor],
    momentum: float = 0.0,
    nesterov: bool = False,
) -> Launches:
    """Apply MomentumSGDUpdate to the rows at `ids`, and give each id's step, `m'` and `w'`."""
    shares = yield from shared_rows(ids, len(w))
    yield from carry_over([g, m, w], out)
    arrays = *_in_rows_of(w, *out), lr.ravel()
    yield shares.launch(_momentum_sgd, *arrays, np.float32(momentum), nesterov, cost=3 * g.size)


@sparse_momentum_sgd_update.infer
def _(
    g: TensorSpec, m: TensorSpec, lr: TensorSpec, w: TensorSpec, ids: TensorSpec
) -> Sequence[TensorSpec]:
    check_sizes(w=w, m=m)
    check_row_for_each_id(w, ids, g)
    check_scalars(lr=lr)
    return g, m, w


@kernel
def _momentum_sgd(
    start: int,
    stop: int,
    shares: Shares,
    g: Tensor,
    m: Tensor,
    w: Tensor,
    lr: Tensor,
    momentum: Float,
    nesterov: bool,
) -> None:
    rate = lr[0]
    for turn in range(*turns(shares, start, stop)):
        later_i, later_row = at_turn(shares, turn + AHEAD)
        prefetch_row(g, later_i)
        prefetch_row(m, later_row)
        prefetch_row(w, later_row)
        i, row = at_turn(shares, turn)
        for j in range(w.shape[1]):
            step, m[row, j] = momentum_step(g[i, j], m[row, j], rate, momentum, nesterov)
            g[i, j] = step
            w[row, j] -= step
