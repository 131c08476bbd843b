"""Batches of indices whose position is state, so that a run resumes in mid-epoch."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error
from blobnet.db.runs.arguments import whole_number


class Batches:
    """The endless iterator over arrays of indices that `blobnet.batches` returns.

    Attributes:
        epoch: The epoch of the next batch, counted from 0.
    """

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
        """Return this iterator, which continues from its current position."""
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
        """Return the dataset's size, the seed, the epoch and the position in it, as a dict."""
        return {"size": self._size, "seed": self._seed, "epoch": self.epoch, "at": self._position}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Resume from `state`, a result of `state_dict`. Raises `Error` if the sizes differ."""
        if state["size"] != self._size:
            raise Error(f"the batches were of {state['size']} items, and are now of {self._size}")
        self._seed, self.epoch, self._position = state["seed"], state["epoch"], state["at"]
        self._order = None


def batches(
    size: int, batch_size: int, *, seed: int = 0, shuffle: bool = True, drop_last: bool = False
) -> Batches:
    """Iterate over batches of a dataset's indices, in a way that can resume in mid-epoch.

    Put the iterator in a checkpoint's state, and restoring the state restores its position.

    Args:
        size: The number of items in the dataset.
        batch_size: The number of indices in a batch.
        seed: Seeds the shuffling.
        shuffle: Take each epoch in a new random order. If false, the indices ascend.
        drop_last: Skip an epoch's last batch if it is short.

    Returns:
        A `Batches`: an endless iterator over arrays of indices, with the attribute `epoch`.

    Raises:
        Error: A size is not a positive integer, the seed is negative, or `drop_last` would leave no
            batch.

    Example:
        ```python
        import blobnet, numpy as np

        rows = np.ones((100, 4))
        order = blobnet.batches(len(rows), 32, seed=0)
        batch = rows[next(order)]
        blobnet.save("position.minidb", {"order": order})
        ```
    """
    return Batches(size, batch_size, seed, shuffle, drop_last)
