"""Reductions over axes, and running sums."""

import math
from typing import Any

import numpy as np

from blobnet.nn._numpy.arithmetic import alike, as_floats
from blobnet.nn._numpy.shapes import axes_of
from blobnet.nn._values import Axes, Value, call, implements

_EXTREME = {"finite": False, "share_ties": True}


def _reduced(op_type: str, x: Value, axis: Axes, keepdims: bool, **how: Any) -> Value:
    axes = axes_of(x, axis)
    return call(op_type, x, axes=axes, keepdims=keepdims, **how) if axes else x


def _summable(x: Value) -> Value:
    return x if x.dtype.kind == "f" else x.astype(np.int64)


@implements(np.sum)
def total(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return _reduced("ReduceSum", _summable(x), axis, keepdims)


@implements(np.prod)
def product(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return _reduced("ReduceProd", _summable(x), axis, keepdims)


@implements(np.mean)
def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return _reduced("ReduceMean", as_floats(x), axis, keepdims)


@implements(np.var)
def variance(x: Value, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Value:
    squares = (x - mean(x, axis, keepdims=True)) ** 2
    count: Any = math.prod(x.shape[n] for n in axes_of(x, axis))
    return call("Div", *alike(total(squares, axis, keepdims), count - ddof))


@implements(np.std)
def deviation(x: Value, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Value:
    return call("Sqrt", variance(x, axis, keepdims, ddof))


@implements(np.linalg.norm)
def norm(x: Value, *, axis: Axes = None, keepdims: bool = False) -> Value:
    return _reduced("ReduceL2", as_floats(x), axis, keepdims)


@implements(np.max, np.amax)
def greatest(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return _reduced("ReduceMax", x, axis, keepdims, **_EXTREME)


@implements(np.min, np.amin)
def least(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return _reduced("ReduceMin", x, axis, keepdims, **_EXTREME)


@implements(np.any)
def any_true(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return greatest(x.astype(np.bool_), axis, keepdims)


@implements(np.all)
def all_true(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return least(x.astype(np.bool_), axis, keepdims)


def _found(op_type: str, x: Value, axis: int | None, keepdims: bool) -> Value:
    if axis is not None:
        return call(op_type, x, axis=axis, keepdims=keepdims)
    return call(op_type, x.ravel(), axis=0).reshape([1] * x.ndim * keepdims)


@implements(np.argmax)
def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    return _found("ArgMax", x, axis, keepdims)


@implements(np.argmin)
def argmin(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    return _found("ArgMin", x, axis, keepdims)


@implements(np.cumsum)
def cumsum(x: Value, axis: int | None = None) -> Value:
    return call("CumSum", _summable(x.ravel() if axis is None else x), axis=axis or 0)
