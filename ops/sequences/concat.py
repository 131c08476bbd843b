"""Cutting a tensor into a sequence, and joining a sequence into a tensor."""

from collections.abc import Sequence

import numpy as np

from blobnet.ops.common import axis_index
from blobnet.ops.sequences.values import TensorList, joined
from blobnet.runtime import BlobReference, Error, Indices, Net, Tensor, operator


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, sizes: Indices | None = None, *, axis: int = 0, keepdims: bool = True
) -> TensorList:
    """Cut `x` along `axis` into parts of these `sizes`, or of one size but for a smaller last.

    Without `sizes`, or with the number 1, each part takes one index of the axis, which it lacks
    unless `keepdims`.
    """
    axis = axis_index(axis, x.ndim)
    parts = _parts(x, _lengths(sizes, x.shape[axis]), axis)
    # ONNX's text ignores `keepdims` beside any `sizes`, but PyTorch writes `unbind` this way.
    if not keepdims and (sizes is None or (not sizes.ndim and sizes == 1)):
        parts = [part.squeeze(axis) for part in parts]
    return TensorList((part.copy() for part in parts), x.dtype)


@split_to_sequence.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], axis: int) -> BlobReference:
    return net.SplitToSequenceGradient([dy, *inputs], axis=axis)


@operator("SplitToSequenceGradient")
def split_to_sequence_gradient(
    dy: Tensor, x: Tensor, sizes: Indices | None = None, *, axis: int = 0
) -> Tensor:
    """Put the gradient of SplitToSequence's result, one vector, into the places of `x`."""
    dx = np.empty_like(x)
    places = _parts(dx, _lengths(sizes, x.shape[axis]), axis)
    gradients = TensorList((place.view() for place in places), x.dtype).cut(dy)
    for place, gradient in zip(places, gradients, strict=True):
        place[...] = gradient
    return dx


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: TensorList, *, axis: int, new_axis: bool = False) -> Tensor:
    """Join a sequence's tensors along `axis`. With `new_axis`, stack them along a new one."""
    if not sequence:
        raise Error("its sequence is empty")
    axis = axis_index(axis, sequence[0].ndim + new_axis)
    try:
        return (
            np.stack(sequence.tensors, axis) if new_axis else np.concatenate(sequence.tensors, axis)
        )
    except ValueError:
        raise Error(f"the shapes of {sequence!r:.200} do not fit together") from None


@concat_from_sequence.gradient
def _(
    net: Net, dy: BlobReference, *, sequence: BlobReference, axis: int, new_axis: bool
) -> BlobReference:
    return net.ConcatFromSequenceGradient([dy, sequence], axis=axis, new_axis=new_axis)


@operator("ConcatFromSequenceGradient")
def concat_from_sequence_gradient(
    dy: Tensor, sequence: TensorList, *, axis: int, new_axis: bool = False
) -> Tensor:
    """Give the gradient of a sequence, as one vector, from that of ConcatFromSequence's result."""
    lengths = [1 if new_axis else tensor.shape[axis] for tensor in sequence]
    return joined(_parts(dy, lengths, axis), dy.dtype)


def _lengths(sizes: Tensor | None, total: int) -> list[int]:
    if sizes is None or sizes.ndim == 0:
        if (each := 1 if sizes is None else int(sizes)) < 1:
            raise Error(f"its parts cannot have the size {each}")
        return [min(each, total - start) for start in range(0, total, each)]
    lengths: list[int] = sizes.ravel().tolist()
    if min(lengths, default=0) < 0 or sum(lengths) != total:
        raise Error(f"it needs sizes that add up to {total}, not {lengths!r:.80}")
    return lengths


def _parts(x: Tensor, lengths: Sequence[int], axis: int) -> list[Tensor]:
    return list(np.split(x, np.cumsum(lengths, dtype=int), axis)[:-1])
