"""Maxima and minima over any axes."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.base.dtypes import DType
from blobnet.ops.reductions.axes import (
    OVER_AXES,
    Ordered,
    choice_of_axes,
    gradient_spec,
    kept_shape,
    lined_up,
    reduced_axes,
    reduction_spec,
)
from blobnet.runtime import BlobReference, Launches, Net, Numbers, Sizes, Tensor, allocate, operator


def _declare(name: str, noun: str, ufunc: np.ufunc) -> None:
    def reduce(
        x: Ordered,
        given_axes: Sizes | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: bool = True,
        noop_with_empty_axes: bool = False,
        finite: bool = True,
        share_ties: bool = False,
        out: Tensor,
    ) -> Launches:
        if x.size:
            reduced = reduced_axes(x.ndim, given_axes, axes, noop_with_empty_axes)
            kept = out.reshape(kept_shape(x.shape, reduced))
            yield functools.partial(ufunc.reduce, x, reduced, x.dtype, kept, keepdims=True)
        else:
            lowest, highest = _limits(x.dtype, finite)
            yield functools.partial(out.fill, lowest if ufunc is np.maximum else highest)

    reduce.__doc__ = (
        f"Give the {noun} {OVER_AXES}\n\n"
        f"The {noun} of nothing is the limit of its type, or an infinity if `finite` is false.\n"
        "Elements that tie each get the whole gradient, or with `share_ties` an equal part of it."
    )
    declared = operator(name)(reduce)
    declared.infer(reduction_spec)

    @declared.gradient
    def _(net: Net, dy: BlobReference, *, inputs: Any, out: BlobReference, **how: Any) -> Any:
        x, *given_axes = inputs
        return net.ReduceExtremeGradient(
            [dy, x, out, *given_axes], share_ties=how["share_ties"], **choice_of_axes(how)
        )


_declare("ReduceMax", "maximum", np.maximum)
_declare("ReduceMin", "minimum", np.minimum)


def _limits(dtype: DType, finite: bool) -> tuple[Any, Any]:
    if dtype.kind == "b":
        return False, True
    if dtype.kind == "f" and not finite:
        return -np.inf, np.inf
    limits: Any = (np.finfo if dtype.kind == "f" else np.iinfo)(dtype)
    return limits.min, limits.max


@operator("ReduceExtremeGradient")
def reduce_extreme_gradient(
    dy: Numbers,
    x: Numbers,
    y: Numbers,
    given_axes: Sizes | None = None,
    *,
    axes: Sequence[int] = (),
    noop_with_empty_axes: bool = False,
    share_ties: bool = False,
    out: Tensor,
) -> Launches:
    """Give `dy` to the elements of `x` that equal `y`, its extreme over `axes`."""
    reduced = reduced_axes(x.ndim, given_axes, axes, noop_with_empty_axes)
    dy, y, is_extreme = (
        lined_up(dy, x, reduced),
        lined_up(y, x, reduced),
        allocate(x.shape, np.bool_),
    )
    yield functools.partial(np.equal, x, y, is_extreme)
    if share_ties:
        whole, dy = dy, allocate(dy.shape, dy.dtype)
        yield functools.partial(np.add.reduce, is_extreme, reduced, dy.dtype, dy, keepdims=True)
        yield functools.partial(np.divide, whole, dy, dy, casting="unsafe")
    yield functools.partial(np.multiply, dy, is_extreme, out)


reduce_extreme_gradient.infer(gradient_spec)
