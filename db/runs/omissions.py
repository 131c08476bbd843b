"""Warns, early in a run, of what its state leaves out."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from blobnet.base.errors import warn
from blobnet.db.state import adapters
from blobnet.db.state.flat_state import Flat

# The first may come before any training, and a stale copy shows only when it comes again.
_SAVES_AUDITED = 2


class Omissions:
    def __init__(self) -> None:
        self._audited: set[str] = set()
        self._told: set[str] = set()

    @functools.cached_property
    def _audit(self) -> Callable[[Any, Mapping[str, Any]], Iterable[str]]:
        return adapters.new_audit()

    def warn_of_any(self, state: Any, flat: Flat, location: str) -> None:
        if len(self._audited) == _SAVES_AUDITED or location in self._audited:
            return
        self._audited.add(location)
        for omission in self._audit(state, flat.blobs):
            if omission not in self._told:
                self._told.add(omission)
                warn(f"A run that resumes from {location} will differ: {omission}.")
