"""What all reductions over axes share: how the axes are chosen, and the shape that is left."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

from blobnet.ops.common import axis_index
from blobnet.ops.shapes.sizes import sizes_from
from blobnet.runtime import (
    Elements,
    Error,
    Launches,
    Numbers,
    Operator,
    Shape,
    Sizes,
    Tensor,
    TensorSpec,
    operator,
)

ORDERED = Elements("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool")
Ordered: TypeAlias = Annotated[Tensor, ORDERED]
Axes: TypeAlias = tuple[int, ...]
# `reduce(x, axes, out)`, where `out` has kept the axes.
Reduce: TypeAlias = Callable[[Tensor, Axes, Tensor], Launches]

OVER_AXES = """of `x` over `axes`, which are an argument or an input.

They stay, with size 1, unless `keepdims` is false. No axes means all of them, or with
`noop_with_empty_axes` none."""


def reduced_axes(ndim: int, given: Tensor | None, axes: Sequence[int], noop: bool) -> Axes:
    named = {axis_index(axis, ndim) for axis in (axes if given is None else given.ravel().tolist())}
    return tuple(sorted(named) if named or noop else range(ndim))


def axes_among(third: Tensor | None) -> Tensor | None:
    """Give a gradient's third input if it holds axes. Caffe2 puts the reduction's result there."""
    return third if third is not None and third.dtype.kind == "i" else None


def kept_shape(shape: Shape, axes: Axes) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def choice_of_axes(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Give the arguments by which a reduction's gradient finds the same axes."""
    return {name: arguments[name] for name in ("axes", "noop_with_empty_axes") if arguments[name]}


def reduction_spec(
    x: TensorSpec,
    given_axes: TensorSpec | None,
    *,
    axes: Sequence[int],
    keepdims: bool,
    noop_with_empty_axes: bool,
) -> TensorSpec | None:
    named = axes if given_axes is None else sizes_from(given_axes, axes or None, "axes")
    if named is None:
        return None
    reduced = reduced_axes(x.ndim, None, named, noop_with_empty_axes)
    if keepdims:
        return TensorSpec(kept_shape(x.shape, reduced), x.dtype)
    return TensorSpec((size for axis, size in enumerate(x.shape) if axis not in reduced), x.dtype)


def gradient_spec(dy: TensorSpec, x: TensorSpec) -> TensorSpec:
    return TensorSpec(x.shape, dy.dtype)


def lined_up(dy: Tensor, x: Tensor, axes: Axes) -> Tensor:
    """View the gradient of a reduction of `x`, or its result, so that it broadcasts against `x`."""
    shape = kept_shape(x.shape, axes)
    if dy.size != math.prod(shape):
        raise Error(f"the gradient must have {math.prod(shape)} elements, as the reduction has")
    return dy.reshape(shape)


def declare_reduction(name: str, noun: str, reduce: Reduce) -> Operator:
    def apply(
        x: Numbers,
        given_axes: Sizes | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: bool = True,
        noop_with_empty_axes: bool = False,
        out: Tensor,
    ) -> Launches:
        reduced = reduced_axes(x.ndim, given_axes, axes, noop_with_empty_axes)
        yield from reduce(x, reduced, out.reshape(kept_shape(x.shape, reduced)))

    apply.__doc__ = f"Give the {noun} {OVER_AXES}"
    declared = operator(name)(apply)
    declared.infer(reduction_spec)
    return declared
