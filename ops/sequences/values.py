"""What a blob holds for a sequence, and for an optional value that is absent.

Neither ever changes, so any number of blobs may hold the same one. An optional value that is
present is just that value.
"""

import json
import math
from collections.abc import Iterable, Iterator

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import DType
from blobnet.db.records import codecs
from blobnet.runtime import Error, Tensor


class TensorList:
    """Tensors of one type, and of any shapes. It takes over the arrays that it is given.

    Its gradient is one vector, with the elements of all its tensors in turn. So the backward pass
    adds and copies such gradients as it does any other.
    """

    def __init__(self, tensors: Iterable[Tensor], dtype: DType) -> None:
        self.tensors, self.dtype = tuple(tensors), dtype
        for tensor in self.tensors:
            if tensor.dtype != dtype:
                raise Error(f"a sequence of {dtype} cannot hold {dtypes.describe(tensor)}")
            tensor.flags.writeable = False

    def __len__(self) -> int:
        return len(self.tensors)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.tensors)

    def __getitem__(self, position: int) -> Tensor:
        return self.tensors[position]

    def __repr__(self) -> str:
        return f"TensorList([{', '.join(map(dtypes.describe, self))}])"

    def offset(self, position: int | None = None) -> int:
        """Count the elements of the tensors before `position`, or of all."""
        return sum(tensor.size for tensor in self.tensors[:position])

    def cut(self, vector: Tensor) -> list[Tensor]:
        """View a vector as tensors of these shapes."""
        return _cut(vector, [tensor.shape for tensor in self])


class Absent:
    """An optional value that is not there."""

    def __repr__(self) -> str:
        return "Absent()"


def joined(tensors: Iterable[Tensor], dtype: DType) -> Tensor:
    return np.concatenate([np.empty(0, dtype), *(tensor.ravel() for tensor in tensors)])


def _cut(vector: Tensor, shapes: list[tuple[int, ...]]) -> list[Tensor]:
    parts = np.split(vector, np.cumsum([math.prod(shape) for shape in shapes], dtype=int))
    if parts.pop().size:
        raise ValueError("it has more elements than the sequence")
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _encode(sequence: TensorList) -> bytes:
    if sequence.dtype == dtypes.STRING:
        raise Error("a sequence of strings cannot be stored")
    header = json.dumps([sequence.dtype.name, [tensor.shape for tensor in sequence]])
    return f"{header}\n".encode() + joined(sequence, sequence.dtype).tobytes()


def _decode(data: bytes) -> TensorList:
    header, _, elements = data.partition(b"\n")
    match json.loads(header):
        case [str(name), list(shapes)] if (dtype := dtypes.named(name)) is not None:
            try:
                return TensorList(_cut(np.frombuffer(elements, dtype), shapes), dtype)
            except (TypeError, OverflowError) as error:
                raise ValueError(error) from None
    raise ValueError("its header does not give a type and shapes")


codecs.register("blobnet.TensorList", TensorList, _encode, _decode)
codecs.register("blobnet.Absent", Absent, lambda _: b"", lambda _: Absent())
