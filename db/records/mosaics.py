"""Tensors that a save takes from their boxes, a chunk at a time, and never puts together."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from blobnet.base import regions
from blobnet.base.boxes import Box
from blobnet.base.dtypes import DType, Tensor


class Mosaic(NamedTuple):
    """Stands for an array of numbers among the blobs of a save. Its boxes must tile `shape`."""

    dtype: DType
    shape: tuple[int, ...]
    boxes: Mapping[Box, Tensor]

    def elements(self, begin: int, end: int) -> Tensor:
        """Give a run of its elements in C order: a view if one box has them so, or else a copy."""
        row = math.prod(self.shape[1:])
        for box, array in self.boxes.items():
            if box.shape[1:] == self.shape[1:] and array.flags.c_contiguous:
                first = row * sum(box.start[:1])
                if first <= begin and end <= first + box.size:
                    return array.reshape(-1)[begin - first : end - first]
        rest = out = np.empty(end - begin, self.dtype)
        for run in regions.boxes_between(self.shape, begin, end):
            target, rest = rest[: run.size].reshape(run.shape), rest[run.size :]
            for box, array in self.boxes.items():
                if (shared := run.overlap(box)).size:
                    target[shared.within(run)] = array[shared.within(box)]
        return out
