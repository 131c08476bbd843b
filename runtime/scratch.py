"""Memory that an operator needs only while it runs, and which the next one may then use."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from blobnet.db.dtypes import DType
from blobnet.runtime.blob import Room, allocate
from blobnet.runtime.types import Launch, Launches, Shape, Tensor, TensorSpec


class _Planning(threading.local):
    take: Callable[[Shape, DType], Tensor] | None = None


_planning = _Planning()


def scratch(shape: Shape, dtype: DTypeLike = np.float32) -> Tensor:
    """Give a tensor that holds anything at the start of each run of the operator that plans."""
    return (_planning.take or allocate)(shape, np.dtype(dtype))


class Scratch:
    """The rooms that the operators of one net take turns in."""

    def __init__(self) -> None:
        self._rooms: list[Room] = []

    def lent_to(self, planning: Launches) -> tuple[list[Launch], list[Tensor]]:
        """Give the launches of an operator, and what its calls of `scratch` got."""
        taken: list[Tensor] = []

        def take(shape: Shape, dtype: DType) -> Tensor:
            if len(taken) == len(self._rooms):
                self._rooms.append(Room())
            taken.append(self._rooms[len(taken)].take(shape, dtype))
            return taken[-1]

        outer, _planning.take = _planning.take, take
        try:
            return list(planning), taken
        finally:
            _planning.take = outer

    def take(self, specs: Sequence[TensorSpec]) -> list[Tensor]:
        """Give again what an operator once got."""
        return [room.take(x.shape, x.dtype) for room, x in zip(self._rooms, specs, strict=False)]
