"""Gathers and scatters in which every element, or every slice, has an index of its own.

Each turns its indices into rows of the tensor as a matrix, and then only picks or updates rows.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from blobnet.ops.common import as_matrix, axis_index, check_same_type
from blobnet.runtime import BlobReference, Error, Indices, Net, Shape, Tensor, TensorSpec, operator

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]
_COMBINE: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@operator("GatherElements")
def gather_elements(x: Tensor, ids: Indices, *, axis: int = 0) -> Tensor:
    """Give for each id the element of `x` at the id's own index, but at the id along `axis`.

    `ids` has as many axes as `x`. Negative ids count from the end.
    """
    return x.take(_element_rows(x.shape, ids, axis))


@gather_elements.infer
def _(x: TensorSpec, ids: TensorSpec, *, axis: int) -> TensorSpec:
    _check_elements(x.shape, ids.shape, axis)
    return TensorSpec(ids.shape, x.dtype)


@gather_elements.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference, ids: BlobReference, axis: int) -> Any:
    return net.ScatterElements([net.ZerosLike(x), ids, dy], axis=axis, reduction="add")


@operator("GatherND")
def gather_nd(x: Tensor, ids: Indices, *, batch_dims: int = 0) -> Tensor:
    """Give the slice of `x` at each index, where the last axis of `ids` holds the indices.

    The two share their first `batch_dims` axes, which the indices leave out. Negative ids count
    from the end.
    """
    shape = _slices_shape(x.shape, ids.shape, batch_dims)
    matrix = as_matrix(x, batch_dims + ids.shape[-1])
    return matrix.take(_slice_rows(x.shape, ids, batch_dims), 0).reshape(shape)


@gather_nd.infer
def _(x: TensorSpec, ids: TensorSpec, *, batch_dims: int) -> TensorSpec:
    return TensorSpec(_slices_shape(x.shape, ids.shape, batch_dims), x.dtype)


@gather_nd.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference, ids: BlobReference, batch_dims: int) -> Any:
    return net.ScatterND([net.ZerosLike(x), ids, dy], batch_dims=batch_dims, reduction="add")


@operator("ScatterElements")
def scatter_elements(
    x: Tensor, ids: Indices, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    """Give `x` with `updates` in the places from which GatherElements would take them.

    An update replaces what is there, and of several the last wins; or `reduction` combines them all
    with it. The "mean" of integers is rounded down.
    """
    _check_updates(updates.shape, ids.shape)
    return _scattered(x, x.ndim, _element_rows(x.shape, ids, axis), updates, reduction)


@scatter_elements.infer
def _(x: TensorSpec, ids: TensorSpec, updates: TensorSpec, *, axis: int) -> TensorSpec:
    _check_elements(x.shape, ids.shape, axis)
    _check_updates(updates.shape, ids.shape)
    return x


@operator("ScatterND")
def scatter_nd(
    x: Tensor, ids: Indices, updates: Tensor, *, batch_dims: int = 0, reduction: Reduction = "none"
) -> Tensor:
    """Give `x` with `updates` in the places from which GatherND would take them.

    `reduction` is as in ScatterElements.
    """
    _check_updates(updates.shape, _slices_shape(x.shape, ids.shape, batch_dims))
    rows = _slice_rows(x.shape, ids, batch_dims)
    return _scattered(x, batch_dims + ids.shape[-1], rows, updates, reduction)


@scatter_nd.infer
def _(x: TensorSpec, ids: TensorSpec, updates: TensorSpec, *, batch_dims: int) -> TensorSpec:
    _check_updates(updates.shape, _slices_shape(x.shape, ids.shape, batch_dims))
    return x


@scatter_elements.gradient
@scatter_nd.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **arguments: Any) -> Any:
    x, ids, updates = inputs
    dx, dupdates = net.ScatterGradient([dy, ids, updates, x], 2, **arguments)
    return dx, None, dupdates


@operator("ScatterGradient")
def scatter_gradient(
    dy: Tensor,
    ids: Indices,
    updates: Tensor,
    x: Tensor | None = None,
    *,
    axis: int | None = None,
    batch_dims: int = 0,
    reduction: Reduction = "none",
) -> tuple[Tensor, Tensor]:
    """Give the gradients of `x` and `updates`: for ScatterElements with `axis`, else for ScatterND.

    Equal maxima or minima share theirs evenly. `x` is needed for those, and for products.
    """
    if axis is None:
        indexed, rows = batch_dims + ids.shape[-1], _slice_rows(dy.shape, ids, batch_dims).ravel()
    else:
        indexed, rows = dy.ndim, _element_rows(dy.shape, ids, axis).ravel()
    above = as_matrix(dy, indexed)
    if reduction == "add":
        return dy, above[rows].reshape(updates.shape)
    # The old rows take part as the first updates, so that the result depends on updates alone.
    places = np.concatenate([np.arange(len(above)), rows])
    if reduction == "none":
        turns, last = np.arange(len(places)), np.zeros(len(above), np.int64)
        np.maximum.at(last, places, turns)
        below = np.where((last[places] == turns)[:, np.newaxis], above[places], 0)
    elif reduction == "mean":
        below = (above / np.bincount(places)[:, np.newaxis])[places]
    elif x is None:
        raise Error(f"with reduction {reduction!r}, it needs `x`")
    else:
        terms = np.concatenate([x.ravel(), updates.ravel()]).reshape(len(places), above.shape[1])
        below = above[places] * _slopes(terms, places, len(above), reduction)
    below = below.astype(dy.dtype, copy=False)
    return below[: len(above)].reshape(dy.shape), below[len(above) :].reshape(updates.shape)


@scatter_gradient.infer
def _(dy: TensorSpec, ids: TensorSpec, updates: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    return dy, TensorSpec(updates.shape, dy.dtype)


def _slopes(terms: Tensor, places: Tensor, count: int, reduction: Reduction) -> Tensor:
    """Give the derivative of each term's place by that term. The first `count` are in order."""

    def at_places(values: Tensor, how: Reduction) -> Tensor:
        return _scattered(values[:count], 1, places[count:], values[count:], how)[places]

    slopes: Tensor
    if reduction == "mul":
        is_zero = terms == 0
        factors = np.where(is_zero, 1, terms)
        no_other_zero = at_places(is_zero.astype(np.int64), "add") == is_zero
        slopes = no_other_zero * at_places(factors, "mul") / factors
    else:
        wins = (terms == at_places(terms, reduction)).astype(np.int64)
        slopes = wins / np.maximum(at_places(wins, "add"), 1)
    return np.asarray(slopes)


