"""Operators that keep the elements in order and change the shape, and those that tell shapes."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from blobnet.ops.common import axis_index, copy_elements, matrix_shape
from blobnet.ops.kernels.copies import tells_sizes, write_sizes
from blobnet.ops.shapes.sizes import sizes_from
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Net,
    Shape,
    Sizes,
    Tensor,
    TensorSpec,
    no_gradient,
    operator,
)


@operator("Reshape", outputs=2, in_place=True, reshapes=True)
def reshape(
    x: Tensor,
    new_shape: Sizes | None = None,
    *,
    shape: Sequence[int] | None = None,
    allowzero: bool | None = None,
    out: Sequence[Tensor],
) -> Launches:
    """Give `x` the shape in `shape` or in `new_shape`. The second output is its old shape.

    One size may be -1, and is worked out. A 0 keeps the size of that axis, unless `allowzero` is
    set, as by default it is for an empty `x`.
    """
    y, old_shape = out
    yield from copy_elements(x, y)
    yield from write_sizes(x.shape, old_shape)


@reshape.infer
def _(
    x: TensorSpec,
    new_shape: TensorSpec | None,
    *,
    shape: Sequence[int] | None,
    allowzero: bool | None,
) -> tuple[TensorSpec | None, TensorSpec]:
    wanted = sizes_from(new_shape, shape, "shape")
    old_shape = TensorSpec([x.ndim], np.int64 if new_shape is None else new_shape.dtype, x.shape)
    return None if wanted is None else _reshaped(x, _resolved(wanted, x, allowzero)), old_shape


def _resolved(wanted: Sequence[int], x: TensorSpec, allowzero: bool | None) -> Shape:
    if wanted.count(-1) > 1 or any(size < -1 for size in wanted):
        raise Error(f"shape {list(wanted)} may hold one -1, and no other negative size")
    keeps = x.size > 0 if allowzero is None else not allowzero
    kept = {axis: x.shape[axis] for axis, size in enumerate(wanted[: x.ndim]) if keeps and not size}
    # The kept axes cancel out, so that -1 has its meaning in an empty batch too.
    rest = math.prod(size for axis, size in enumerate(x.shape) if axis not in kept)
    known = math.prod(size for axis, size in enumerate(wanted) if axis not in kept and size != -1)
    sizes = (rest // max(known, 1) if size == -1 else size for size in wanted)
    shape = tuple(kept.get(axis, size) for axis, size in enumerate(sizes))
    if math.prod(shape) != x.size:
        raise Error(f"{x.size} elements do not fit shape {list(wanted)}")
    return shape


def _reshaped(x: TensorSpec, shape: Iterable[int]) -> TensorSpec:
    return TensorSpec(shape, x.dtype, x.values)


@reshape.gradient
def _(net: Net, dy: BlobReference | None, *, out: Sequence[BlobReference]) -> BlobReference | None:
    return dy and net.Reshape([dy, out[1]], 2)[0]


@operator("ResizeLike", in_place=True, reshapes=True)
def resize_like(x: Tensor, like: Tensor, *, out: Tensor) -> Launches:
    """Give `x` the shape of `like`, which has as many elements."""
    yield from copy_elements(x, out)


@resize_like.infer
def _(x: TensorSpec, like: TensorSpec) -> TensorSpec:
    if x.size != like.size:
        raise Error(f"{x.size} elements do not fit shape {list(like.shape)}")
    return TensorSpec(like.shape, x.dtype)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1, out: Tensor) -> Launches:
    """Make `x` a matrix, whose rows are the axes before `axis` and whose columns are the rest."""
    yield from copy_elements(x, out)


@flatten.infer
def _(x: TensorSpec, *, axis: int) -> TensorSpec:
    return TensorSpec(matrix_shape(x.shape, axis), x.dtype)


@operator("FlattenToVec")
def flatten_to_vec(x: Tensor, *, out: Tensor) -> Launches:
    """Make `x` a vector."""
    yield from copy_elements(x, out)


@flatten_to_vec.infer
def _(x: TensorSpec) -> TensorSpec:
    return _reshaped(x, [x.size])


@operator("MergeAxes", in_place=True, reshapes=True)
def merge_axes(x: Tensor, *, first: int = 0, last: int = -1, out: Tensor) -> Launches:
    """Make one axis of those from `first` to `last`, both included. A scalar becomes a vector."""
    yield from copy_elements(x, out)


@merge_axes.infer
def _(x: TensorSpec, *, first: int, last: int) -> TensorSpec:
    shape = x.shape or (1,)
    start, stop = axis_index(first, len(shape)), axis_index(last, len(shape)) + 1
    if start >= stop:
        raise Error(f"axis {first} comes after axis {last}")
    return TensorSpec((*shape[:start], math.prod(shape[start:stop]), *shape[stop:]), x.dtype)


@merge_axes.gradient
@resize_like.gradient
@flatten.gradient
@flatten_to_vec.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.ResizeLike([dy, x])


@operator("Squeeze", in_place=True, reshapes=True)
def squeeze(
    x: Tensor, given_dims: Sizes | None = None, *, dims: Sequence[int] | None = None, out: Tensor
) -> Launches:
    """Remove axes of size 1 from `x`: those in `dims`, an argument or an input, or else all."""
    yield from copy_elements(x, out)


@squeeze.infer
def _(
    x: TensorSpec, given_dims: TensorSpec | None, *, dims: Sequence[int] | None
) -> TensorSpec | None:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    if (dims := sizes_from(given_dims, dims, "dims", default=ones)) is None:
        return None
    removed = {axis_index(axis, x.ndim) for axis in dims}
    for axis in removed:
        if x.shape[axis] != 1:
            raise Error(f"axis {axis} has size {x.shape[axis]}, and only size 1 can be removed")
    return _reshaped(x, (size for axis, size in enumerate(x.shape) if axis not in removed))


@squeeze.gradient
def _(
    net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], dims: Sequence[int] | None
) -> BlobReference:
    if dims is None and len(inputs) == 1:
        return net.ResizeLike([dy, inputs[0]])
    return net.ExpandDims([dy, *inputs[1:]], dims=dims)


@operator("ExpandDims", in_place=True, reshapes=True)
def expand_dims(
    x: Tensor, given_dims: Sizes | None = None, *, dims: Sequence[int] | None = None, out: Tensor
) -> Launches:
    """Add axes of size 1 to `x`. `dims`, an argument or an input, are their new places."""
    yield from copy_elements(x, out)


@expand_dims.infer
def _(
    x: TensorSpec, given_dims: TensorSpec | None, *, dims: Sequence[int] | None
) -> TensorSpec | None:
    if (dims := sizes_from(given_dims, dims, "dims")) is None:
        return None
    ndim = x.ndim + len(set(dims))
    added = {axis_index(axis, ndim) for axis in dims}
    if len(added) != len(set(dims)):
        raise Error(f"dims {list(dims)} name one axis from both ends")
    sizes = iter(x.shape)
    return _reshaped(x, (1 if axis in added else next(sizes) for axis in range(ndim)))


@expand_dims.gradient
def _(
    net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], dims: Sequence[int] | None
) -> BlobReference:
    return net.Squeeze([dy, *inputs[1:]], dims=dims)


@operator("Shape")
def shape_of(x: Tensor, *, axes: Sequence[int] = (), out: Tensor) -> Launches:
    """Give the sizes of `x` as int64: those of `axes`, or by default all."""
    yield from write_sizes(_sizes_of(x.shape, axes), out)


@shape_of.infer
def _(x: TensorSpec, *, axes: Sequence[int]) -> TensorSpec:
    sizes = _sizes_of(x.shape, axes)
    return TensorSpec([len(sizes)], np.int64, sizes)


def _sizes_of(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(shape[axis_index(axis, len(shape))] for axis in axes) or shape


@operator("Size")
def size_of(x: Tensor, *, out: Tensor) -> Launches:
    """Give the number of elements in `x`, as an int64 scalar."""
    yield from write_sizes([x.size], out)


@size_of.infer
def _(x: TensorSpec) -> TensorSpec:
    return TensorSpec((), np.int64, [x.size])


shape_of.gradient(no_gradient)
size_of.gradient(no_gradient)
tells_sizes(shape_of, 0)
tells_sizes(size_of, 0)
tells_sizes(reshape, 1)
