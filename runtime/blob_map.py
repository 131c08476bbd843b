"""A workspace's blobs by name: all of a workspace that the executor and operators need."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, Self, cast

import numpy as np

from blobnet.base import dtypes
from blobnet.base.errors import Error, MissingBlobError, did_you_mean
from blobnet.runtime.blob import Blob, Empty
from blobnet.runtime.cells import Cells


class BlobMap(MutableMapping[str, Any]):
    """The base of `Workspace`, which adds the running of nets."""

    def __init__(
        self, parent: BlobMap | None, root: str | os.PathLike[str] | None, seed: int | None
    ) -> None:
        self._parent = parent
        self.root: str = os.fspath(root or ("." if parent is None else parent.root))
        self._cells: Cells = Cells(None if parent is None else parent._cells, seed)

    @property
    def parent(self) -> Self | None:
        """The workspace that this one reads and writes through to, or None."""
        return cast("Self | None", self._parent)

    def view(self, name: str) -> Any:
        """Return the value of the blob `name` without copying it.

        An array reflects later writes to the blob for as long as the blob's shape stays the same.
        """
        blob = self._fetched(name)
        blob.is_viewed = True
        return blob.value

    def _fetched(self, name: str) -> Blob:
        blob = self._cells.find(name)
        if blob is None:
            hint = did_you_mean(str(name), self) or " Feed it, or run the net that makes it."
            raise MissingBlobError(f"The workspace has no blob {name!r}.{hint}")
        if blob.value is Empty.UNSET:
            raise Error(f"Blob {name!r} has never been set. Feed it, or run the net that makes it.")
        blob.is_fetched = True
        return blob

    def __getitem__(self, name: str) -> Any:
        """Return the value of the blob `name`, copied if it is an array.

        Raises:
            KeyError: There is no such blob.
            Error: The blob exists, but has never been set.
        """
        value = self._fetched(name).value
        return value.copy() if isinstance(value, np.ndarray) else value

    def __setitem__(self, name: str, value: object) -> None:
        if not isinstance(name, str):
            raise Error(f"A blob's name must be a string, not {name!r}.")
        try:
            self._cells[name].feed(value)
        except (TypeError, ValueError) as error:
            raise Error(f"Cannot feed blob {name!r}: {error}.") from error

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise MissingBlobError(f"The workspace has no blob {name!r} to delete.")
        self._cells.delete(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._cells.find(name) is not None

    def __iter__(self) -> Iterator[str]:
        """Return an iterator over the blobs' names, including those of the parent."""
        return iter(self._cells)

    def __len__(self) -> int:
        """Return the number of blobs, including those of the parent."""
        return sum(1 for _ in self)

    def clear(self) -> None:
        self._cells.clear()

    # A workspace is a place, not a value: two with equal blobs are still two.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        blobs = (f"{name!r}: {dtypes.describe(value)}" for name, value in self.snapshot().items())
        return f"Workspace({{{', '.join(blobs)}}})"

    # The BlobStore protocol, through which storage sees a workspace.

    # It refuses no blob, so its arrays may be filled where they are.
    _takes_all_blobs = True

    def snapshot(self) -> dict[str, object]:
        """Return a dict of all blobs that have a value. The values are not copied."""
        values = ((name, self._cells[name].value) for name in self)
        return {name: value for name, value in values if value is not Empty.UNSET}

    def restore(self, blobs: Mapping[str, object]) -> None:
        """Set the blobs in the mapping `blobs`, taking ownership of the values.

        Most arrays are not copied, so the caller must not use them afterwards.
        """
        cells = {name: self._cells[name] for name in blobs}
        # A db gives tied tensors as one array, but blobs never share memory.
        taken = {id(cell.value) for cell in cells.values() if cell.is_viewed}
        values = dict(blobs)
        for name, value in blobs.items():
            if isinstance(value, np.ndarray):
                # Kernels need arrays that are contiguous, writable and native.
                if (key := id(value)) in taken or not (value.flags.carray and value.dtype.isnative):
                    values[name] = value.astype(value.dtype.newbyteorder("="), order="C")
                taken.add(key)
        for name, cell in cells.items():
            cell.take_over(values[name])

    def random_state(self) -> dict[str, Any]:
        """Return the state of each of the workspace's random streams, as JSON-compatible data."""
        return self._cells.streams.state()

    def restore_random_state(self, state: Mapping[str, Any]) -> None:
        """Reset the random streams to `state`, a result of `random_state`."""
        self._cells.streams.restore(state)


def cells_of(workspace: BlobMap) -> Cells:
    return workspace._cells
