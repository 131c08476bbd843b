"""Where the largest and the smallest elements are. Of equal ones, the first comes first."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from blobnet.ops.common import as_matrix, axis_index
from blobnet.ops.reductions.axes import Ordered
from blobnet.ops.shapes.sizes import number_from
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Longs,
    Net,
    Reals,
    Sizes,
    Tensor,
    TensorSpec,
    kernel,
    no_gradient,
    operator,
)

# Without their sign, the bits of a float32 are at least this only in a NaN.
_NAN = 0x7F800001


def _declare_search(name: str, adjective: str, search: Callable[..., object]) -> None:
    def find(
        x: Ordered,
        *,
        axis: int = -1,
        keepdims: bool = True,
        select_last_index: bool = False,
        out: Tensor,
    ) -> Launches:
        rows = np.flip(x, axis) if select_last_index else x
        yield functools.partial(search, rows, axis, out, keepdims=keepdims)
        if select_last_index:
            yield functools.partial(np.subtract, x.shape[axis] - 1, out, out)

    find.__doc__ = (
        f"Give the int64 index of the first {adjective} element of `x` along `axis`.\n\n"
        "With `select_last_index`, give that of the last. The axis stays, with size 1, unless\n"
        "`keepdims` is false."
    )
    declared = operator(name)(find)
    declared.gradient(no_gradient)

    @declared.infer
    def _(x: TensorSpec, *, axis: int, keepdims: bool) -> TensorSpec:
        axis = axis_index(axis, x.ndim)
        if x.shape[axis] == 0:
            raise Error(f"axis {axis} is empty, so it has no {adjective} element")
        return TensorSpec((*x.shape[:axis], *[1] * keepdims, *x.shape[axis + 1 :]), np.int64)


_declare_search("ArgMax", "largest", np.ndarray.argmax)
_declare_search("ArgMin", "smallest", np.ndarray.argmin)


@operator("TopK", outputs=(2, 3))
def top_k(
    x: Ordered,
    given_k: Sizes | None = None,
    *,
    k: int | None = None,
    axis: int = -1,
    largest: bool = True,
    pad: bool = True,
    out: Sequence[Tensor],
) -> None:
    """Give the `k` largest elements along `axis`, largest first, and their int64 indices.

    If `largest` is false, give the smallest, smallest first. `k` is an argument or an input. Places
    beyond the axis's size get the value 0 and the index -1; but if `pad` is false, `k` must be from
    0 to that size. An optional third output is a vector of the same elements' indices into the
    flattened `x`.
    """
    rows, values, indices = (np.moveaxis(array, axis, -1) for array in (x, *out[:2]))
    found = _ranked(rows, indices.shape[-1], largest)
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


def _ranked(rows: Tensor, k: int, largest: bool) -> Tensor:
    """Give the indices of each row's first `k` elements by rank, with NaN above all others.

    Partitioning beats sorting but is not stable, so it is given keys that never tie: integers
    whose upper half orders the values, and whose lower half is the index. Only float32 has those.
    """
    if rows.dtype != np.float32:
        if not largest:
            return np.argsort(rows, kind="stable")[..., :k]
        return rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1][..., :k]
    keys, bits = np.empty(rows.shape, np.int64), np.ascontiguousarray(rows).view(np.int32)
    _make_keys(as_matrix(bits, -1), -1 if largest else 1, as_matrix(keys, -1))
    if 0 < k < rows.shape[-1]:
        keys.partition(k - 1)
    return np.sort(keys[..., :k]) & 0xFFFFFFFF


@kernel
def _make_keys(bits: Tensor, direction: int, keys: Tensor) -> None:
    for row in range(len(bits)):
        for i in range(bits.shape[1]):
            magnitude = bits[row, i] & 0x7FFFFFFF
            ascending = -magnitude if bits[row, i] < 0 else magnitude
            keys[row, i] = direction * (_NAN if magnitude >= _NAN else ascending) << 32 | i


@top_k.infer
def _(
    x: TensorSpec, given_k: TensorSpec | None, *, k: int | None, axis: int, pad: bool
) -> list[TensorSpec] | None:
    # Unlike Tile, Caffe2's TopK prefers its argument to its input.
    k = k if k is not None and k > 0 else number_from(given_k, k, "k")
    if k is None:
        return None
    shape, axis = list(x.shape), axis_index(axis, x.ndim)
    if pad and k < 1:
        raise Error(f"k must be at least 1, not {k}")
    if not pad and not 0 <= k <= shape[axis]:
        raise Error(f"k must be from 0 to {shape[axis]}, the size of axis {axis}, not {k}")
    shape[axis] = k
    values = TensorSpec(shape, x.dtype)
    return [values, TensorSpec(shape, np.int64), TensorSpec([values.size], np.int64)]


@top_k.gradient
def _(
    net: Net, dy: BlobReference | None, *, x: BlobReference, out: Sequence[BlobReference], axis: int
) -> BlobReference | None:
    return dy and net.TopKGradient([dy, out[1], x], axis=axis)


@operator("TopKGradient")
def top_k_gradient(
    dy: Reals, indices: Longs, x: Tensor, *, axis: int = -1, k: int = -1, out: Tensor
) -> None:
    """Put `dy` at the `indices` that TopK found in `x`, with zeros elsewhere. `k` is not read."""
    dy, indices, dx = (np.moveaxis(array, axis, -1) for array in (dy, indices, out))
    size = dx.shape[-1]
    out.fill(0)
    np.put_along_axis(dx, indices[..., :size], dy[..., :size], -1)


@top_k_gradient.infer
def _(dy: TensorSpec, indices: TensorSpec, x: TensorSpec) -> TensorSpec:
    if dy.shape != indices.shape:
        raise Error("the gradient must have the shape of the indices")
    return x
