"""A blob: the cell behind a name, which bound nets hold so that they never look a name up."""

import enum
import math
from typing import Any

import numpy as np

from blobnet.db import dtypes
from blobnet.db.dtypes import DType, Tensor

_CACHE_LINE = 64


class Empty(enum.Enum):
    ABSENT = "does not exist"
    UNSET = "has never been set"


class Blob:
    """Holds a tensor, `bytes`, another object such as a reader, or one of `Empty`.

    A tensor is C-contiguous, writable, in native byte order, and shares memory with no other blob.
    """

    __slots__ = ("feeds", "value")

    def __init__(self) -> None:
        self.value: Any = Empty.ABSENT
        # How often `feed` has been called, since the value's identity does not tell.
        self.feeds = 0

    @property
    def exists(self) -> bool:
        return self.value is not Empty.ABSENT

    def holds(self, shape: tuple[int, ...], dtype: DType) -> bool:
        value = self.value
        return type(value) is np.ndarray and value.shape == shape and value.dtype == dtype

    def feed(self, value: object) -> None:
        """Copy `value` in. The old buffer is kept if it fits, so that nets stay bound to it."""
        self.feeds += 1
        if isinstance(value, str | bytes):
            self.value = dtypes.as_bytes(value)
        elif isinstance(value, int | float | complex | list | tuple) or hasattr(value, "__array__"):
            self._feed_tensor(np.asarray(value))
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


def allocate(shape: tuple[int, ...], dtype: DType | type[np.generic]) -> Tensor:
    """Give an uninitialised tensor that starts on a cache line, as vector loads prefer."""
    dtype = np.dtype(dtype)
    if dtype == dtypes.STRING:
        return np.full(shape, b"", dtype)
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)