def _scattered(
    x: Tensor, indexed: int, rows: Tensor, updates: Tensor, reduction: Reduction
) -> Tensor:
    """Update a copy of `x`, whose first `indexed` axes count its rows."""
    check_same_type(x, updates)
    if reduction == "mean":
        return _averaged(x, indexed, rows, updates)
    y: Tensor = x.copy()
    table = as_matrix(y, indexed)
    updates = updates.reshape(rows.size, table.shape[1])
    if table.shape[1] == 1:
        # NumPy's `at` is many times faster on vectors.
        table, updates = table.ravel(), updates.ravel()
    if reduction == "none":
        table[rows.ravel()] = updates
    else:
        _COMBINE[reduction].at(table, rows.ravel(), updates)
    return y


def _averaged(x: Tensor, indexed: int, rows: Tensor, updates: Tensor) -> Tensor:
    # The sums must not overflow, so integers become Python's.
    wide, divide = (object, np.floor_divide) if x.dtype.kind in "iu" else (float, np.divide)
    sums = _scattered(x.astype(wide), indexed, rows, updates.astype(wide), "add")
    sums = as_matrix(sums, indexed)
    counts = np.bincount(rows.ravel(), minlength=len(sums))[:, np.newaxis] + 1
    return np.asarray(divide(sums, counts), x.dtype).reshape(x.shape)


def _check_elements(shape: Shape, ids: Shape, axis: int) -> int:
    axis = axis_index(axis, len(shape))
    if len(ids) != len(shape) or any(ids[n] > shape[n] for n in range(len(ids)) if n != axis):
        raise Error(f"but for axis {axis}, the shape of `ids` must lie within {list(shape)}")
    return axis


def _check_updates(given: Shape, wanted: Shape) -> None:
    if given != wanted:
        raise Error(f"its updates must have shape {list(wanted)}, not {list(given)}")


def _slices_shape(shape: Shape, ids: Shape, batch_dims: int) -> Shape:
    if not 0 <= batch_dims < len(ids) or ids[:batch_dims] != shape[:batch_dims]:
        raise Error(f"`ids` must have the first {batch_dims} axes of `x`, and at least one more")
    if batch_dims + ids[-1] > len(shape):
        raise Error(f"an index of {ids[-1]} ids is too long for shape {list(shape[batch_dims:])}")
    return ids[:-1] + shape[batch_dims + ids[-1] :]


def _element_rows(shape: Shape, ids: Tensor, axis: int) -> Tensor:
    index = list(np.indices(ids.shape, sparse=True))
    index[_check_elements(shape, ids.shape, axis)] = ids
    return _rows(shape, index, ids.shape)


def _slice_rows(shape: Shape, ids: Tensor, batch_dims: int) -> Tensor:
    index = [*np.indices(ids.shape[:-1], sparse=True)[:batch_dims], *np.moveaxis(ids, -1, 0)]
    return _rows(shape[: len(index)], index, ids.shape[:-1])


def _rows(shape: Shape, index: Sequence[Tensor], outer: Shape) -> Tensor:
    """Give the row-major position of each index. Its ids, one tensor an axis, fill `outer`."""
    rows = np.zeros(outer, np.int64)
    for axis, (ids, size) in enumerate(zip(index, shape, strict=True)):
        least, most = (ids.min(), ids.max()) if ids.size else (0, -1)
        if least < -size or most >= size:
            stray = most if most >= size else least
            raise Error(f"id {stray} is out of range for axis {axis}, of size {size}")
        rows += (ids % np.int64(size) if least < 0 else ids) * np.int64(
            math.prod(shape[axis + 1 :])
        )
    return rows
