"""Tensors that a save plans by their shape, and reads only when it comes to write them."""

import math
import threading
from collections.abc import Callable

from blobnet.base.dtypes import DType, Tensor


class Deferred:
    """Stands for an array of numbers among the blobs of a save, which holds it only briefly."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], read: Callable[[], Tensor]) -> None:
        self.dtype, self.shape, self._read = dtype, shape, read
        self._left = math.prod(shape)
        self.nbytes = self._left * dtype.itemsize
        self._array: Tensor | None = None
        self._lock = threading.Lock()

    def take(self, count: int) -> Tensor:
        """Give the array, for the sake of `count` of its elements. The last of them lets it go."""
        with self._lock:
            array = self._read() if self._array is None else self._array
            self._left -= count
            self._array = array if self._left else None
            return array
