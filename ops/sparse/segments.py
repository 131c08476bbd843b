"""Other ways to write down lengths and ids."""

import numpy as np

from blobnet.ops.sparse.ids import check_vectors
from blobnet.runtime import Error, Indices, Ints, Tensor, TensorSpec, operator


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


@operator("Unique", outputs=(1, 2))
def unique(ids: Indices) -> tuple[Tensor, Tensor]:
    """Give the distinct `ids` in rising order, and optionally each id's int32 place among them."""
    check_vectors(ids=TensorSpec.of(ids))
    distinct, places = np.unique(ids, return_inverse=True)
    return distinct, places.astype(np.int32)


@unique.infer
def _(ids: TensorSpec) -> tuple[None, TensorSpec]:
    check_vectors(ids=ids)
    return None, TensorSpec(ids.shape, np.int32)
