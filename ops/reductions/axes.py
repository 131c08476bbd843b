"""Sums, means and extremes over any axes, or over all elements."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import axis_index
from blobnet.ops.shapes.copying import copy_view
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Net,
    Numbers,
    Reals,
    Shape,
    Tensor,
    TensorSpec,
    allocate,
    kernel,
    operator,
)

_AXES = "of `x` over `axes`, by default all. They stay, with size 1, unless `keepdims` is false."


def _reduced_axes(axes: Sequence[int], ndim: int) -> tuple[int, ...]:
    return tuple({axis_index(axis, ndim) for axis in axes} or range(ndim))


def _kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    reduced = _reduced_axes(axes, len(shape))
    return tuple(1 if axis in reduced else size for axis, size in enumerate(shape))


def _infer_reduction(x: TensorSpec, *, axes: Sequence[int], keepdims: bool) -> TensorSpec:
    if keepdims:
        return TensorSpec(_kept_shape(x.shape, axes), x.dtype)
    reduced = _reduced_axes(axes, x.ndim)
    return TensorSpec((size for axis, size in enumerate(x.shape) if axis not in reduced), x.dtype)


def _infer_gradient(dy: TensorSpec, x: TensorSpec, *, axes: Sequence[int]) -> TensorSpec:
    y = TensorSpec(_kept_shape(x.shape, axes))
    if dy.size != y.size:
        raise Error(f"the gradient must have {y.size} elements, as the reduction has")
    return TensorSpec(x.shape, dy.dtype)


def _reduce(ufunc: np.ufunc, x: Tensor, axes: Sequence[int], out: Tensor) -> Launches:
    kept = out.reshape(_kept_shape(x.shape, axes))
    reduced = _reduced_axes(axes, x.ndim)
    yield functools.partial(ufunc.reduce, x, reduced, x.dtype, kept, keepdims=True)


def _sum(x: Tensor, axes: Sequence[int], average: bool, out: Tensor) -> Launches:
    yield from _reduce(np.add, x, axes, out)
    if average and x.size:
        yield functools.partial(np.divide, out, x.size // out.size, out)


def _declare_sum(name: str, noun: str, *, average: bool) -> None:
    def reduce(
        x: Numbers, *, axes: Sequence[int] = (), keepdims: bool = True, out: Tensor
    ) -> Launches:
        if average and x.dtype.kind != "f":
            raise Error("it cannot average integers. Convert them with Cast")
        yield from _sum(x, axes, average, out)

    reduce.__doc__ = f"Give the {noun} {_AXES}"
    declared = operator(name)(reduce)
    declared.infer(_infer_reduction)

    @declared.gradient
    def _(net: Net, dy: BlobReference, *, x: BlobReference, axes: Sequence[int]) -> BlobReference:
        return net.ReduceSumGradient([dy, x], axes=axes, average=average)


_declare_sum("ReduceSum", "sum", average=False)
_declare_sum("ReduceMean", "mean", average=True)


@operator("SumElements")
def sum_elements(x: Reals, *, average: bool = False, out: Tensor) -> Launches:
    """Give the sum of all elements of `x`, or with `average` their mean."""
    yield from _sum(x, (), average, out)


@sum_elements.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference, average: bool) -> BlobReference:
    return net.ReduceSumGradient([dy, x], average=average)


@operator("SumSqrElements")
def sum_sqr_elements(x: Reals, *, average: bool = False, out: Tensor) -> Launches:
    """Give the sum of the squares of all elements of `x`, or with `average` their mean."""
    yield _sum_squares.bind(x.ravel(), max(x.size, 1) if average else 1, out.ravel())


@sum_elements.infer
@sum_sqr_elements.infer
def _(x: TensorSpec) -> TensorSpec:
    return TensorSpec((), x.dtype)


@kernel(reorder=True)
def _sum_squares(x: Tensor, divisor: int, out: Tensor) -> None:
    # In float64, because clipping by norm adds up millions of a gradient's elements.
    total = 0.0
    for i in range(len(x)):
        total += np.float64(x[i]) * np.float64(x[i])
    out[0] = total / divisor


@operator("ReduceSumGradient")
def reduce_sum_gradient(
    dy: Numbers, x: Tensor, *, axes: Sequence[int] = (), average: bool = False, out: Tensor
) -> Launches:
    """Repeat `dy` along the `axes` of `x` that were added up, or with `average` share it out."""
    share = dy.reshape(_kept_shape(x.shape, axes))
    if average and x.size:
        whole, share = share, allocate(share.shape, share.dtype)
        yield functools.partial(np.divide, whole, x.size // dy.size, share)
    yield copy_view(share, out)


reduce_sum_gradient.infer(_infer_gradient)


def _declare_extreme(name: str, noun: str, ufunc: np.ufunc) -> None:
    def reduce(
        x: Numbers, *, axes: Sequence[int] = (), keepdims: bool = True, out: Tensor
    ) -> Launches:
        if x.size:
            yield from _reduce(ufunc, x, axes, out)
        else:
            limits: Any = (np.finfo if x.dtype.kind == "f" else np.iinfo)(x.dtype)
            yield functools.partial(out.fill, limits.min if ufunc is np.maximum else limits.max)

    reduce.__doc__ = f"Give the {noun} {_AXES}"
    declared = operator(name)(reduce)
    declared.infer(_infer_reduction)

    @declared.gradient
    def _(
        net: Net, dy: BlobReference, *, x: BlobReference, out: BlobReference, axes: Sequence[int]
    ) -> BlobReference:
        return net.ReduceExtremeGradient([dy, x, out], axes=axes)


_declare_extreme("ReduceMax", "maximum", np.maximum)
_declare_extreme("ReduceMin", "minimum", np.minimum)


@operator("ReduceExtremeGradient")
def reduce_extreme_gradient(
    dy: Numbers, x: Numbers, y: Numbers, *, axes: Sequence[int] = (), out: Tensor
) -> Launches:
    """Give the whole of `dy` to every element of `x` that equals `y`, its extreme over `axes`."""
    kept, is_extreme = _kept_shape(x.shape, axes), allocate(x.shape, np.bool_)
    yield functools.partial(np.equal, x, y.reshape(kept), is_extreme)
    yield functools.partial(np.multiply, dy.reshape(kept), is_extreme, out)


reduce_extreme_gradient.infer(_infer_gradient)
