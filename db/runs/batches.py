"""Batches of indices whose position is state, so that a run resumes in mid-epoch."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error
from blobnet.db.runs.arguments import whole_number


class Batches:
    """An endless iterator; see `batches`. `epoch` is that of the next batch, counted from 0."""

    def __init__(self, size: int, batch_size: int, seed: int, shuffle: bool, drop_last: bool):
        self._size = whole_number("size", size, least=1)
        self._batch_size = whole_number("batch_size", batch_size, least=1)
        self._seed = whole_number("seed", seed, least=0)
        if drop_last and self._batch_size > self._size:
            raise Error(f"{size} items make no whole batch of {batch_size}. Pass drop_last=False.")
        self.epoch = 0
        self._position = 0
        self._shuffle, self._drop_last = shuffle, drop_last
        self._order: Tensor | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Tensor:
        if self._order is None:
            self._order = np.arange(self._size)
            if self._shuffle:
                np.random.default_rng([self._seed, self.epoch]).shuffle(self._order)
        batch = self._order[self._position : self._position + self._batch_size]
        self._position += len(batch)
        if self._size - self._position < (self._batch_size if self._drop_last else 1):
            self.epoch, self._position, self._order = self.epoch + 1, 0, None
        return batch

    def state_dict(self) -> dict[str, int]:
        return {"size": self._size, "seed": self._seed, "epoch": self.epoch, "at": self._position}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        if state["size"] != self._size:
            raise Error(f"the batches were of {state['size']} items, and are now of {self._size}")
        self._seed, self.epoch, self._position = state["seed"], state["epoch"], state["at"]
        self._order = None


def batches(
    size: int, batch_size: int, *, seed: int = 0, shuffle: bool = True, drop_last: bool = False
) -> Batches:
    """Give arrays of indices below `size`, epoch after epoch, each epoch in a new order.

    Put the result in a checkpoint's state, and a restore brings back its place.
    `drop_last` leaves out an epoch's last batch if it is short.
    """
    return Batches(size, batch_size, seed, shuffle, drop_last)
