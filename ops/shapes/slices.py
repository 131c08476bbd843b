"""SliceAxes, which cuts a tensor as NumPy's slices do, and Slice, which is Caffe2's form of it."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack

import numpy as np

from blobnet.ops.common import axis_index, planned_on_each_run
from blobnet.ops.implied import recognise_caffe2s_order
from blobnet.ops.kernels.copies import box_of, copy_view
from blobnet.ops.shapes.sizes import sizes_from, with_values
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Net,
    Shape,
    Sizes,
    Tensor,
    TensorSpec,
    operator,
)

# A slice for each axis; or None, where only running can tell.
_Cuts: TypeAlias = tuple[slice, ...] | None
_Input = TypeVar("_Input", Tensor, TensorSpec)


class Bounds(TypedDict, total=False):
    starts: Sequence[int]
    ends: Sequence[int]
    axes: Sequence[int]
    steps: Sequence[int]


@operator("SliceAxes", inputs=(1, 5))
def slice_axes(x: Tensor, *given: Sizes, out: Tensor, **bounds: Unpack[Bounds]) -> Launches:
    """Cut each of the `axes` of `x` from its start up to its end, as Python's slices do.

    `starts`, `ends`, `axes` and `steps` are arguments, or further inputs in that order. By default
    the leading axes are cut, in steps of 1. A start before an axis is its first element.
    """
    yield copy_view(box_of(x, _cuts(x.shape, with_values(given), bounds)), out)


@slice_axes.infer
def _(x: TensorSpec, *given: TensorSpec, **bounds: Unpack[Bounds]) -> TensorSpec | None:
    return _box_spec(x, _cuts(x.shape, given, bounds))


@slice_axes.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **bounds: Any) -> Any:
    return net.SliceAxesGradient([dy, *inputs], **bounds)


@operator("SliceAxesGradient", inputs=(2, 6))
def slice_axes_gradient(
    dy: Tensor, x: Tensor, *given: Sizes, out: Tensor, **bounds: Unpack[Bounds]
) -> Launches:
    """Put `dy` where SliceAxes cut it from `x`, with zeros round it."""
    yield from _put_back(dy, _cuts(x.shape, with_values(given), bounds), out)


def _cuts(shape: Shape, given: Sequence[TensorSpec], bounds: Bounds) -> _Cuts:
    inputs = [*given, None, None, None, None]
    starts = sizes_from(inputs[0], bounds.get("starts"), "starts")
    ends = sizes_from(inputs[1], bounds.get("ends"), "ends")
    if starts is None or ends is None:
        return None
    axes = sizes_from(inputs[2], bounds.get("axes"), "axes", default=range(len(starts)))
    steps = sizes_from(inputs[3], bounds.get("steps"), "steps", default=[1] * len(starts))
    if axes is None or steps is None:
        return None
    if not len(axes) == len(starts) == len(ends) == len(steps):
        raise Error("it needs one start and one end for each of `axes`, and one step if any")
    if 0 in steps:
        raise Error("a step cannot be 0")
    cuts = [slice(None)] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        place = axis_index(axis, len(shape))
        cuts[place] = slice(max(start, -shape[place]), end, step)
    return tuple(cuts)


@operator("Slice")
def slice_tensor(
    x: Tensor,
    given_starts: Sizes | None = None,
    given_ends: Sizes | None = None,
    *,
    starts: Sequence[int] | None = None,
    ends: Sequence[int] | None = None,
    out: Tensor,
) -> Launches:
    """Cut the leading axes of `x` from `starts` up to `ends`, which are arguments or inputs.

    Negative bounds count from one past the end, so -1 is the end and -2 drops one element.
    Bounds beyond the end stop there.
    """
    cuts = _leading_cuts(x.shape, with_values([given_starts, given_ends]), starts, ends)
    yield copy_view(box_of(x, cuts), out)


@slice_tensor.infer
def _(
    x: TensorSpec, *given: TensorSpec, starts: Sequence[int] | None, ends: Sequence[int] | None
) -> TensorSpec | None:
    return _box_spec(x, _leading_cuts(x.shape, given, starts, ends))


@slice_tensor.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **bounds: Any) -> Any:
    return net.SliceGradient([dy, *inputs], **bounds)


@operator("SliceGradient")
def slice_gradient(
    dy: Tensor,
    x: Tensor,
    given_starts: Tensor | None = None,
    given_ends: Tensor | None = None,
    *,
    starts: Sequence[int] | None = None,
    ends: Sequence[int] | None = None,
    caffe2_order: bool = False,
    out: Tensor,
) -> Launches:
    """Put `dy` where Slice cut it from `x`, with zeros round it.

    With `caffe2_order`, `dy` comes last. A backward pass of Caffe2's is known without it.
    """
    inputs = [given for given in (dy, x, given_starts, given_ends) if given is not None]
    dy, x, *bounds = _dy_first(inputs, caffe2_order)

    def plan() -> Launches:
        yield from _put_back(dy, _leading_cuts(x.shape, with_values(bounds), starts, ends), out)

    # Declared as `Sizes`, a `dy` in the last place would be refused.
    yield from [planned_on_each_run(plan)] if bounds else plan()


@slice_gradient.infer
def _(*inputs: TensorSpec, caffe2_order: bool) -> TensorSpec:
    dy, x, *bounds = _dy_first(inputs, caffe2_order)
    if any(bound.dtype not in (np.int32, np.int64) for bound in bounds):
        raise Error("its starts and ends must be int32 or int64")
    return TensorSpec(x.shape, dy.dtype)


recognise_caffe2s_order(slice_gradient, x_at=0)


def _dy_first(inputs: Sequence[_Input], caffe2_order: bool) -> Sequence[_Input]:
    """No slice is larger than its source, and no bound is a float."""
    *others, last = inputs
    is_dy_last = others[0].size > last.size if len(inputs) == 2 else last.dtype.kind == "f"
    return [last, *others] if caffe2_order or is_dy_last else inputs


def _leading_cuts(
    shape: Shape,
    given: Sequence[TensorSpec],
    starts: Sequence[int] | None,
    ends: Sequence[int] | None,
) -> _Cuts:
    inputs = [*given, None, None]
    starts, ends = sizes_from(inputs[0], starts, "starts"), sizes_from(inputs[1], ends, "ends")
    if starts is None or ends is None:
        return None
    if not len(starts) == len(ends) <= len(shape):
        raise Error(f"it needs as many starts as ends, and at most {len(shape)} of each")
    cuts = [slice(None)] * len(shape)
    for axis, (start, end, size) in enumerate(zip(starts, ends, shape, strict=False)):
        first, past = (size + 1 + at if at < 0 else min(at, size) for at in (start, end))
        if not 0 <= first <= past:
            raise Error(f"axis {axis}, of size {size}, cannot be cut from {start} to {end}")
        cuts[axis] = slice(first, past)
    return tuple(cuts)


@slice_axes_gradient.infer
def _(dy: TensorSpec, x: TensorSpec) -> TensorSpec:
    return TensorSpec(x.shape, dy.dtype)


def _box_spec(x: TensorSpec, cuts: _Cuts) -> TensorSpec | None:
    if cuts is None:
        return None
    sizes = [len(range(size)[cut]) for size, cut in zip(x.shape, cuts, strict=True)]
    values = None if x.values is None else box_of(np.reshape(x.values, x.shape), cuts).ravel()
    return TensorSpec(sizes, x.dtype, values)


def _put_back(dy: Tensor, cuts: _Cuts, out: Tensor) -> Launches:
    box = box_of(out, cuts)
    if box.shape != dy.shape:
        raise Error(f"the gradient must have the slice's shape, {list(box.shape)}")
    yield functools.partial(out.fill, 0)
    yield copy_view(dy, box)
