"""A blob: the cell behind a name, which bound nets hold so that they never look a name up."""

import contextlib
import enum
import math
import mmap
import operator
from typing import Any

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import DType, Tensor
from blobnet.db.state.host_arrays import host_array

_CACHE_LINE = 64
_WORTH_PAGES, _HUGE_PAGE, _MOST_SPARE = 1 << 17, 1 << 21, 1 << 24


class Empty(enum.Enum):
    ABSENT = "does not exist"
    UNSET = "has never been set"


class Arena:
    """Memory that blobs take turns in, when no two of them are needed at the same time."""

    def __init__(self) -> None:
        self._memory: Tensor = np.empty(0, np.uint8)

    def take(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size > len(self._memory):
            # Those who took the smaller memory keep it.
            self._memory = _memory_to_grow_in(size)
        return np.ndarray(shape, dtype, self._memory)


def _memory_to_grow_in(size: int) -> Tensor:
    """Pages cost nothing until they are touched, and unlike the heap's are surely given back."""
    if size < _WORTH_PAGES:
        return allocate((size * 5 // 4,), np.uint8)
    try:
        pages = mmap.mmap(-1, size + min(7 * size, _MOST_SPARE + size // 4), mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError(f"Unable to allocate {size:,} bytes") from None
    if size >= _HUGE_PAGE:
        # Only Linux has them, and not every Linux.
        with contextlib.suppress(AttributeError, OSError):
            pages.madvise(mmap.MADV_HUGEPAGE, 0, size - size % _HUGE_PAGE)
    return np.frombuffer(pages, np.uint8)


# The arena of a blob that is its operator's first input in another shape, and needs no memory.
VIEW = Arena()
# That of sizes which nothing reads. They get an empty tensor, and need not be written.
UNREAD = Arena()


class Blob:
    """Holds a tensor, `bytes`, another object such as a reader, or one of `Empty`.

    A tensor is C-contiguous, writable, in native byte order, and shares memory with no other blob,
    unless the blob has been given an `arena`.
    """

    __slots__ = ("arena", "feeds", "is_fetched", "is_viewed", "value")

    def __init__(self) -> None:
        self.value: Any = Empty.ABSENT
        # How often it has been fed or loaded, since the value's identity does not tell.
        self.feeds = 0
        # Whether Python has ever read the value, and whether it may still hold the very array.
        self.is_fetched = self.is_viewed = False
        self.arena: Arena | None = None

    @property
    def exists(self) -> bool:
        return self.value is not Empty.ABSENT

    def holds(self, shape: tuple[int, ...], dtype: DType) -> bool:
        value = self.value
        return type(value) is np.ndarray and value.shape == shape and value.dtype == dtype

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        """Give memory for an operator's output."""
        if self.arena is None or dtype == dtypes.STRING:
            return allocate(shape, dtype)
        return self.arena.take(shape, dtype)

    def feed(self, value: object) -> None:
        """Copy `value` in. The old buffer is kept if it fits, so that nets stay bound to it."""
        self.feeds += 1
        if isinstance(value, str | bytes):
            self.value = dtypes.as_bytes(value)
        elif isinstance(value, int | float | complex | list | tuple) or hasattr(value, "__array__"):
            self._feed_tensor(host_array(value))
        else:
            self.value = value

    def take_over(self, value: object) -> None:
        """Hold `value` itself, unless a view of the old array must be able to follow."""
        self.feeds += 1
        if (
            self.is_viewed
            and isinstance(value, np.ndarray)
            and self.holds(value.shape, value.dtype)
        ):
            self.value[...] = value
        else:
            self.value = value

    def _feed_tensor(self, array: Tensor) -> None:
        dtype = dtypes.stored_as(array.dtype)
        if dtype is None:
            raise TypeError(f"a blob cannot hold elements of type {array.dtype}")
        if dtype == dtypes.STRING:
            array = dtypes.as_strings(array)
        buffer = self.value if self.holds(array.shape, dtype) else allocate(array.shape, dtype)
        buffer[...] = array
        self.value = buffer


value_of = operator.attrgetter("value")


def allocate(shape: tuple[int, ...], dtype: DType | type[np.generic]) -> Tensor:
    """Give an uninitialised tensor that starts on a cache line, as vector loads prefer."""
    dtype = np.dtype(dtype)
    if dtype == dtypes.STRING:
        return np.full(shape, b"", dtype)
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)
