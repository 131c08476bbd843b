"""Operators that count positions, find them, or mark them."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, TypeAlias

import numpy as np

from blobnet.ops.common import axis_index, check_same_type
from blobnet.ops.kernels.copies import copy_view
from blobnet.ops.shapes.sizes import number_from
from blobnet.runtime import (
    BlobReference,
    Elements,
    Error,
    Launches,
    Longs,
    Net,
    Sizes,
    Tensor,
    TensorSpec,
    no_gradient,
    operator,
)

_Bound: TypeAlias = Annotated[
    Tensor, Elements(np.float32, np.float64, np.int32, np.int64, decide_shapes=True)
]


@operator("Range")
def count_range(start: _Bound, limit: _Bound, step: _Bound, *, out: Tensor) -> Launches:
    """Count from `start` towards `limit`, which is left out. Each input holds one number."""
    check_same_type(start, limit, step)
    numbers = np.asarray(start.item() + np.arange(len(out)) * step.item(), start.dtype)
    yield copy_view(numbers, out)


@count_range.infer
def _(start: TensorSpec, limit: TensorSpec, step: TensorSpec) -> TensorSpec | None:
    _check_single(start, limit, step)
    if start.values is None or limit.values is None or step.values is None:
        return None
    return TensorSpec([_count(start.values[0], limit.values[0], step.values[0])], start.dtype)


count_range.gradient(no_gradient)


def _check_single(*inputs: Tensor | TensorSpec) -> None:
    if any(x.size != 1 for x in inputs):
        raise Error("each of its inputs must hold one number")


def _count(start: float, limit: float, step: float) -> int:
    if not step or not math.isfinite((limit - start) / step):
        raise Error(f"it cannot count from {start} to {limit} in steps of {step}")
    if isinstance(step, int):
        return len(range(int(start), int(limit), step))
    return max(math.ceil((limit - start) / step), 0)


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    """Give the int64 indices of the elements that are not zero, with a row for each axis."""
    return np.argwhere(x).T.astype(np.int64, copy=False)


non_zero.gradient(no_gradient)


@operator("OneHot")
def one_hot(ids: Longs, size: Sizes, *, axis: int = -1, strict: bool = True, out: Tensor) -> None:
    """Give `size` float32 zeros for each id, with a one at the id. Both inputs are int64.

    They lie along a new `axis`. Without `strict`, a negative id counts from the end, and one that
    is out of range gets only zeros.
    """
    if size.dtype != np.int64:
        raise Error("its size must be int64, as its ids are")
    count = size.item()
    valid = (ids >= (0 if strict else -count)) & (ids < count)
    if strict and not valid.all():
        raise Error(f"id {ids[~valid][0]} is out of range for size {count}")
    out.fill(0)
    np.moveaxis(out, axis, -1)[valid, ids[valid]] = 1


@one_hot.infer
def _(ids: TensorSpec, size: TensorSpec, *, axis: int) -> TensorSpec | None:
    axis = axis_index(axis, ids.ndim + 1)
    if (count := number_from(size, None, "size")) is None:
        return None
    if count < 0:
        raise Error(f"its size cannot be {count}")
    return TensorSpec((*ids.shape[:axis], count, *ids.shape[axis:]))


one_hot.gradient(no_gradient)


@operator("Trilu")
def trilu(x: Tensor, diagonal: Sizes | None = None, *, upper: bool = True, out: Tensor) -> Launches:
    """Keep the upper or the lower triangle of each matrix in the last two axes, and zero the rest.

    The triangle includes the `diagonal`, which is 0 for the main one and positive above that.
    """
    rows, columns = np.ogrid[: x.shape[-2], : x.shape[-1]]
    edge = 0 if diagonal is None else diagonal.item()
    kept = columns - rows >= edge if upper else columns - rows <= edge
    yield functools.partial(out.fill, 0)
    yield functools.partial(np.copyto, out, x, where=kept)


@trilu.infer
def _(x: TensorSpec, diagonal: TensorSpec | None) -> TensorSpec:
    if x.ndim < 2:
        raise Error("its input needs two axes or more")
    number_from(diagonal, 0, "diagonal")
    return x


@trilu.gradient
def _(
    net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], upper: bool
) -> BlobReference:
    return net.Trilu([dy, *inputs[1:]], upper=upper)
