"""`open`: stored arrays by name, each read only as far as it is indexed."""

import contextlib
import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from blobnet.base import regions
from blobnet.base.dtypes import DType, Tensor
from blobnet.base.errors import CorruptDBError, Error, MissingBlobError, did_you_mean
from blobnet.base.regions import Region
from blobnet.db import locations, storage
from blobnet.db.access import entries
from blobnet.db.access.by_format import open_any
from blobnet.db.locations import Location
from blobnet.db.records import inventory
from blobnet.db.records.inventory import Inventory, Item

_BYTES_AT_ONCE = 1 << 24


def open(path: Location, *, db_type: str | None = None) -> "StoredArrays":
    """Open a checkpoint to read its arrays lazily, whole or in slices.

    Args:
        path: Anything that `load` accepts.
        db_type: The storage format, as for `save`. By default it is detected.

    Returns:
        A `StoredArrays`: a read-only mapping from names, with nested keys joined by "/", to lazy
        arrays. Each has `shape` and `dtype`. `numpy.asarray` reads one whole, and indexing it with
        integers and slices reads and verifies only the chunks that are needed. Close the mapping,
        or use it in a `with` block.

    Raises:
        FileNotFoundError: There is no checkpoint at `path`.
        CorruptDBError: A header is damaged. Damage to values is raised when they are read.
        Error: The format cannot be read.

    Example:
        ```python
        import blobnet, numpy as np

        blobnet.save("table.minidb", {"model": {"table": np.ones((1000, 8))}})
        with blobnet.open("table.minidb") as stored:
            table = stored["model/table"]
            print(table.shape, table.dtype, table[:2])
        ```
    """
    with contextlib.ExitStack() as held:
        opener = functools.partial(open_any, locations.checked(path), db_type=db_type)
        stored = storage.read(opener, lambda found, _: StoredArrays(found), held)
        stored._held = held.pop_all()
    return stored


class StoredArrays(Mapping[str, "StoredArray"]):
    """The read-only mapping from names to lazy arrays that `blobnet.open` returns.

    On a disk, it keeps its contents even if a save replaces the checkpoint. In an object store it
    outlasts one such save. Entries that are not arrays are left out: read those with
    `blobnet.load`.
    """

    def __init__(self, found: Inventory) -> None:
        items = entries.blobs_of(found)
        storage.refuse_part(found)
        found.pin()
        self._items = {name: item for name, item in items.items() if item.shape is not None}
        self._inventory, self._forms = found, entries.text_forms(found)
        self._held: contextlib.ExitStack | None = None

    def __getitem__(self, name: str) -> "StoredArray":
        """Return the `StoredArray` called `name` without reading it, or raise `KeyError`."""
        if name not in self._items:
            advice = did_you_mean(str(name), self._items)
            if name in entries.entries_of(self._inventory):
                advice = f" It is no array, so read it with blobnet.load(path, names=[{name!r}])."
            raise MissingBlobError(f"{self._inventory.location} has no array {name!r}.{advice}")
        return StoredArray(self, name)

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        """Return an iterator over the arrays' names."""
        return iter(self._items)

    def __len__(self) -> int:
        """Return the number of arrays."""
        return len(self._items)

    def __repr__(self) -> str:
        return f"<{len(self)} arrays in {self._inventory.location}>"

    def __enter__(self) -> Self:
        """Return this mapping, which is closed when the `with` block ends."""
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the files. Arrays that have already been read stay valid."""
        held, self._held = self._held, None
        if held is not None:
            held.close()

    def _read(self, name: str, region: Region) -> Tensor:
        item, location = self._items[name], self._inventory.location
        if self._held is None:
            raise Error(f"Cannot read {name!r}: {location} is closed. Read it inside the block.")
        if item.dtype is None:
            return np.asarray(item.read()[regions.as_index(region)])
        array = inventory.allocate(regions.shape_of(region), item.dtype)
        try:
            inventory.run(item.tasks(region, array), item.is_remote)
        except CorruptDBError:
            if self._inventory.is_replaced():
                raise Error(
                    f"Cannot read {name!r}: {location} has been replaced or deleted since it was "
                    "opened, and its old parts are gone. Open it again."
                ) from None
            raise
        return entries.as_text(array, self._forms[name]) if name in self._forms else array


class StoredArray:
    """An array in an open checkpoint, read each time it is indexed or passed to `numpy.asarray`.

    Attributes:
        shape: The size of each axis.
        ndim: The number of axes.
        size: The number of elements.
        dtype: The NumPy dtype. It is None for an entry of another library's file that cannot be
            read, such as a sparse tensor.
    """

    def __init__(self, owner: StoredArrays, name: str) -> None:
        self._owner, self._name = owner, name
        self._item: Item = owner._items[name]
        self.shape: tuple[int, ...] = self._item.shape or ()
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.dtype: DType | None = self._item.dtype
        if self._item.is_readable and (self.dtype is None or name in owner._forms):
            self.dtype = np.dtype(owner._forms.get(name, self._item.type))

    def __repr__(self) -> str:
        return f"<{self._name!r}: {self._item}>"

    def __len__(self) -> int:
        """Return the size of the first axis, or raise `TypeError` if there are no axes."""
        if not self.shape:
            raise TypeError("An array without axes has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        """Return an iterator over the first axis, which reads many rows at a time."""
        # In blocks, since row by row would read each chunk once for every row in it.
        rows = max(1, len(self) * _BYTES_AT_ONCE // max(1, self._item.size or self.size))
        return (row for start in range(0, len(self), rows) for row in self[start : start + rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Tensor:
        if copy is False:
            raise ValueError("A stored array has to be read, which makes a copy.")
        return np.asarray(self._owner._read(self._name, regions.whole(self.shape)), dtype)

    def __getitem__(self, index: Any) -> Any:
        """Read part of the array, verifying only the chunks that hold it.

        Args:
            index: Integers, slices, `None` and `...`, as in NumPy's basic indexing.

        Returns:
            A NumPy array or scalar.

        Raises:
            IndexError: The index is out of bounds, or of another kind, such as a list or a mask.
            CorruptDBError: A chunk is damaged.
            Error: The checkpoint has been closed, or was replaced and its old data is gone.
        """
        # NumPy's own errors, for an index that is out of bounds or has too many parts.
        parts = [_basic(part) for part in (index if type(index) is tuple else (index,))]
        np.broadcast_to(False, self.shape)[tuple(parts)]
        free = self.ndim - sum(part is not None and part is not ... for part in parts)
        region: list[range] = []
        afterwards: list[Any] = []
        for part in parts:
            if part is ...:
                region += regions.whole(self.shape[len(region) :][:free])
            elif isinstance(part, slice):
                taken = range(self.shape[len(region)])[part]
                region.append(taken[::-1] if taken.step < 0 else taken)
                part = slice(None, None, -1 if taken.step < 0 else 1)
            elif part is not None:
                position, part = range(self.shape[len(region)])[part], 0
                region.append(range(position, position + 1))
            afterwards.append(part)
        region += regions.whole(self.shape[len(region) :])
        taken_axes = tuple(axis or range(0) for axis in region)
        found = self._owner._read(self._name, taken_axes)[tuple(afterwards)]
        # PyTorch refuses negative strides.
        return (
            found.copy()
            if isinstance(found, np.ndarray) and min(found.strides, default=0) < 0
            else found
        )


def _basic(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    with contextlib.suppress(TypeError):
        if not isinstance(part, bool | np.bool_):
            return operator.index(part)
    raise IndexError(
        f"A stored array takes integers, slices, None and ..., not a {type(part).__name__}. "
        "Index what a slice of it gives."
    )
