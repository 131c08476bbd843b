"""What a run's writer knows of the last step, on which the next may lean."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from blobnet.base.boxes import Box
from blobnet.base.dtypes import Tensor

# By a piece's blob, type and box, a digest of each of its rows.
RowDigests: TypeAlias = dict[tuple[str, str, Box], Tensor]
# By its key, the tag that a store gave to an object.
Tags: TypeAlias = Mapping[str, str | None]


class Memory(NamedTuple):
    """What a rank remembers of a save that succeeded. Only rank 0 has its `tags`."""

    save: str
    location: str
    tags: Tags
    digests: RowDigests


@dataclasses.dataclass
class History:
    """A step on a disk is read again. One in a store need not be, if it is as its save left it."""

    # The step that the next one is to be compared with.
    source: str | None = None
    last: Memory | None = None

    def intact_save(self, tags: Tags) -> str | None:
        """Give the save that made the source, if that has the same `tags` as then."""
        if self.last and (self.last.location, self.last.tags) == (self.source, tags):
            return self.last.save if all(tags.values()) else None
        return None

    def digests_of(self, save: str | None) -> RowDigests:
        return self.last.digests if self.last and self.last.save == save else {}
