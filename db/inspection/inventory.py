"""Named blobs that are described but not yet read, whatever format holds them."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from blobnet.db import dtypes
from blobnet.db.dtypes import DType
from blobnet.db.errors import CorruptDBError, Error, damage
from blobnet.db.records import writing

_STRING = "string"


class Item(NamedTuple):
    """`type` names a tensor's elements, or else the blob's own type, whose `shape` is None."""

    type: str
    shape: tuple[int, ...] | None
    # In bytes, if that is known without reading.
    size: int | None
    # Gives an array of that type and shape, or a `Content`. It may be called from any thread.
    read: Callable[[], Any]
    # Raises as `read` would, with less in memory.
    check: Callable[[], object] | None = None
    # False for an entry of a foreign file that can only be listed. Its `read` says why.
    is_readable: bool = True

    @classmethod
    def odd(
        cls,
        name: str,
        location: str,
        kind: str,
        shape: tuple[int, ...] | None = None,
        size: int | None = None,
        check: Callable[[], object] = lambda: None,
    ) -> Self:
        def read() -> None:
            raise Error(
                f"Cannot read {name!r} from {location}: it is of the kind {kind!r:.200}. "
                "Save it as a dense array of an ordinary type, or as plain values."
            )

        return cls(kind, shape, size, read, check, is_readable=False)

    @classmethod
    def tensor(cls, dtype: DType, shape: tuple[int, ...], read: Callable[[], Any]) -> Self:
        if dtype == dtypes.STRING:
            return cls(_STRING, shape, None, read)
        return cls(dtype.name, shape, math.prod(shape) * dtype.itemsize, read)

    @classmethod
    def holding(cls, blob: object, name: str, location: str) -> Self:
        """Describe a blob that is already in memory."""
        if isinstance(blob, np.ndarray):
            return cls.tensor(blob.dtype, blob.shape, lambda: blob)
        content = writing.as_content(location, name, blob)
        return cls(content.type, None, len(content.data), lambda: content)

    @property
    def dtype(self) -> DType | None:
        """The type of the elements, if this is a tensor that a db can hold."""
        if self.shape is None or not self.is_readable:
            return None
        return dtypes.STRING if self.type == _STRING else dtypes.named(self.type)

    def __str__(self) -> str:
        return self.type if self.shape is None else f"{self.type}{list(self.shape)}"


class Fault(NamedTuple):
    # None for damage that belongs to no one blob.
    blob: str | None
    cause: str

    @classmethod
    def of(cls, error: CorruptDBError, blob: str | None = None) -> Self:
        return cls(error.blob if blob is None else blob, error.cause or str(error))


@dataclasses.dataclass
class Inventory:
    location: str
    format: str
    items: dict[str, Item]
    # As a db's, less those that are only about its records.
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    has_checksums: bool = False
    # What else the format tells, such as a model's inputs, as JSON data.
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Damage that was passed over. Reading an item may add to it.
    faults: list[Fault] = dataclasses.field(default_factory=list)

    @classmethod
    def holding(cls, location: str, format: str, blobs: Mapping[str, object]) -> Self:
        return cls(location, format, {n: Item.holding(b, n, location) for n, b in blobs.items()})

    def check(self, advance: Callable[[int], None]) -> Iterator[Fault]:
        """Read every item, and give all the damage, with one fault at most for each blob."""
        found = []
        for name, item in self.items.items():
            try:
                (item.check or item.read)()
            except CorruptDBError as error:
                found.append(Fault.of(error, name))
            advance(item.size or 0)
        seen: set[object] = set()
        for fault in (*self.faults, *found):
            if (subject := fault if fault.blob is None else fault.blob) not in seen:
                seen.add(subject)
                yield fault

    def raise_any_fault(self) -> None:
        for blob, cause in self.faults:
            raise damage(self.location, cause, blob)

    @property
    def size(self) -> int:
        return sum(item.size or 0 for item in self.items.values())
