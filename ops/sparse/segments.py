"""Other ways to write down lengths and ids."""

import numpy as np

from blobnet.ops.common import axis_index
from blobnet.ops.sparse.ids import check_row_for_each_id, check_vectors
from blobnet.runtime import Error, Floats, Indices, Ints, Tensor, TensorSpec, no_gradient, operator


@operator("LengthsToSegmentIds")
def lengths_to_segment_ids(lengths: Ints) -> Tensor:
    """Give the int32 number of each item's segment: lengths `[2, 0, 1]` give `[0, 0, 2]`."""
    _check_lengths(lengths)
    return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


@lengths_to_segment_ids.infer
def _(lengths: TensorSpec) -> None:
    check_vectors(lengths=lengths)


@operator("LengthsToRanges")
def lengths_to_ranges(lengths: Ints) -> Tensor:
    """Give each segment's int32 start and length: lengths `[2, 1]` give `[[0, 2], [2, 1]]`."""
    _check_lengths(lengths)
    return np.stack([np.cumsum(lengths, dtype=np.int32) - lengths, lengths], axis=1)


@lengths_to_ranges.infer
def _(lengths: TensorSpec) -> TensorSpec:
    check_vectors(lengths=lengths)
    return TensorSpec([lengths.size, 2], np.int32)


def _check_lengths(lengths: Tensor) -> None:
    check_vectors(lengths=TensorSpec.of(lengths))
    if (least := lengths.min(initial=0)) < 0:
        raise Error(f"length {least} is negative")
    if (total := lengths.sum(dtype=np.int64)) > np.iinfo(np.int32).max:
        raise Error(f"the lengths add up to {total}, which int32 cannot hold")


@operator("Unique", outputs=(1, 4))
def unique(x: Tensor, *, axis: int | None = None, sorted: bool = True) -> tuple[Tensor, ...]:
    """Give the distinct elements of `x`, or its distinct slices along `axis`.

    They come in rising order, or without `sorted` in that of their first appearance. The optional
    outputs are int32: the place of each item of `x` among them, where each first appears in `x`,
    and how often it does.
    """
    items, axis = (x.ravel(), 0) if axis is None else (x, axis_index(axis, x.ndim))
    # With an axis, NumPy sorts records, which is far slower.
    along = None if items.ndim == 1 else axis
    _, firsts, places, counts = np.unique(items, True, True, True, along)
    if not sorted:
        order = np.argsort(firsts)
        firsts, places, counts = firsts[order], np.argsort(order)[places], counts[order]
    numbers = (found.ravel().astype(np.int32) for found in (places, firsts, counts))
    return items.take(firsts, axis), *numbers


@unique.infer
def _(x: TensorSpec, *, axis: int | None) -> tuple[None, TensorSpec]:
    count = x.size if axis is None else x.shape[axis_index(axis, x.ndim)]
    return None, TensorSpec([count], np.int32)


@operator("CoalesceSlices")
def coalesce_slices(ids: Indices, values: Floats) -> tuple[Tensor, Tensor]:
    """Give a sparse gradient in which each id appears once, with the sum of its rows."""
    check_row_for_each_id(
        TensorSpec((0, *values.shape[ids.ndim :])), *map(TensorSpec.of, (ids, values))
    )
    order = np.argsort(ids, axis=None, kind="stable")
    distinct, starts = np.unique(ids.ravel()[order], return_index=True)
    rows = values.reshape(ids.size, *values.shape[ids.ndim :])[order]
    return distinct, np.add.reduceat(rows, starts)


for _indexer in (lengths_to_segment_ids, lengths_to_ranges, unique, coalesce_slices):
    _indexer.gradient(no_gradient)
