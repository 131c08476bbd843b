"""Memory that an operator needs only while it runs, and which the next one may then use."""

import threading
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from blobnet.runtime.blob import Room, allocate
from blobnet.runtime.types import Launch, Launches, Shape, Tensor


class _Planning(threading.local):
    rooms: Iterator[Room] | None = None


_planning = _Planning()


def scratch(shape: Shape, dtype: DTypeLike = np.float32) -> Tensor:
    """Give a tensor that holds anything at the start of each run of the operator that plans."""
    rooms = _planning.rooms
    return (allocate if rooms is None else next(rooms).take)(shape, np.dtype(dtype))


class Scratch:
    """The rooms that the operators of one net take turns in."""

    def __init__(self) -> None:
        self._rooms: list[Room] = []

    def lent_to(self, planner: Launches) -> list[Launch]:
        """Give the launches of an operator, whose calls of `scratch` get these rooms."""
        outer, _planning.rooms = _planning.rooms, self._in_turn()
        try:
            return list(planner)
        finally:
            _planning.rooms = outer

    def _in_turn(self) -> Iterator[Room]:
        yield from self._rooms
        while True:
            self._rooms.append(room := Room())
            yield room
