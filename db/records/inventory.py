"""The one read handle: named blobs that are described but not yet read, whatever holds them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from blobnet.base import dtypes, regions, threads
from blobnet.base.dtypes import DType, Tensor
from blobnet.base.errors import CorruptDBError, Error, damage
from blobnet.base.regions import Region
from blobnet.db.records import codecs, db_writer
from blobnet.db.records.headers import Content
from blobnet.db.records.payloads import blaming

Task: TypeAlias = Callable[[], object]
# Gives the work that reads a region into an array of any strides; or, given None, only checks it.
Reads: TypeAlias = Callable[[Region, Tensor | None], Iterable[Task]]
Wanted: TypeAlias = Callable[[str], bool] | None

_STRING = "string"
# Each may hold a chunk and its decoding, and together they must stay small.
_MOST_THREADS = 8


def run(tasks: Iterable[Task], is_remote: bool) -> None:
    with threads.limited_to(_MOST_THREADS):
        threads.run(tasks, remote=is_remote)


class Item(NamedTuple):
    """`type` names a tensor's elements, or else the blob's own type, whose `shape` is None."""

    type: str
    shape: tuple[int, ...] | None
    # In bytes, if that is known without reading.
    size: int | None
    # Gives an array of that type and shape, or a `Content`. It may be called from any thread.
    read: Callable[[], Any]
    # Raises as `read` would, with less in memory.
    check: Task | None = None
    # False for an entry of a foreign file that can only be listed. Its `read` says why.
    is_readable: bool = True
    # For a tensor that can be read in parts.
    reads: Reads | None = None
    is_remote: bool = False

    @classmethod
    def odd(
        cls,
        name: str,
        location: str,
        kind: str,
        shape: tuple[int, ...] | None = None,
        size: int | None = None,
        check: Task = lambda: None,
    ) -> Self:
        def read() -> None:
            raise Error(
                f"Cannot read {name!r} from {location}: it is of the kind {kind!r:.200}. "
                "Save it as a dense array of an ordinary type, or as plain values."
            )

        return cls(kind, shape, size, read, check, is_readable=False)

    @classmethod
    def tensor(cls, dtype: DType, shape: tuple[int, ...], read: Callable[[], Any]) -> Self:
        if dtype.hasobject:
            return cls(_STRING, shape, None, read)
        return cls(dtypes.name_of(dtype), shape, math.prod(shape) * dtype.itemsize, read)

    @classmethod
    def in_parts(
        cls, dtype: DType, shape: tuple[int, ...], reads: Reads, is_remote: bool = False
    ) -> Self:
        def read() -> Tensor:
            run(reads(regions.whole(shape), array := allocate(shape, dtype)), is_remote)
            return array

        return cls(*cls.tensor(dtype, shape, read)[:-2], reads, is_remote)

    @classmethod
    def holding(cls, blob: object, name: str, location: str) -> Self:
        """Describe a blob that is already in memory."""
        if isinstance(blob, np.ndarray):
            return cls.tensor(blob.dtype, blob.shape, lambda: blob)
        content = db_writer.as_content(location, name, blob)
        return cls(content.type, None, len(content.data), lambda: content)

    @property
    def dtype(self) -> DType | None:
        """The type of the elements, if this is a tensor that a db can hold."""
        if self.shape is None or not self.is_readable:
            return None
        return dtypes.STRING if self.type == _STRING else dtypes.named(self.type)

    def tasks(self, region: Region | None = None, out: Tensor | None = None) -> Iterable[Task]:
        """As `Reads`, for any item. By default they check all of it."""
        region = regions.whole(self.shape or ()) if region is None else region
        if self.reads is not None:
            return self.reads(region, out)
        if out is None:
            return [self.check or self.read]
        return [lambda: np.copyto(out, self.read()[regions.as_index(region)])]

    def value(self, name: str, location: str) -> Any:
        """Give the blob as a load does."""
        if not isinstance(blob := self.read(), Content):
            return blob
        with blaming(location, name):
            return codecs.decode(blob.type, blob.data)

    def __str__(self) -> str:
        return self.type if self.shape is None else f"{self.type}{list(self.shape)}"


def allocate(shape: tuple[int, ...], dtype: DType) -> Tensor:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise Error(
            f"There is not enough memory to load {dtypes.describe_tensor(dtype, shape)}. "
            "Read a part of it, with blobnet.open or a blobnet.Slice."
        ) from None


class Fault(NamedTuple):
    # None for damage that belongs to no one blob.
    blob: str | None
    cause: str

    @classmethod
    def of(cls, error: CorruptDBError, blob: str | None = None) -> Self:
        return cls(error.blob if blob is None else blob, error.cause or str(error))


@dataclasses.dataclass
class Loaded:
    blobs: dict[str, Any] = dataclasses.field(default_factory=dict)
    # The names of the blobs that were not wanted, and of those that were saved on a GPU.
    others: set[str] = dataclasses.field(default_factory=set)
    on_devices: set[str] = dataclasses.field(default_factory=set)
    is_empty: bool = False

    def add_aliases(self, aliases: Mapping[str, str], wanted: Wanted) -> None:
        for alias, stored in aliases.items():
            if stored in self.blobs:
                self.blobs[alias] = self.blobs[stored]
            else:
                self.others.add(alias)
        if wanted is not None:
            self.blobs = {name: blob for name, blob in self.blobs.items() if wanted(name)}


def with_sources(wanted: Wanted, aliases: Mapping[str, str]) -> Callable[[str], bool]:
    """A tied array is stored under one of its names, which need not be the one that is wanted."""
    if wanted is None:
        return lambda name: True
    sources = {stored for alias, stored in aliases.items() if wanted(alias)}
    return (lambda name: name in sources or wanted(name)) if sources else wanted


class Inventory:
    """Every format and driver gives one, and every reader uses it.

    Attributes:
        notes: As a db's, less those that are only about its records.
        facts: What else the format tells, such as a model's inputs, as JSON data.
        faults: Damage that was passed over. Reading an item may add to it.
    """

    # Whether `load` is so much quicker than `items` that it is worth a copy of what is wanted.
    prefers_one_pass = False
    # Whether it is of another format, some of whose entries may be unreadable.
    is_foreign = True
    is_remote = False

    def __init__(
        self,
        location: str,
        format: str,
        items: dict[str, Item] | None = None,
        notes: dict[str, Any] | None = None,
        has_checksums: bool = False,
        *,
        facts: dict[str, Any] | None = None,
        faults: list[Fault] | None = None,
    ) -> None:
        self.location, self.format, self.has_checksums = location, format, has_checksums
        self.facts, self.faults = facts or {}, [] if faults is None else faults
        if items is not None:
            self.items, self.notes = items, notes or {}

    @classmethod
    def holding(cls, location: str, format: str, blobs: Mapping[str, object]) -> Self:
        return cls(location, format, {n: Item.holding(b, n, location) for n, b in blobs.items()})

    def having(self, items: dict[str, Item], notes: dict[str, Any]) -> "Inventory":
        """Give an inventory like this one, but of other contents."""
        place, facts = (self.location, self.format), dict(self.facts)
        return Inventory(*place, items, notes, self.has_checksums, facts=facts, faults=self.faults)

    @property
    def size(self) -> int:
        return sum(item.size or 0 for item in self.items.values())

    def named(self) -> dict[str, Item]:
        """Give the items, with a tied array under each of its names."""
        items, aliases = self.items, self.notes.get("aliases", {})
        return items | {name: items[stored] for name, stored in aliases.items() if stored in items}

    def load(self, wanted: Wanted = None, enough: int | None = None) -> Loaded:
        """Read all the blobs, or those that are `wanted`. `enough` is as for `Load`."""
        aliases, loaded = self.notes.get("aliases", {}), Loaded()
        names = list(filter(with_sources(wanted, aliases), self._names()))
        loaded.blobs, loaded.others = dict.fromkeys(names), self._names() - names
        run(self._loading(names, loaded.blobs), self.is_remote)
        loaded.add_aliases(aliases, wanted)
        return loaded

    def _names(self) -> KeysView[str]:
        return self.items.keys()

    def _loading(self, names: list[str], blobs: dict[str, Any]) -> Iterator[Task]:
        for name in names:
            if (dtype := (item := self.items[name]).dtype) is None:
                blobs[name] = item.value(name, self.location)
            else:
                blobs[name] = allocate(item.shape or (), dtype)
                yield from item.tasks(out=blobs[name])

    def verify(self) -> None:
        """Raise as a load of everything would, holding only a few chunks at a time."""

        def tasks(name: str, item: Item) -> Iterable[Task]:
            is_blob = item.shape is None and item.is_readable
            return [functools.partial(item.value, name, self.location)] if is_blob else item.tasks()

        run(
            itertools.chain.from_iterable(itertools.starmap(tasks, self.items.items())),
            self.is_remote,
        )

    def check(self, advance: Callable[[int], None]) -> Iterator[Fault]:
        """Read every item, and give all the damage, with one fault at most for each blob."""
        found = []
        for name, item in self.items.items():
            try:
                run(item.tasks(), item.is_remote)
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

    def pin(self) -> None:
        """Open every file now, so that a save over the location takes none away."""

    def is_replaced(self) -> bool:
        """Tell whether a save has taken files from under this handle, which is no damage."""
        return False
