"""The two ends of a sequence model: looking words up, and pooling each sequence's rows."""

import typing
from typing import Literal, TypeAlias

import numpy as np

from blobnet.ops.common import as_matrix
from blobnet.ops.sparse.gather import gather
from blobnet.ops.sparse.ids import check_table, check_vectors, checked_offsets
from blobnet.runtime import Floats, Indices, Ints, Launches, Tensor, TensorSpec, kernel, operator

_Mode: TypeAlias = Literal["sum", "mean", "sqrt", "max", "first", "last"]
_MODES = typing.get_args(_Mode)
_SUM, _MEAN, _SQRT, _MAX, _FIRST, _LAST = range(len(_MODES))


@operator("Embedding")
def embedding(
    table: Floats, ids: Indices, *, padding_id: int | None = None, out: Tensor
) -> Launches:
    """Give the row of `table` for each of `ids`, but zeros for `padding_id`. None is negative."""
    yield from gather(table, ids, out=out, wrap_indices=False)
    if padding_id is not None and out.size:
        yield _blank.bind(ids.ravel(), padding_id, out.reshape(ids.size, -1))


@embedding.infer
def _(table: TensorSpec, ids: TensorSpec) -> TensorSpec:
    check_table(table)
    return TensorSpec(ids.shape + table.shape[1:], table.dtype)


@operator("LengthsPool")
def lengths_pool(
    x: Floats, lengths: Ints, *, mode: _Mode = "sum", if_empty: float = 0.0, out: Tensor
) -> Launches:
    """Make one row of each run of the rows of `x`, cut by `lengths`, or fill it with `if_empty`.

    The `mode` "sqrt" divides the sum by the square root of the length.
    """
    offsets = yield from checked_offsets(lengths, len(x))
    how = _MODES.index(mode), np.float32(if_empty)
    cost = x.size // max(len(out), 1)
    yield _pool.over(len(out), as_matrix(x), offsets, *how, as_matrix(out), cost=cost)


@lengths_pool.infer
def _(x: TensorSpec, lengths: TensorSpec) -> TensorSpec:
    check_table(x)
    check_vectors(lengths=lengths)
    return TensorSpec((lengths.size, *x.shape[1:]), x.dtype)


@kernel
def _blank(ids: Tensor, padding_id: int, rows: Tensor) -> None:
    for n in range(len(ids)):
        if ids[n] == padding_id:
            rows[n] = 0


@kernel
def _pool(
    start: int, stop: int, x: Tensor, offsets: Tensor, mode: int, if_empty: np.float32, y: Tensor
) -> None:
    for run in range(start, stop):
        rows, pooled = x[offsets[run] : offsets[run + 1]], y[run]
        if len(rows) == 0:
            pooled[:] = if_empty
            continue
        chosen = rows[-1 if mode == _LAST else 0]
        for i in range(len(pooled)):
            pooled[i] = chosen[i]
        if mode in (_FIRST, _LAST):
            continue
        for n in range(1, len(rows)):
            for i in range(len(pooled)):
                value = rows[n, i]
                pooled[i] = np.maximum(pooled[i], value) if mode == _MAX else pooled[i] + value
        if mode in (_MEAN, _SQRT):
            divisor = np.float32(len(rows) if mode == _MEAN else np.sqrt(len(rows)))
            for i in range(len(pooled)):
                pooled[i] /= divisor
