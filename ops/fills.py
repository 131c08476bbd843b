"""Fills: operators that make a tensor of constants, of given values or of random ones."""

import functools
import math
from collections.abc import Sequence
from typing import TypedDict, Unpack

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import DType
from blobnet.ops.common import like_input
from blobnet.ops.elementwise.casts import element_type
from blobnet.runtime import (
    Context,
    Error,
    Floats,
    Ints,
    Launches,
    Operator,
    Shape,
    Tensor,
    TensorSpec,
    kernel,
    no_gradient,
    operator,
)
from blobnet.runtime.graph.inference import spec_of


class Extent(TypedDict, total=False):
    """The arguments that give a fill its shape."""

    shape: Sequence[int]
    extra_shape: Sequence[int]
    input_as_shape: bool


def _known_shape(like: TensorSpec | None, extent: Extent) -> Shape | None:
    """Give a fill's shape, or None if it lies in values that are not known yet."""
    dims: Sequence[int] | None = extent.get("shape", ())
    if like is None:
        if extent.get("extra_shape") or extent.get("input_as_shape"):
            raise Error("`extra_shape` and `input_as_shape` need an input")
    elif dims:
        raise Error("it takes its shape from `shape` or from an input, not from both")
    elif not extent.get("input_as_shape"):
        dims = like.shape
    elif like.ndim != 1:
        raise Error("with `input_as_shape`, its input must be a vector of dimensions")
    else:
        dims = like.values
    if dims is None:
        return None
    shape = (*dims, *extent.get("extra_shape", ()))
    if any(dim < 0 for dim in shape):
        raise Error(f"its shape, {list(shape)}, has a negative dimension")
    return shape


def _shape(like: Tensor | None, extent: Extent) -> Shape:
    spec = None if like is None else TensorSpec.of(like)
    if like is not None and extent.get("input_as_shape"):
        if like.dtype.kind != "i":
            raise Error("with `input_as_shape`, its input must hold integers")
        spec = TensorSpec(like.shape, like.dtype, like.flat)
    shape = _known_shape(spec, extent)
    assert shape is not None
    return shape


def _spec(like: TensorSpec | None, extent: Extent, dtype: DType) -> TensorSpec | None:
    shape = _known_shape(like, extent)
    return None if shape is None else TensorSpec(shape, dtype)


def _declare_rules(fill: Operator, dtype: type) -> None:
    @fill.infer
    def _(like: TensorSpec | None, **extent: Unpack[Extent]) -> TensorSpec | None:
        return _spec(like, extent, np.dtype(dtype))

    fill.gradient(no_gradient)


def _converted(values: Tensor, dtype: DType) -> Tensor:
    """Give an argument's values as `dtype`. Only floats may be rounded on the way."""
    if values.size and (values.dtype == dtypes.STRING) != (dtype == dtypes.STRING):
        raise Error("strings can fill only a tensor of strings, and numbers one of numbers")
    result = values.astype(dtype, copy=False)
    if dtype.kind in "iu" and (lost := values[result != values]).size:
        raise Error(f"{dtype} cannot hold the value {lost[0]}")
    return result


# Constants


@operator("ConstantFill", in_place=True)
def constant_fill(
    like: Tensor | None = None,
    source: Tensor | None = None,
    *,
    value: int | float | bytes | None = None,
    dtype: int | None = None,
    **extent: Unpack[Extent],
) -> Tensor:
    """Make a tensor whose elements all equal `value` (zero by default), or the one in `source`.

    Its type is `dtype`; without that, int64 if `value` is an integer, and otherwise float32.
    Its shape is `shape`, or else that of `like` followed by `extra_shape`. With `input_as_shape`,
    `like` holds the dimensions instead.
    """
    kind = _constant_type(value, dtype)
    element: Tensor
    if source is not None:
        if source.size != 1 or source.dtype != kind:
            raise Error(f"its second input must be one element of the output's type, {kind}")
        element = source.reshape(())
    elif isinstance(value, bytes) or (value is None and kind == dtypes.STRING):
        element = _converted(np.array(value or b"", dtypes.STRING), kind)
    else:
        element = _converted(np.array(0 if value is None else value), kind)
    return np.broadcast_to(element, _shape(like, extent))


