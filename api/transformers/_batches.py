"""An epoch's batches, and how to come back to a place among them.

transformers skips the batches that are done, and then restores the random generators. That is too
late for a sampler that shuffles with them, and for a collator that masks at random, since a loader
has made one batch ahead. So their states are also kept from the start of the epoch and from before
the last two batches, and those batches are made again. A checksum tells whether that worked.
"""

import collections
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import torch
from accelerate import skip_first_batches

from blobnet.base.errors import warn
from blobnet.db.ranks.groups import Group
from blobnet.transformers import _digests, _streams

# A loader that yields a batch has made the next, so the last one was made as the one before came.
_REMADE = 2


class Batches:
    """Stands between the loader and the training loop.

    Attributes:
        count: How many batches of the epoch have been taken.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._at_start = _streams.on_host()
        self._before: collections.deque[tuple[int, Any]] = collections.deque(maxlen=_REMADE)
        self._source: Iterator[Any] | None = None
        # The last batch's values. A tensor comes with the number of its changes so far.
        self._last: list[tuple[Any, int | None]] | None = None

    def of(self, source: Iterator[Any]) -> Self:
        """After `return_to`, the loop's own iterator goes unused."""
        self._source = source if self._source is None else self._source
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        assert self._source is not None
        before = _streams.on_host()
        batch = next(self._source)
        self._before.append((self.count, before))
        self._last = [(value, _changes_to(value)) for value in _values_in(batch)]
        self.count += 1
        return batch

    def place(self) -> dict[str, Any]:
        return {"at_start": self._at_start, "before": dict(self._before), "last": self._digest()}

    def return_to(self, place: dict[str, Any], loader: Any, epoch: int, group: Group) -> None:
        """Leave the loader as it was after `count` batches, and the generators in any state."""
        count = self.count
        starts = [max(0, count - 1 - _REMADE)]
        if starts != [0] and getattr(loader, "num_workers", None):
            # A worker's generators depend on every batch that it has made.
            starts.append(0)
        for start in starts:
            self._replay(place, loader, epoch, range(start, count))
            is_same = self.count == count and place["last"] in (None, self._digest())
            if all(group.gather(_giving(is_same), "resuming")):
                return
        self.count = count
        warn(
            f"Batch {count} of epoch {epoch} is not the one that the checkpoint was trained on, so "
            "this run will differ from an unbroken one. The data or the seed has changed, or the "
            "loader has a state or a random generator of its own."
        )

    def _replay(self, place: dict[str, Any], loader: Any, epoch: int, batches: range) -> None:
        self._at_start, self.count = place["at_start"], batches.start
        _streams.set_on_host(self._at_start)
        _set_epoch(loader, epoch)
        if batches.start:
            _set_epoch(loader := skip_first_batches(loader, batches.start), epoch)
        self._source = iter(loader)
        for number in batches:
            if number in place["before"]:
                _streams.set_on_host(place["before"][number])
            next(self, None)

    def _digest(self) -> str | None:
        """Taken late, since it waits for the device; so the training may have changed the batch."""
        if self._last is None or any(_changes_to(x) != changes for x, changes in self._last):
            return None
        return _digests.of_values(value for value, _ in self._last)


def _giving(value: bool) -> Callable[[], bool]:
    return lambda: value


def _set_epoch(loader: Any, epoch: int) -> None:
    """accelerate's loaders do not pass it on to a batch sampler that they have wrapped."""
    wrapped = getattr(getattr(loader, "batch_sampler", None), "batch_sampler", None)
    for each in (loader, wrapped):
        if hasattr(each, "set_epoch"):
            each.set_epoch(epoch)  # type: ignore[union-attr]


def _changes_to(value: Any) -> int | None:
    return value._version if torch.is_tensor(value) and not value.is_inference() else None


def _values_in(batch: Any) -> Iterator[Any]:
    if isinstance(batch, Mapping):
        # By key, since a collator may take its keys from a set.
        yield from _values_in([batch[key] for key in sorted(batch, key=str)])
    elif isinstance(batch, list | tuple):
        for member in batch:
            yield from _values_in(member)
    elif isinstance(batch, str) or (
        type(batch) is torch.Tensor and batch.layout == torch.strided and not batch.is_nested
    ):
        yield batch
