"""Operators that keep the elements in order and change the shape, and those that tell shapes."""

import math
from collections.abc import Sequence

import numpy as np

from blobnet.ops.common import axis_index, copy_elements, matrix_shape
from blobnet.ops.shapes.copying import write_sizes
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
    operator,
)


@operator("Reshape", outputs=2, in_place=True, reshapes=True)
def reshape(
    x: Tensor,
    new_shape: Sizes | None = None,
    *,
    shape: Sequence[int] | None = None,
    out: Sequence[Tensor],
) -> Launches:
    """Give `x` the shape in `shape` or in `new_shape`. The second output is its old shape.

    One size may be -1, and is worked out. A 0 keeps the size of that axis, unless `x` is empty.
    """
    y, old_shape = out
    yield from copy_elements(x, y)
    yield write_sizes(x.shape, old_shape)


@reshape.infer
def _(
    x: TensorSpec, new_shape: TensorSpec | None, *, shape: Sequence[int] | None
) -> tuple[TensorSpec | None, TensorSpec]:
    wanted = sizes_from(new_shape, shape, "shape")
    old_shape = TensorSpec([x.ndim], np.int64 if new_shape is None else new_shape.dtype, x.shape)
    return None if wanted is None else TensorSpec(_resolved(wanted, x), x.dtype), old_shape


def _resolved(wanted: Sequence[int], x: TensorSpec) -> Shape:
    if wanted.count(-1) > 1 or any(size < -1 for size in wanted):
        raise Error(f"shape {list(wanted)} may hold one -1, and no other negative size")
    kept = dict(enumerate(x.shape)) if x.size else {}
    sizes = [size or kept.get(axis, 0) for axis, size in enumerate(wanted)]
    known = math.prod(size for size in sizes if size != -1)
    shape = tuple(x.size // max(known, 1) if size == -1 else size for size in sizes)
    if math.prod(shape) != x.size:
        raise Error(f"{x.size} elements do not fit shape {list(wanted)}")
    return shape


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
    return TensorSpec([x.size], x.dtype)


@resize_like.gradient
@flatten.gradient
@flatten_to_vec.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.ResizeLike([dy, x])


@operator("Squeeze", in_place=True, reshapes=True)
def squeeze(x: Tensor, *, dims: Sequence[int], out: Tensor) -> Launches:
    """Remove the axes `dims`, each of size 1, from `x`."""
    yield from copy_elements(x, out)


@squeeze.infer
def _(x: TensorSpec, *, dims: Sequence[int]) -> TensorSpec:
    removed = {axis_index(axis, x.ndim) for axis in dims}
    for axis in removed:
        if x.shape[axis] != 1:
            raise Error(f"axis {axis} has size {x.shape[axis]}, and only size 1 can be removed")
    return TensorSpec((size for axis, size in enumerate(x.shape) if axis not in removed), x.dtype)


@squeeze.gradient
def _(net: Net, dy: BlobReference, *, dims: Sequence[int]) -> BlobReference:
    return net.ExpandDims(dy, dims=dims)


@operator("ExpandDims", in_place=True, reshapes=True)
def expand_dims(x: Tensor, *, dims: Sequence[int], out: Tensor) -> Launches:
    """Add axes of size 1 to `x`. `dims` are their places in the output."""
    yield from copy_elements(x, out)


@expand_dims.infer
def _(x: TensorSpec, *, dims: Sequence[int]) -> TensorSpec:
    ndim = x.ndim + len(set(dims))
    added = {axis_index(axis, ndim) for axis in dims}
    if len(added) != len(set(dims)):
        raise Error(f"dims {list(dims)} name one axis from both ends")
    sizes = iter(x.shape)
    return TensorSpec((1 if axis in added else next(sizes) for axis in range(ndim)), x.dtype)


@expand_dims.gradient
def _(net: Net, dy: BlobReference, *, dims: Sequence[int]) -> BlobReference:
    return net.Squeeze(dy, dims=dims)


@operator("Shape")
def shape_of(x: Tensor, *, axes: Sequence[int] = (), out: Tensor) -> Launches:
    """Give the sizes of `x` as int64: those of `axes`, or by default all."""
    yield write_sizes(_sizes_of(x.shape, axes), out)


@shape_of.infer
def _(x: TensorSpec, *, axes: Sequence[int]) -> TensorSpec:
    sizes = _sizes_of(x.shape, axes)
    return TensorSpec([len(sizes)], np.int64, sizes)


def _sizes_of(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(shape[axis_index(axis, len(shape))] for axis in axes) or shape
