"""What one rank holds of an array that is spread over several."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from blobnet.base.boxes import Box
from blobnet.base.dtypes import DType, Tensor


class Portion(NamedTuple):
    """`shape` is that of the whole array. A rank may hold any number of its boxes, or none."""

    dtype: DType
    shape: tuple[int, ...]
    boxes: Mapping[Box, Tensor]
    # Whether another rank may hold the same boxes, which must then be compared.
    has_copies: bool = True

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.boxes.values())

    @property
    def is_whole(self) -> bool:
        return sum(box.size for box in self.boxes) == Box.whole(self.shape).size


def arrays_in(blob: Any) -> list[Tensor]:
    if isinstance(blob, Portion):
        return list(blob.boxes.values())
    return [blob] if isinstance(blob, np.ndarray) else []
