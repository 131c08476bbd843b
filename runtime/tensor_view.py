"""A blob's tensor with the methods that Caffe2 gives to scripts and to Python operators."""

from collections.abc import Iterable

import numpy as np

from blobnet.db import dtypes
from blobnet.db.dtypes import Tensor
from blobnet.db.errors import Error
from blobnet.runtime.blob import Blob, Empty


class TensorView:
    def __init__(self, blob: Blob) -> None:
        self._blob = blob

    @property
    def data(self) -> Tensor:
        """The elements, as a writable view."""
        value = self._blob.value
        if not isinstance(value, np.ndarray):
            reason = value.value if isinstance(value, Empty) else f"holds {type(value).__name__}"
            raise Error(f"The tensor {reason}. Call its `feed`, `init` or `reshape` first.")
        return value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def fetch(self) -> Tensor:
        return self.data.copy()

    def feed(self, array: Tensor) -> None:
        self._blob.feed(np.asarray(array))

    def reshape(self, dims: Iterable[int]) -> None:
        """Set the shape. The elements stay if their number does; a new tensor is float32."""
        shape, value = tuple(dims), self._blob.value
        if not isinstance(value, np.ndarray):
            self._blob.feed(np.zeros(shape, np.float32))
        elif value.shape != shape:
            self._blob.feed(np.resize(value, shape))

    def init(self, dims: Iterable[int], caffe_type: int) -> None:
        dtype = dtypes.BY_CAFFE2_CODE.get(caffe_type)
        if dtype is None or dtype == dtypes.STRING:
            raise Error(f"A tensor cannot be initialised to type {caffe_type}. Use `feed`.")
        self._blob.feed(np.zeros(tuple(dims), dtype))
