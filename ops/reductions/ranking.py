"""Where the largest and the smallest elements are. Of equal ones, the first comes first."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from blobnet.ops.common import as_matrix, axis_index
from blobnet.ops.shapes.sizes import number_from
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Launches,
    Longs,
    Net,
    Numbers,
    Sizes,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)

# Without their sign, the bits of a float32 are at least this only in a NaN.
_NAN = 0x7F800001


def _declare_search(name: str, adjective: str, search: Callable[..., object]) -> None:
    def find(x: Numbers, *, axis: int = -1, keepdims: bool = True, out: Tensor) -> Launches:
        yield functools.partial(search, x, axis, out, keepdims=keepdims)

    find.__doc__ = (
        f"Give the int64 index of the first {adjective} element of `x` along `axis`.\n\n"
        "The axis stays, with size 1, unless `keepdims` is false."
    )

    @operator(name)(find).infer
    def _(x: TensorSpec, *, axis: int, keepdims: bool) -> TensorSpec:
        axis = axis_index(axis, x.ndim)
        if x.shape[axis] == 0:
            raise Error(f"axis {axis} is empty, so it has no {adjective} element")
        return TensorSpec((*x.shape[:axis], *[1] * keepdims, *x.shape[axis + 1 :]), np.int64)


_declare_search("ArgMax", "largest", np.ndarray.argmax)
_declare_search("ArgMin", "smallest", np.ndarray.argmin)


@operator("TopK", outputs=(2, 3))
def top_k(
    x: Floats,
    given_k: Sizes | None = None,
    *,
    k: int | None = None,
    axis: int = -1,
    out: Sequence[Tensor],
) -> None:
    """Give the `k` largest elements along `axis`, largest first, and their int64 indices.

    `k` is an argument or an input. Places beyond the axis's size get the value 0 and the index -1.
    An optional third output is a vector of the same elements' indices into the flattened `x`.
    """
    rows, values, indices = (np.moveaxis(array, axis, -1) for array in (x, *out[:2]))
    found = _largest(rows, indices.shape[-1])
    count = found.shape[-1]
    values[..., :count], values[..., count:] = np.take_along_axis(rows, found, -1), 0
    indices[..., :count], indices[..., count:] = found, -1
    if len(out) == 3:
        place = list(np.indices(out[1].shape, sparse=True))
        place[axis] = out[1]
        flat = sum(
            index * (stride // x.itemsize) for index, stride in zip(place, x.strides, strict=True)
        )
        out[2][:] = np.where(out[1] < 0, -1, flat).ravel()


def _largest(rows: Tensor, k: int) -> Tensor:
    """Give the indices of each row's largest elements, with NaN above all others.

    Partitioning beats sorting but is not stable, so it is given keys that never tie: integers
    whose upper half orders the values, and whose lower half is the index.
    """
    keys = np.empty(rows.shape, np.int64)
    _make_keys(as_matrix(np.ascontiguousarray(rows).view(np.int32), -1), as_matrix(keys, -1))
    if k < rows.shape[-1]:
        keys.partition(k - 1)
    return np.sort(keys[..., :k]) & 0xFFFFFFFF


@kernel
def _make_keys(bits: Tensor, keys: Tensor) -> None:
    for row in range(len(bits)):
        for i in range(bits.shape[1]):
            magnitude = bits[row, i] & 0x7FFFFFFF
            descending = magnitude if bits[row, i] < 0 else -magnitude
            keys[row, i] = (-_NAN if magnitude >= _NAN else descending) << 32 | i


@top_k.infer
def _(
    x: TensorSpec, given_k: TensorSpec | None, *, k: int | None, axis: int
) -> list[TensorSpec] | None:
    # Unlike Tile, Caffe2's TopK prefers its argument to its input.
    k = k if k is not None and k > 0 else number_from(given_k, k, "k")
    if k is None:
        return None
    if k < 1:
        raise Error(f"k must be at least 1, not {k}")
    shape = list(x.shape)
    shape[axis_index(axis, x.ndim)] = k
    values = TensorSpec(shape, x.dtype)
    return [values, TensorSpec(shape, np.int64), TensorSpec([values.size], np.int64)]


@top_k.gradient
def _(
    net: Net, dy: BlobReference | None, *, x: BlobReference, out: Sequence[BlobReference], axis: int
) -> BlobReference | None:
    return dy and net.TopKGradient([dy, out[1], x], axis=axis)


@operator("TopKGradient")
def top_k_gradient(dy: Floats, indices: Longs, x: Tensor, *, axis: int = -1, out: Tensor) -> None:
    """Put `dy` at the `indices` that TopK found in `x`, with zeros elsewhere."""
    dy, indices, dx = (np.moveaxis(array, axis, -1) for array in (dy, indices, out))
    size = dx.shape[-1]
    out.fill(0)
    np.put_along_axis(dx, indices[..., :size], dy[..., :size], -1)


@top_k_gradient.infer
def _(dy: TensorSpec, indices: TensorSpec, x: TensorSpec) -> TensorSpec:
    if dy.shape != indices.shape:
        raise Error("the gradient must have the shape of the indices")
    return x
