"""Softmax, its logarithm and their gradients, over each row of a matrix."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from blobnet.base.jit import Kernel
from blobnet.ops.common import check_same_type
from blobnet.ops.elementwise.exponentials import EXP_COST, exp_of_negative
from blobnet.runtime import Launch, Tensor, allocate, kernel


def softmax(x: Tensor, y: Tensor, norms: Tensor | None = None) -> Launch:
    """`norms` gets each row's maximum, and the sum by which it was divided."""
    norms = allocate((len(x), 2), x.dtype) if norms is None else norms
    return _over_rows(_KERNELS[x.dtype].softmax, x, y, norms)


def log_softmax(x: Tensor, y: Tensor) -> Launch:
    return _over_rows(_KERNELS[x.dtype].log_softmax, x, y)


def softmax_gradient(y: Tensor, dy: Tensor, dx: Tensor) -> Launch:
    check_same_type(y, dy)
    return _softmax_gradient.over(len(y), y, dy, dx, cost=2 * y.shape[1])


def log_softmax_gradient(y: Tensor, dy: Tensor, dx: Tensor) -> Launch:
    check_same_type(y, dy)
    return _over_rows(_KERNELS[y.dtype].log_softmax_gradient, y, dy, dx)


def _over_rows(compiled: Kernel, x: Tensor, *others: Tensor) -> Launch:
    return compiled.over(len(x), x, *others, cost=2 * EXP_COST * x.shape[1])


class _Kernels(NamedTuple):
    softmax: Kernel
    log_softmax: Kernel
    log_softmax_gradient: Kernel


def _kernels(exp: Callable[[Any], Any], largest: Callable[[Tensor], Any]) -> _Kernels:
    def softmax(start: int, stop: int, xs: Tensor, ys: Tensor, norms: Tensor) -> None:
        for row in range(start, stop):
            x, y = xs[row], ys[row]
            top, total = largest(x), x.dtype.type(0)
            for i in range(len(y)):
                y[i] = exp(x[i] - top)
                total += y[i]
            for i in range(len(y)):
                y[i] /= total
            norms[row, 0], norms[row, 1] = top, total

    def log_softmax(start: int, stop: int, xs: Tensor, ys: Tensor) -> None:
        for row in range(start, stop):
            x, y = xs[row], ys[row]
            top, total = largest(x), x.dtype.type(0)
            # In two passes, lest the compiler add the logarithm to a large `top`, and so lose it.
            for i in range(len(y)):
                y[i] = x[i] - top
                total += exp(y[i])
            log_total = math.log(total)
            for i in range(len(y)):
                y[i] -= log_total

    def log_softmax_gradient(start: int, stop: int, ys: Tensor, dys: Tensor, dxs: Tensor) -> None:
        for row in range(start, stop):
            y, dy, dx = ys[row], dys[row], dxs[row]
            total = y.dtype.type(0)
            for i in range(len(y)):
                total += dy[i]
            for i in range(len(y)):
                dx[i] = dy[i] - exp(y[i]) * total

    compiled = kernel(reorder=True)
    return _Kernels(compiled(softmax), compiled(log_softmax), compiled(log_softmax_gradient))


@kernel
def _largest_single(x: Tensor) -> Any:
    """Compares integers that are ordered as the floats are, since only that loop vectorizes."""
    top = np.int32(-(2**31))
    for i in range(len(x)):
        key = _reordered(np.float32(x[i]).view(np.int32))
        top = key if key > top else top
    return np.int32(_reordered(top)).view(np.float32)


@kernel
def _reordered(bits: np.int32) -> np.int32:
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@kernel
def _largest_double(x: Tensor) -> Any:
    return x.max() if len(x) else 0.0


@kernel
def _exp_double(x: float) -> float:
    return math.exp(x)


_KERNELS: dict[Any, _Kernels] = {
    np.dtype(np.float32): _kernels(exp_of_negative, _largest_single),
    np.dtype(np.float64): _kernels(_exp_double, _largest_double),
}


@kernel(reorder=True)
def _softmax_gradient(start: int, stop: int, ys: Tensor, dys: Tensor, dxs: Tensor) -> None:
    for row in range(start, stop):
        y, dy, dx = ys[row], dys[row], dxs[row]
        expected = y.dtype.type(0)
        for i in range(len(y)):
            expected += y[i] * dy[i]
        for i in range(len(y)):
            dx[i] = y[i] * (dy[i] - expected)