@constant_fill.infer
def _(
    like: TensorSpec | None, *, value: object, dtype: int | None, **extent: Unpack[Extent]
) -> TensorSpec | None:
    return _spec(like, extent, _constant_type(value, dtype))


constant_fill.gradient(no_gradient)


def _constant_type(value: object, dtype: int | None) -> DType:
    if dtype is not None:
        return element_type(dtype)
    return np.dtype(np.int64 if isinstance(value, int) else np.float32)


@operator("ZerosLike")
def zeros_like(x: Tensor, *, out: Tensor) -> Launches:
    """Give zeros of the shape and type of `x`: the gradient of a part that nothing reads."""
    yield functools.partial(out.fill, 0)


zeros_like.infer(like_input)
zeros_like.gradient(no_gradient)


@operator("OnesLike")
def ones_like(x: Tensor, *, out: Tensor) -> Launches:
    """Make ones in the shape and type of `x`. It seeds a backward pass."""
    if x.dtype == dtypes.STRING:
        raise Error("its input must hold numbers")
    if x.dtype == np.float32:
        yield _set_to_one.over(out.size, out.ravel())
    else:
        yield functools.partial(out.fill, 1)


ones_like.infer(like_input)
ones_like.gradient(no_gradient)


@kernel
def _set_to_one(start: int, stop: int, y: Tensor) -> None:
    y[start:stop] = 1


# Given values


def _declare_given_fill(name: str, default: type) -> None:
    def kind(dtype: int | None) -> DType:
        return np.dtype(default) if dtype is None else element_type(dtype)

    def fill(
        like: Tensor | None = None,
        *,
        values: Tensor | None = None,
        dtype: int | None = None,
        **extent: Unpack[Extent],
    ) -> Tensor:
        given = np.empty(0) if values is None else values
        return _arranged(_converted(given, kind(dtype)), _shape(like, extent))

    def infer(
        like: TensorSpec | None,
        *,
        values: Tensor | None,
        dtype: int | None,
        **extent: Unpack[Extent],
    ) -> TensorSpec | None:
        spec = _spec(like, extent, kind(dtype))
        if spec and values is not None and spec.dtype.kind == values.dtype.kind == "i":
            return spec_of(_arranged(values.astype(spec.dtype, copy=False), spec.shape))
        return spec

    fill.__doc__ = (
        f"Make a tensor of `values`, which are {'strings' if default is object else kind(None)} "
        "unless `dtype` says otherwise.\n\nIt is shaped as in ConstantFill."
    )
    declared = operator(name, in_place=True)(fill)
    declared.infer(infer)
    declared.gradient(no_gradient)


def _arranged(values: Tensor, shape: Shape) -> Tensor:
    if values.size != math.prod(shape):
        raise Error(f"shape {list(shape)} needs {math.prod(shape)} values, but has {values.size}")
    return values.reshape(shape)


_declare_given_fill("GivenTensorFill", np.float32)
_declare_given_fill("GivenTensorDoubleFill", np.float64)
_declare_given_fill("GivenTensorInt16Fill", np.int16)
_declare_given_fill("GivenTensorIntFill", np.int32)
_declare_given_fill("GivenTensorInt64Fill", np.int64)
_declare_given_fill("GivenTensorBoolFill", np.bool_)
_declare_given_fill("GivenTensorStringFill", object)


@operator("GivenTensorByteStringToUInt8Fill", in_place=True)
def given_bytes_fill(
    like: Tensor | None = None, *, values: Sequence[bytes], **extent: Unpack[Extent]
) -> Tensor:
    """Make a uint8 tensor of the bytes of the string in `values`, shaped as in ConstantFill."""
    return _arranged(np.frombuffer(b"".join(values), np.uint8), _shape(like, extent))


