"""Tells a rollback from a look at an old step, by whether the step went into what is saved next."""

import contextlib
import itertools
import weakref
from typing import Any

_MOST_PARTS = 64


class Sources:
    """The step that each state was last saved as, or restored from. No state is kept alive."""

    def __init__(self) -> None:
        # By a part's `id`, from the one noted longest ago to the latest.
        self._noted: dict[int, tuple[weakref.ref[Any], int]] = {}

    def note(self, state: Any, step: int) -> None:
        self._noted = {key: entry for key, entry in self._noted.items() if entry[0]() is not None}
        for part in _parts_of(state):
            with contextlib.suppress(TypeError):
                self._noted.pop(id(part), None)
                self._noted[id(part)] = weakref.ref(part), step

    def of(self, state: Any) -> int | None:
        own = set(map(id, _parts_of(state)))
        entries = (entry for key, entry in reversed(self._noted.items()) if key in own)
        return next((step for part, step in entries if part() is not None), None)


def _parts_of(state: Any) -> list[Any]:
    """Give the objects by which a state is known again, even if its dict is made anew."""
    parts = state.values() if type(state) is dict else state if type(state) in (list, tuple) else ()
    return [state, *itertools.islice(parts, _MOST_PARTS)]
