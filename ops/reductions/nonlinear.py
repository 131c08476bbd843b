"""Products, Euclidean norms and logarithms of sums of exponentials, over any axes.

The last two are operators because their formulas would overflow, or have no gradient at zero.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from blobnet.ops.reductions.axes import (
    Axes,
    axes_among,
    choice_of_axes,
    declare_reduction,
    gradient_spec,
    lined_up,
    reduced_axes,
)
from blobnet.ops.reductions.scans import scan
from blobnet.runtime import BlobReference, Launches, Net, Reals, Tensor, operator

# `formula(x, axes)` gives the result, which keeps the axes, or its derivative by each element.
Formula: TypeAlias = Callable[[Tensor, Axes], Any]


def _product(x: Tensor, axes: Axes) -> Any:
    return np.prod(x, axes, x.dtype, keepdims=True)


def _product_of_others(x: Tensor, axes: Axes) -> Any:
    """Unlike the whole product divided by each element, this is right where there are zeros."""
    front = range(len(axes))
    moved = np.moveaxis(x, axes, front)
    rows = moved.reshape(math.prod(moved.shape[: len(axes)]), math.prod(moved.shape[len(axes) :]))
    before, after = (scan(np.multiply, rows, 0, True, reverse) for reverse in (False, True))
    return np.moveaxis((before * after).reshape(moved.shape), front, axes)


def _norm(x: Tensor, axes: Axes) -> Any:
    return np.sqrt(np.sum(np.square(x, dtype=np.float64), axes, keepdims=True))


def _direction(x: Tensor, axes: Axes) -> Any:
    norm = _norm(x, axes)
    return x / np.where(norm == 0, 1, norm)


def _log_sum_exp(x: Tensor, axes: Axes) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    top = np.max(x, axes, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    return top + np.log(np.sum(np.exp(x - top), axes, np.float64, keepdims=True))


def _softmax(x: Tensor, axes: Axes) -> Any:
    return np.exp(x - _log_sum_exp(x, axes))


def _declare(name: str, noun: str, formula: Formula, derivative: Formula) -> None:
    def fill(x: Tensor, axes: Axes, out: Tensor) -> None:
        out[...] = formula(x, axes)

    def reduce(x: Tensor, axes: Axes, out: Tensor) -> Launches:
        yield functools.partial(fill, x, axes, out)

    def gradient(
        dy: Reals,
        x: Reals,
        given_axes: Tensor | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: bool = True,
        noop_with_empty_axes: bool = False,
        out: Tensor,
    ) -> None:
        reduced = reduced_axes(x.ndim, axes_among(given_axes), axes, noop_with_empty_axes)
        np.multiply(lined_up(dy, x, reduced), derivative(x, reduced), out)

    gradient.__doc__ = (
        f"Give the gradient of {name}'s `x`, from `dy`, that of its output.\n\n"
        "`keepdims` is not read, nor is a third input of floats, which Caffe2 may give it."
    )
    operator(f"{name}Gradient")(gradient).infer(gradient_spec)

    @declare_reduction(name, noun, reduce).gradient
    def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **how: Any) -> Any:
        return net.add(f"{name}Gradient", [dy, *inputs], **choice_of_axes(how))


_declare("ReduceProd", "product", _product, _product_of_others)
_declare("ReduceL2", "Euclidean norm", _norm, _direction)
_declare("ReduceLogSumExp", "logarithm of the summed exponentials", _log_sum_exp, _softmax)
