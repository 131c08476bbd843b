"""Memory that an operator needs only while it runs, and which the next one may then use."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from blobnet.base.dtypes import DType
from blobnet.runtime.blob import Arena, allocate
from blobnet.runtime.types import Launch, Launches, Shape, Tensor, TensorSpec


class _Planning(threading.local):
    take: Callable[[Shape, DType], Tensor] | None = None


_planning = _Planning()


def scratch(shape: Shape, dtype: DTypeLike = np.float32) -> Tensor:
    """Give a tensor that holds anything at the start of each run of the operator that plans."""
    return (_planning.take or allocate)(shape, np.dtype(dtype))


class Scratch:
    """The arenas that the operators of one net take turns in."""

    def __init__(self) -> None:
        self._arenas: list[Arena] = []

    def lent_to(self, planning: Launches) -> tuple[list[Launch], list[Tensor]]:
        """Give the launches of an operator, and what its calls of `scratch` got."""
        taken: list[Tensor] = []

        def take(shape: Shape, dtype: DType) -> Tensor:
            if len(taken) == len(self._arenas):
                self._arenas.append(Arena())
            taken.append(self._arenas[len(taken)].take(shape, dtype))
            return taken[-1]

        outer, _planning.take = _planning.take, take
        try:
            return list(planning), taken
        finally:
            _planning.take = outer

    def take(self, specs: Sequence[TensorSpec]) -> list[Tensor]:
        """Give again what an operator once got."""
        return [arena.take(x.shape, x.dtype) for arena, x in zip(self._arenas, specs, strict=False)]
