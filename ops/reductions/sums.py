"""Sums and means over any axes, or over all elements."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import planned_on_each_run
from blobnet.ops.elementwise.arithmetic import divide_into
from blobnet.ops.kernels.copies import copy_view
from blobnet.ops.reductions.axes import (
    Axes,
    axes_among,
    choice_of_axes,
    declare_reduction,
    gradient_spec,
    lined_up,
    reduced_axes,
)
from blobnet.runtime import (
    BlobReference,
    Launches,
    Net,
    Numbers,
    Reals,
    Tensor,
    TensorSpec,
    allocate,
    kernel,
    operator,
)


def _sum(x: Tensor, axes: Axes, out: Tensor) -> Launches:
    yield functools.partial(np.add.reduce, x, axes, x.dtype, out, keepdims=True)


def _mean(x: Tensor, axes: Axes, out: Tensor) -> Launches:
    yield from _sum(x, axes, out)
    if x.size and x.dtype.kind == "f":
        yield functools.partial(np.divide, out, x.size // out.size, out)
    elif x.size:
        yield from divide_into(out, np.full(out.shape, x.size // out.size, out.dtype), out)


def _declare(name: str, noun: str, *, average: bool) -> None:
    @declare_reduction(name, noun, _mean if average else _sum).gradient
    def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **how: Any) -> Any:
        return net.ReduceSumGradient([dy, *inputs], average=average, **choice_of_axes(how))


_declare("ReduceSum", "sum", average=False)
_declare("ReduceMean", "mean", average=True)


@operator("ReduceSumGradient")
def reduce_sum_gradient(
    dy: Numbers,
    x: Tensor,
    given_axes: Tensor | None = None,
    *,
    axes: Sequence[int] = (),
    average: bool = False,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
    out: Tensor,
) -> Launches:
    """Repeat `dy` along the `axes` of `x` that were added up, or with `average` share it out.

    A third input of floats is the sum, which Caffe2 gives it. That and `keepdims` are not read.
    """
    given_axes = axes_among(given_axes)

    def plan() -> Launches:
        share = lined_up(dy, x, reduced_axes(x.ndim, given_axes, axes, noop_with_empty_axes))
        if average and x.size:
            whole, share = share, allocate(share.shape, share.dtype)
            yield functools.partial(np.divide, whole, x.size // dy.size, share)
        yield copy_view(share, out)

    # Declared as `Sizes`, a sum in that place would be compared on each run, and never be the same.
    yield from plan() if given_axes is None else [planned_on_each_run(plan)]


reduce_sum_gradient.infer(gradient_spec)


@operator("SumElements")
def sum_elements(x: Reals, *, average: bool = False, out: Tensor) -> Launches:
    """Give the sum of all elements of `x`, or with `average` their mean."""
    yield from (_mean if average else _sum)(x, tuple(range(x.ndim)), out.reshape([1] * x.ndim))


@sum_elements.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference, average: bool) -> BlobReference:
    return net.ReduceSumGradient([dy, x], average=average)


@operator("SumSqrElements")
def sum_sqr_elements(x: Reals, *, average: bool = False, out: Tensor) -> Launches:
    """Give the sum of the squares of all elements of `x`, or with `average` their mean."""
    yield _sum_squares.bind(x.ravel(), max(x.size, 1) if average else 1, out.ravel())


@sum_sqr_elements.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference, average: bool) -> BlobReference:
    return net.Mul([x, net.ReduceSumGradient([net.Scale(dy, scale=2.0), x], average=average)])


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
