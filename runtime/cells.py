"""The inside of a workspace: the cell behind each name, which only blobnet itself may hold."""

from __future__ import annotations

from collections.abc import Iterator

from blobnet.runtime.blob import Blob, Empty
from blobnet.runtime.streams import Streams


class Cells:
    """Deleting a blob only empties its cell, since bound nets hold it and it may be fed again."""

    def __init__(self, parent: Cells | None, seed: int | None) -> None:
        self.streams: Streams = (
            parent.streams if parent is not None and seed is None else Streams(seed)
        )
        self._parent = parent
        self._own: dict[str, Blob] = {}
        self._deletions = 0

    def find(self, name: str) -> Blob | None:
        """Give the cell of a blob that exists, here or in an ancestor."""
        blob = self._own.get(name)
        if blob is not None and blob.exists:
            return blob
        return None if self._parent is None else self._parent.find(name)

    def __getitem__(self, name: str) -> Blob:
        """Give the cell behind any name. A new cell is absent until it is written."""
        return self.find(name) or self._own.setdefault(str(name), Blob())

    def __iter__(self) -> Iterator[str]:
        own = [name for name, blob in list(self._own.items()) if blob.exists]
        return iter(own if self._parent is None else dict.fromkeys([*self._parent, *own]))

    def link(self, name: str, blob: Blob) -> None:
        """Make `name` stand here for a blob of another workspace."""
        self._own[str(name)] = blob

    def delete(self, name: str) -> None:
        self[name].value = Empty.ABSENT
        self._deletions += 1

    def clear(self) -> None:
        for blob in self._own.values():
            blob.value = Empty.ABSENT
        self._deletions += 1

    def deletions(self) -> int:
        """How often blobs have been deleted, here and in the ancestors."""
        return self._deletions + (0 if self._parent is None else self._parent.deletions())
