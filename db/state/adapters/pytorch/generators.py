"""Random generators, whose streams usually differ by rank."""

from typing import Any

from blobnet.db.state import marks
from blobnet.db.state.adapters import builtin
from blobnet.db.state.adapters.base import Fit
from blobnet.db.state.paths import Path


class Generator(builtin.Generator):
    def __init__(self, value: Any) -> None:
        super().__init__(value, value.get_state, value.set_state)

    def share(self) -> Any:
        return marks.Unsynced(self.state(), keeps_own=True, serves_others=False)

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        if new is marks.LEFT_BEHIND:
            return self.value
        return super().fit(new, path, fit, in_place=in_place)
