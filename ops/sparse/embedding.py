"""The two ends of a sequence model: looking words up, and pooling each sequence's rows."""

import typing
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from blobnet.ops.common import as_matrix, copy_elements, like_input
from blobnet.ops.sparse.gather import gather
from blobnet.ops.sparse.ids import check_table, check_vectors, checked_offsets
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    GradientSlice,
    Indices,
    Ints,
    Launches,
    Net,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)

_Mode: TypeAlias = Literal["sum", "mean", "sqrt", "max", "first", "last"]
_MODES = typing.get_args(_Mode)
_SUM, _MEAN, _SQRT, _MAX, _FIRST, _LAST = range(len(_MODES))


@operator("Embedding")
def embedding(
    table: Floats, ids: Indices, *, padding_id: int | None = None, out: Tensor
) -> Launches:
    """Give the row of `table` for each of `ids`, but zeros for `padding_id`. None is negative.

    The table's gradient is sparse.
    """
    yield from gather(table, ids, out=out, wrap_indices=False)
    if padding_id is not None and out.size:
        yield _blank.bind(ids.ravel(), padding_id, out.reshape(ids.size, -1))


@embedding.infer
def _(table: TensorSpec, ids: TensorSpec) -> TensorSpec:
    check_table(table)
    return TensorSpec(ids.shape + table.shape[1:], table.dtype)


@embedding.gradient
def _(net: Net, dy: BlobReference, *, ids: BlobReference, padding_id: int | None) -> GradientSlice:
    if padding_id is None:
        return GradientSlice(ids, dy)
    return GradientSlice(ids, net.EmbeddingGradient([dy, ids], padding_id=padding_id))


@operator("EmbeddingGradient")
def embedding_gradient(dy: Floats, ids: Indices, *, padding_id: int, out: Tensor) -> Launches:
    """Give `dy` with zeros in the rows whose id is `padding_id`."""
    if dy.shape[: ids.ndim] != ids.shape:
        raise Error(f"the shape of `dy` must start with that of its ids, {list(ids.shape)}")
    yield from copy_elements(dy, out)
    yield _blank.bind(ids.ravel(), padding_id, as_matrix(out, ids.ndim))


embedding_gradient.infer(like_input)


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


@lengths_pool.gradient
def _(
    net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], out: BlobReference, mode: _Mode
) -> BlobReference:
    return net.LengthsPoolGradient([*inputs, out, dy], mode=mode)


@operator("LengthsPoolGradient")
def lengths_pool_gradient(
    x: Floats, lengths: Ints, y: Floats, dy: Floats, *, mode: _Mode = "sum"
) -> Tensor:
    """Share each row of `dy` among the rows pooled into `y`. Equal maxima share evenly."""
    runs = np.repeat(np.arange(len(lengths)), lengths)
    length = lengths[runs, np.newaxis]
    from_end = (np.cumsum(lengths)[runs] - np.arange(len(x)))[:, np.newaxis]
    if mode == "max":
        wins, ties = as_matrix(x == y[runs]), np.zeros(as_matrix(y).shape)
        np.add.at(ties, runs, wins)
        share = wins / ties[runs]
    elif mode in ("first", "last"):
        share = from_end == (length if mode == "first" else 1)
    else:
        share = length ** -{"sum": 0.0, "sqrt": 0.5, "mean": 1.0}[mode]
    return np.asarray(as_matrix(dy)[runs] * share, np.float32).reshape(x.shape)


lengths_pool_gradient.infer(like_input)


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
