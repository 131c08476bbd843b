"""A stored array on its way into a state, before it belongs to any framework."""

import contextlib
import contextvars
import copy
import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self, TypeAlias

import numpy as np

from blobnet.base import cores, dtypes, regions
from blobnet.base.boxes import Box
from blobnet.base.dtypes import Tensor
from blobnet.base.regions import Region
from blobnet.db.records import inventory
from blobnet.db.records.inventory import Item
from blobnet.db.state.kinds import Kind

_BYTES_AT_ONCE = 1 << 24
_MOST_HELD = 1 << 25

_Read: TypeAlias = tuple[Item, Region, Tensor | None]

_queue: contextvars.ContextVar[list[_Read]] = contextvars.ContextVar("reads")


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Make the block's calls of `read_into` at its end, side by side on threads."""
    token = _queue.set([])
    try:
        yield
        queued = _queue.get()
    finally:
        _queue.reset(token)
    if queued:
        tasks = itertools.chain.from_iterable(itertools.starmap(Item.tasks, queued))
        inventory.run(tasks, any(item.is_remote for item, _, _ in queued))


class Saved:
    """An array in memory, or a tensor that is read only when its place is known.

    `kind` is that of its node in the tree, and `traits` are what came with it.
    """

    __slots__ = ("_region", "_source", "dtype", "kind", "traits")

    def __init__(self, source: Any, kind: str = "blob", traits: Mapping[str, Any] = {}) -> None:
        self._source: Tensor | Item = source
        self.kind, self.traits, self.dtype = kind, traits, source.dtype
        self._region = regions.whole(tuple(source.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return regions.shape_of(self._region)

    @property
    def ndim(self) -> int:
        return len(self._region)

    @property
    def is_in_memory(self) -> bool:
        return not isinstance(self._source, Item)

    @property
    def is_remote(self) -> bool:
        return isinstance(self._source, Item) and self._source.is_remote

    def __str__(self) -> str:
        """Say what a template's array must be, as `Leaf.describe` would."""
        if "key" in self.traits:
            return f"key<{self.traits['key']}>{list(self.shape[:-1])}"
        return f"{self.traits.get('dtype') or type_name(self.dtype)}{list(self.shape)}"

    def part(self, box: Box) -> Self:
        part = copy.copy(self)
        bounds = zip(self._region, box.start, box.stop, strict=True)
        part._region = tuple(axis[start:stop] for axis, start, stop in bounds)
        return part

    def blocks(self) -> Iterator[Box]:
        """Cut it into boxes, any one of which is little to hold."""
        return Box.whole(self.shape).cut(_BYTES_AT_ONCE // self.dtype.itemsize)

    def read(self) -> Tensor:
        if not isinstance(source := self._source, Item):
            return source if source.shape == self.shape else source[regions.as_index(self._region)]
        with together():
            self.read_into(array := inventory.allocate(self.shape, self.dtype))
        return array

    def read_into(self, out: Tensor | None) -> None:
        """Without `out`, only raise as reading would."""
        if not isinstance(source := self._source, Item):
            if out is not None:
                out[...] = self.read()
        elif (queued := _queue.get(None)) is None:
            inventory.run(source.tasks(self._region, out), source.is_remote)
        else:
            queued.append((source, self._region, out))

    def hold(self) -> None:
        """Read it into memory, from where later reads cannot fail."""
        if isinstance(self._source, Item):
            self.read_into(array := inventory.allocate(self.shape, self.dtype))
            self._source, self._region = array, regions.whole(array.shape)

    def has_bits_of(self, other: "Saved") -> bool:
        if self._source is other._source and self._region == other._region:
            return True
        pairs = ((self.part(box).read(), other.part(box).read()) for box in self.blocks())
        return self.shape == other.shape and all(_bits(a) == _bits(b) for a, b in pairs)


def secure(arrays: Collection[Saved]) -> None:
    """Find any damage in arrays that are yet to be read into place, keeping them if there is room.

    What is not kept is read again, which from a store is slow, and may fail.
    """
    unread = [saved for saved in arrays if not saved.is_in_memory]
    size = sum(math.prod(saved.shape) * saved.dtype.itemsize for saved in unread)
    is_remote = any(saved.is_remote for saved in unread)
    has_room = size <= (cores.memory() // 4 if is_remote else _MOST_HELD)
    with together():
        for saved in unread:
            saved.hold() if has_room else saved.read_into(None)


def _bits(array: Tensor) -> object:
    return array.tolist() if array.dtype.hasobject else array.tobytes()


class Annotated(dict[Any, Any]):
    """A stored mapping, with what its object's adapter noted about it."""

    def __init__(self, entries: Mapping[Any, Any], traits: Mapping[str, Any]) -> None:
        super().__init__(entries)
        self.traits = traits


class Pending:
    """A stored everyday value, before the template has had its say. See `Kind`."""

    kind: Kind
    contents: Any
    # For a class of the user's, its name comes first.
    parts: tuple[Any, ...]

    @property
    def class_name(self) -> str:
        return str(self.parts[0]) if self.kind.is_users else self.kind.name

    @property
    def details(self) -> tuple[Any, ...]:
        return self.parts[self.kind.is_users :]


class _PendingDict(Pending, dict[Any, Any]):
    pass


class _PendingList(Pending, list[Any]):
    pass


class _PendingConstant(Pending):
    def __repr__(self) -> str:
        return f"{self.class_name}({self.contents!r})"


_PENDING_CONTAINERS: dict[type, type] = {dict: _PendingDict, list: _PendingList}


def pending(kind: Kind, contents: Any, parts: tuple[Any, ...]) -> Pending:
    """A container is also a dict or a list, and so fits whatever one of those would."""
    cls = _PENDING_CONTAINERS.get(type(contents))
    made: Pending = _PendingConstant() if cls is None else cls(contents)
    made.kind, made.contents, made.parts = kind, contents, parts
    return made


def are_equal(first: Any, second: Any) -> bool:
    """Compare two stored states, whose arrays are `Saved`."""
    if isinstance(first, Saved) and isinstance(second, Saved):
        return str(first) == str(second) and first.has_bits_of(second)
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return are_equal(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(are_equal, first, second))
    # By their text, in which NaN equals NaN.
    return type(first) is type(second) and repr(first) == repr(second)


def type_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtypes.stored_as(dtype) == dtypes.STRING else dtypes.name_of(dtype)
