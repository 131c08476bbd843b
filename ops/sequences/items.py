"""Making sequences, and reading them, one tensor at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.ops.elementwise.casts import element_type
from blobnet.ops.sequences.values import TensorList, joined
from blobnet.runtime import BlobReference, Error, Indices, Net, Tensor, no_gradient, operator


@operator("SequenceEmpty")
def sequence_empty(*, dtype: str = "float32") -> TensorList:
    """Give a sequence that has no tensors yet. `dtype` is NumPy's name for their type."""
    return TensorList((), element_type(dtype))


@operator("SequenceLength")
def sequence_length(sequence: TensorList) -> Tensor:
    """Count the tensors of a sequence, as an int64."""
    return np.array(len(sequence), np.int64)


sequence_empty.gradient(no_gradient)
sequence_length.gradient(no_gradient)


@operator("SequenceAt")
def sequence_at(sequence: TensorList, position: Indices) -> Tensor:
    """Give one tensor of a sequence. A negative `position` counts from the end."""
    return sequence[_index(position, len(sequence))]


@sequence_at.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference]) -> BlobReference:
    return net.SequenceAtGradient([dy, *inputs])


@operator("SequenceAtGradient")
def sequence_at_gradient(dy: Tensor, sequence: TensorList, position: Indices) -> Tensor:
    """Give the gradient of a sequence, as one vector, from that of one of its tensors."""
    start = sequence.offset(_index(position, len(sequence)))
    return np.pad(dy.ravel(), (start, sequence.offset() - start - dy.size))


@operator("SequenceInsert")
def sequence_insert(sequence: TensorList, x: Tensor, position: Indices | None = None) -> TensorList:
    """Give the sequence with `x` put before the tensor at `position`, or else at its end."""
    index, tensors = _index(position, len(sequence), past_end=True), sequence.tensors
    return TensorList((*tensors[:index], x.copy(), *tensors[index:]), sequence.dtype)


@sequence_insert.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference]) -> Any:
    return net.SequenceInsertGradient([dy, *inputs], 2)


@operator("SequenceInsertGradient")
def sequence_insert_gradient(
    dy: Tensor, sequence: TensorList, x: Tensor, position: Indices | None = None
) -> tuple[Tensor, Tensor]:
    """Part the gradient of SequenceInsert's result into those of the sequence and of `x`."""
    start = sequence.offset(_index(position, len(sequence), past_end=True))
    before, own, after = np.split(dy, [start, start + x.size])
    return joined((before, after), dy.dtype), own.reshape(x.shape)


@operator("SequenceErase")
def sequence_erase(sequence: TensorList, position: Indices | None = None) -> TensorList:
    """Give the sequence without the tensor at `position`, or else without its last."""
    index, tensors = _index(position, len(sequence)), sequence.tensors
    return TensorList((*tensors[:index], *tensors[index + 1 :]), sequence.dtype)


@sequence_erase.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference]) -> BlobReference:
    return net.SequenceEraseGradient([dy, *inputs])


@operator("SequenceEraseGradient")
def sequence_erase_gradient(
    dy: Tensor, sequence: TensorList, position: Indices | None = None
) -> Tensor:
    """Put zeros for the erased tensor into the gradient of SequenceErase's result."""
    index = _index(position, len(sequence))
    before, after = np.split(dy, [sequence.offset(index)])
    return joined((before, np.zeros_like(sequence[index]), after), dy.dtype)


def _index(position: Tensor | None, length: int, *, past_end: bool = False) -> int:
    """Give `position` counted from the front; without one, the last that is allowed."""
    if position is not None and position.size != 1:
        raise Error("its position must be one number")
    index: int = length + past_end - 1 if position is None else position.item()
    if not -length <= index < length + past_end:
        raise Error(f"position {index} is out of range for a sequence of {length} tensors")
    return index + length if index < 0 else index
