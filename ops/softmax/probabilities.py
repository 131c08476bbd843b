"""Operators that turn scores into probabilities."""

import math
from collections.abc import Callable

import numpy as np

from blobnet.ops.common import as_matrix, axis_index, same_shapes
from blobnet.ops.kernels.copies import copy_view
from blobnet.ops.softmax import kernels
from blobnet.runtime import (
    BlobReference,
    Launch,
    Launches,
    Net,
    Reals,
    Tensor,
    TensorSpec,
    allocate,
    no_gradient,
    operator,
)


@operator("Softmax")
def softmax(x: Reals, *, axis: int = 1, out: Tensor) -> Launches:
    """Turn `x` into probabilities that add up to 1 over `axis` and all later axes together."""
    yield kernels.softmax(as_matrix(x, axis), as_matrix(out, axis))


@softmax.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference, axis: int) -> BlobReference:
    return net.SoftmaxGradient([out, dy], axis=axis)


@operator("SoftmaxGradient")
def softmax_gradient(y: Reals, dy: Reals, *, axis: int = 1, out: Tensor) -> Launches:
    """Give the gradient of Softmax's input, from its output `y` and that one's gradient `dy`."""
    yield kernels.softmax_gradient(*(as_matrix(tensor, axis) for tensor in (y, dy, out)))


@operator("AxisSoftmax")
def axis_softmax(x: Reals, *, axis: int = -1, out: Tensor) -> Launches:
    """Turn `x` into probabilities that add up to 1 along `axis` alone."""
    yield from _along(axis, kernels.softmax, x, out=out)


@axis_softmax.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference, axis: int) -> BlobReference:
    return net.AxisSoftmaxGradient([out, dy], axis=axis)


@operator("AxisSoftmaxGradient")
def axis_softmax_gradient(y: Reals, dy: Reals, *, axis: int = -1, out: Tensor) -> Launches:
    """Give the gradient of AxisSoftmax's input, from its output `y` and that one's gradient."""
    yield from _along(axis, kernels.softmax_gradient, y, dy, out=out)


@operator("LogSoftmax")
def log_softmax(x: Reals, *, axis: int = -1, out: Tensor) -> Launches:
    """Give the logarithm of AxisSoftmax, which stays exact where a probability would underflow."""
    yield from _along(axis, kernels.log_softmax, x, out=out)


@log_softmax.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference, axis: int) -> BlobReference:
    return net.LogSoftmaxGradient([out, dy], axis=axis)


@operator("LogSoftmaxGradient")
def log_softmax_gradient(y: Reals, dy: Reals, *, axis: int = -1, out: Tensor) -> Launches:
    """Give the gradient of LogSoftmax's input, from its output `y` and that one's gradient."""
    yield from _along(axis, kernels.log_softmax_gradient, y, dy, out=out)


@operator("Hardmax")
def hardmax(x: Reals, *, axis: int = -1, out: Tensor) -> None:
    """Give 1 for the first largest element along `axis`, and 0 for all others."""
    out.fill(0)
    if x.size:
        np.put_along_axis(out, x.argmax(axis, keepdims=True), 1, axis)


hardmax.gradient(no_gradient)
softmax_gradient.infer(same_shapes)


@softmax.infer
@axis_softmax.infer
@axis_softmax_gradient.infer
@log_softmax.infer
@log_softmax_gradient.infer
@hardmax.infer
def _(*inputs: TensorSpec, axis: int) -> TensorSpec:
    axis_index(axis, inputs[0].ndim)
    return same_shapes(*inputs)


def _along(axis: int, by_rows: Callable[..., Launch], *inputs: Tensor, out: Tensor) -> Launches:
    """Have `by_rows(*inputs, out)` work on matrices whose rows run along `axis`."""
    axis = axis_index(axis, out.ndim)
    if math.prod(out.shape[axis + 1 :]) == 1:
        yield by_rows(*(as_matrix(tensor, axis) for tensor in (*inputs, out)))
        return
    views = [np.moveaxis(tensor, axis, -1) for tensor in (*inputs, out)]
    copies = [allocate(view.shape, view.dtype) for view in views]
    yield from map(copy_view, views[:-1], copies)
    yield by_rows(*(as_matrix(copy, -1) for copy in copies))
    yield copy_view(copies[-1], views[-1])
