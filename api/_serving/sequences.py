"""`LoDTensor`: rows that are cut into sequences."""

import dataclasses
import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error


@dataclasses.dataclass(init=False, eq=False)
class LoDTensor:
    """A batch of variable-length sequences, as in Paddle: their rows, and where each one starts.

    Both arguments are kept as attributes of the same names.

    Args:
        values: One array with the rows of all sequences, end to end. Python floats become float32.
        lod: The "level of detail": for each level of nesting, the offsets at which its sequences
            start, followed by the end. `[[0, 3, 4, 9]]` splits nine rows into three sequences. With
            more levels, each one groups the sequences of the next.
    """

    values: Tensor
    lod: list[list[int]]

    def __init__(self, values: Any, lod: Iterable[Iterable[int]]) -> None:
        try:
            self.values = np.asarray(values)
        except (TypeError, ValueError) as error:
            raise Error(
                f"`values` must be one array, with the sequences' rows end to end: {error}"
            ) from error
        if self.values.dtype.kind == "f" and not hasattr(values, "dtype"):
            self.values = self.values.astype(np.float32)
        try:
            self.lod = [list(map(operator.index, level)) for level in lod]
        except TypeError:
            raise Error(
                "`lod` must be a list of lists of offsets, such as [[0, 3, 4, 9]]."
            ) from None


def check_offsets(given: LoDTensor, name: str) -> None:
    counts = [*(len(level) - 1 for level in given.lod[1:]), len(np.atleast_1d(given.values))]
    for depth, (level, count) in enumerate(zip(given.lod, counts, strict=False)):
        is_rising = all(a <= b for a, b in itertools.pairwise(level))
        if not (level and level[0] == 0 and level[-1] == count and is_rising):
            raise Error(
                f"Level {depth} of the LoD of input {name!r} is {level!r:.80}. It must be "
                f"offsets, not lengths, that rise from 0 to {count}."
            )
