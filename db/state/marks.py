"""Marks for the entries of a state that differ from rank to rank."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from blobnet.base.boxes import Box
from blobnet.base.errors import Error


class Slice:
    """Marks an array in a state as this rank's part of a larger array.

    A sharded checkpoint stores the whole, so any number of ranks can restore it. Together, the
    ranks' slices must cover the whole exactly once, apart from identical copies.

    Args:
        array: This rank's part.
        start: Where the part starts in the whole: a row, or an index for each axis.
        of: The shape of the whole, or its number of rows.

    Attributes:
        array: This rank's part.
        start: Its offset, as a tuple with an index for each axis.
        of: The shape of the whole, as a tuple.

    Raises:
        Error: `array` is not an array, or does not fit in the whole at `start`.
    """

    def __init__(self, array: Any, start: int | Sequence[int], of: int | Sequence[int]) -> None:
        if isinstance(array, np.generic) or not all(hasattr(array, x) for x in ("dtype", "ndim")):
            raise Error(f"A Slice holds an array, not a {type(array).__name__}.")
        self.array = array
        self.start = _per_axis("start", start, rest=(0,) * (array.ndim - 1))
        self.of = _per_axis("of", of, rest=tuple(array.shape[1:]))
        fits = len(self.start) == len(self.of) == array.ndim and min(self.start, default=0) >= 0
        if not fits or any(map(operator.gt, box_of(self).stop, self.of)):
            raise Error(
                f"An array of shape {list(array.shape)} cannot start at {list(self.start)} in one "
                f"of shape {list(self.of)}. Check the Slice's `start` and `of`."
            )

    def __repr__(self) -> str:
        return f"Slice({box_of(self)} of {list(self.of)})"


class PerRank:
    """Marks a value in a state as different on each rank, such as a random generator.

    A sharded checkpoint stores every rank's value, and restores them on the same number of ranks.
    On another number, each rank keeps its current value, with a warning.

    Args:
        value: Anything that a state can hold. It is kept as the attribute `value`.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"PerRank({self.value!r})"


class Spread(NamedTuple):
    """For adapters: this rank's entries of a dict. What is stored has those of all the ranks.

    They are number `part` of `parts`, each of which some rank of the save must have.
    """

    entries: Mapping[Any, Any]
    part: int
    parts: int


class Unsynced(NamedTuple):
    """For adapters: an array that may differ by rank. Rank 0's is stored under its name.

    With `keeps_own`, the same number of ranks gets back what each had. Another number gets rank
    0's if that `serves_others` or all were alike, and otherwise `LEFT_BEHIND`.
    """

    array: Any
    keeps_own: bool
    serves_others: bool = True


# Stands in a loaded state for the own values of another number of ranks.
LEFT_BEHIND = PerRank(None)


def unmarked(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Give loaded entries with the rank's own values in place, and without those left behind."""
    kept = ((name, value) for name, value in entries.items() if value is not LEFT_BEHIND)
    return {name: value.value if isinstance(value, PerRank) else value for name, value in kept}


def box_of(part: Slice) -> Box:
    return Box(part.start, tuple(part.array.shape))


def _per_axis(name: str, given: Any, rest: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, given if hasattr(given, "__len__") else (given, *rest)))
    except TypeError:
        raise Error(f"A Slice's `{name}` must be whole numbers, not {given!r:.80}.") from None
