"""Operators that work on the axes that they name, however many others their input has."""

import math
from collections.abc import Sequence

import numpy as np

from blobnet.ops.common import axis_index, copy_elements
from blobnet.ops.shapes.copying import copy_view
from blobnet.runtime import Error, Launches, Tensor, TensorSpec, operator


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


@operator("SliceAxes")
def slice_axes(
    x: Tensor, *, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int], out: Tensor
) -> Launches:
    """Cut each of the `axes` of `x` from its start up to its end, as Python's slices do."""
    yield copy_view(x[tuple(_cuts(x.ndim, axes, starts, ends))] if axes else x, out)


@slice_axes.infer
def _(
    x: TensorSpec, *, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]
) -> TensorSpec:
    cuts = _cuts(x.ndim, axes, starts, ends)
    sizes = [len(range(size)[cut]) for size, cut in zip(x.shape, cuts, strict=True)]
    values = None if x.values is None else np.reshape(x.values, x.shape)[tuple(cuts)].ravel()
    return TensorSpec(sizes, x.dtype, values)


def _cuts(
    ndim: int, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]
) -> list[slice]:
    if not len(axes) == len(starts) == len(ends):
        raise Error("it needs one start and one end for each of `axes`")
    cuts = [slice(None)] * ndim
    for axis, start, end in zip(axes, starts, ends, strict=True):
        cuts[axis_index(axis, ndim)] = slice(start, end)
    return cuts