_declare_rules(given_bytes_fill, np.uint8)


# Random values


@operator("UniformFill", in_place=True)
def uniform_fill(
    like: Tensor | None = None,
    low: Floats | None = None,
    high: Floats | None = None,
    *,
    min: float = 0.0,
    max: float = 1.0,
    ctx: Context,
    **extent: Unpack[Extent],
) -> Tensor:
    """Draw floats evenly between `min` and `max`, in a tensor shaped as in ConstantFill.

    The inputs `low` and `high` replace the bounds. If they cross, the result has no rows.
    """
    return _uniform(ctx, *_range(_shape(like, extent), low, high, min, max))


@operator("UniformIntFill", in_place=True)
def uniform_int_fill(
    like: Tensor | None = None,
    low: Ints | None = None,
    high: Ints | None = None,
    *,
    min: int = 0,
    max: int = 1,
    ctx: Context,
    **extent: Unpack[Extent],
) -> Tensor:
    """Draw int32 values from `min` to `max`, both included. The rest is as in UniformFill."""
    shape, first, last = _range(_shape(like, extent), low, high, min, max)
    return ctx.random.integers(int(first), int(last), shape, np.int32, endpoint=True)


def _range(
    shape: Shape, low: Tensor | None, high: Tensor | None, least: float, most: float
) -> tuple[Shape, float, float]:
    """Give the shape and the bounds of a uniform fill."""
    if low is None:
        if not least < most:
            raise Error(f"`min` must be below `max`, but they are {least} and {most}")
        return shape, least, most
    if high is None or low.size != 1 or high.size != 1:
        raise Error("bounds that are inputs must both be given, with one element each")
    least, most = low.item(), high.item()
    return (shape, least, most) if least <= most else ((0, *shape[1:]), 0, 0)


@operator("GaussianFill", in_place=True)
def gaussian_fill(
    like: Tensor | None = None,
    *,
    mean: float = 0.0,
    std: float = 1.0,
    ctx: Context,
    **extent: Unpack[Extent],
) -> Tensor:
    """Draw normal floats of this `mean` and deviation `std`, shaped as in ConstantFill."""
    if std < 0:
        raise Error(f"`std` cannot be negative, but is {std}")
    return _normal(ctx, _shape(like, extent), mean, std)


@operator("XavierFill", in_place=True)
def xavier_fill(like: Tensor | None = None, *, ctx: Context, **extent: Unpack[Extent]) -> Tensor:
    """Draw weights evenly within `sqrt(3 / (size / dims[0]))`, shaped as in ConstantFill."""
    shape = _shape(like, extent)
    bound = math.sqrt(3 / _fan(shape, 0))
    return _uniform(ctx, shape, -bound, bound)


@operator("MSRAFill", in_place=True)
def msra_fill(like: Tensor | None = None, *, ctx: Context, **extent: Unpack[Extent]) -> Tensor:
    """Draw normal weights of variance `2 / (size / dims[1])`, shaped as in ConstantFill."""
    shape = _shape(like, extent)
    return _normal(ctx, shape, 0, math.sqrt(2 / _fan(shape, 1)))


def _fan(shape: Shape, axis: int) -> int:
    """Count the weights that share one index along `axis`."""
    if len(shape) <= axis:
        raise Error(f"its shape, {list(shape)}, must have {axis + 1} or more dimensions")
    return math.prod(shape[:axis] + shape[axis + 1 :]) or 1


def _uniform(ctx: Context, shape: Shape, low: float, high: float) -> Tensor:
    values = ctx.random.random(shape, np.float32)
    values *= high - low
    values += low
    return values


def _normal(ctx: Context, shape: Shape, mean: float, std: float) -> Tensor:
    values = ctx.random.standard_normal(shape, np.float32)
    values *= std
    values += mean
    return values


_declare_rules(uniform_int_fill, np.int32)
for _fill in (uniform_fill, gaussian_fill, xavier_fill, msra_fill):
    _declare_rules(_fill, np.float32)
