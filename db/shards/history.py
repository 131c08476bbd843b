"""What a run's writer knows of the last step, on which the next may lean."""

from collections.abc import Mapping
from typing import TypeAlias

from blobnet.db.boxes import Box
from blobnet.db.dtypes import Tensor

# By a piece's blob, type and box, a digest of each of its rows.
RowDigests: TypeAlias = dict[tuple[str, str, Box], Tensor]
# By its key, the tag that a store gave to an object.
Tags: TypeAlias = Mapping[str, str | None]


class History:
    """A step on a disk is read again. One in a store need not be, if it is as its save left it.

    Attributes:
        source: The step that the next one is to be compared with.
    """

    def __init__(self) -> None:
        self.source: str | None = None
        self.note("", {}, "", {})

    def note(self, save: str, digests: RowDigests, location: str, tags: Tags) -> None:
        """Remember a save that has succeeded. Only rank 0 has its `tags`."""
        self._last = save, digests, location, tags

    def save_at(self, location: str | None, tags: Tags) -> str | None:
        """Give the save that made a step, if nothing in it has changed since."""
        save, _, own_location, own_tags = self._last
        return save if (location, tags) == (own_location, own_tags) and all(tags.values()) else None

    def digests_of(self, save: str | None) -> RowDigests:
        own_save, digests, *_ = self._last
        return digests if save == own_save else {}
