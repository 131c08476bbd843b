"""The entries of a state that a caller has asked for by name."""

from collections.abc import Iterable
from typing import Any

from blobnet.db.errors import Error
from blobnet.db.state import paths
from blobnet.db.state.paths import Path


class Selection:
    """A name is a key of the state, a tuple of keys, or keys joined by "/"."""

    def __init__(self, names: Iterable[Any]) -> None:
        try:
            self.names = dict.fromkeys([names] if isinstance(names, str) else names)
        except TypeError:
            raise Error(
                f"names must be a list of keys, or of tuples of keys, not {names!r:.80}."
            ) from None

    def matches(self, path: Path) -> list[Any]:
        """Give the names that stand for exactly this entry."""
        spellings = (path, paths.as_name(path), *path[: len(path) == 1])
        return [name for name in spellings if name in self.names]

    def covers(self, path: Path) -> bool:
        """Tell whether this entry is named, or lies in one that is."""
        return any(self.matches(path[:end]) for end in range(1, len(path) + 1))
