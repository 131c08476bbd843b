"""Quantised values, each of which stands for `(x - zero) * scale`."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from blobnet._onnx.files import dtype_of
from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.families.casts import converted
from blobnet._onnx.translation.families.products import matmul_integer
from blobnet._onnx.translation.families.windows import conv_integer
from blobnet._onnx.translation.rules import translates
from blobnet.base.errors import Error
from blobnet.db.records.floats import is_float
from blobnet.ops.common import axis_index

_WIDE = np.dtype(np.float32)


@translates("QuantizeLinear")
def quantize(
    net: Builder,
    x: str,
    scale: str,
    zero: str | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    version: int,
) -> str:
    zero = zero or net.constant(0, dtype_of(output_dtype) if output_dtype else np.uint8)
    dtype = net.dtype(zero)
    # Before the attribute came, the type of the division was left open.
    exactness = dtype_of(precision) if precision else net.dtype(scale) if version >= 23 else _WIDE
    if exactness.name not in ("float16", "bfloat16", "float64"):
        exactness = _WIDE
    scale, zero = (_spread(net, each, x, axis, block_size) for each in (scale, zero))
    if exactness == _WIDE and not is_float(dtype):
        return net.add("Quantize", net.cast(x, _WIDE), net.cast(scale, _WIDE), zero)
    if exactness == np.float64:
        raise Error("dividing in float64 is not supported")
    terms = (net.cast(net.cast(each, exactness), _WIDE) for each in (x, scale))
    steps = net.cast(net.cast(net.add("Div", *terms), exactness, given=_WIDE), _WIDE, exactness)
    if not is_float(dtype):
        return net.add("Quantize", steps, net.constant(1, _WIDE), zero)
    shifted = net.declare(net.add("Add", steps, net.cast(zero, _WIDE)), _WIDE)
    return converted(net, shifted, dtype, saturate, version)


@translates("DequantizeLinear")
def dequantize(
    net: Builder,
    x: str,
    scale: str,
    zero: str | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> str:
    def spread(values: str) -> str:
        return _spread(net, net.cast(values, _WIDE), x, axis, block_size)

    steps = net.cast(x, _WIDE)
    steps = net.add("Sub", steps, spread(zero)) if zero else steps
    dtype = dtype_of(output_dtype) if output_dtype else net.dtype(scale)
    return net.cast(net.add("Mul", steps, spread(scale)), dtype, given=_WIDE)


def _spread(net: Builder, values: str, x: str, axis: int, block_size: int = 0) -> str:
    """Make a scale or a zero point broadcast to `x`: it is for all, each index or each block."""
    shape, own = net.shape(x), net.shape(values)
    if own in ((), (1,)):
        spread = net.add("Squeeze", values) if own else values
    elif block_size > 0:
        indices = net.add("Range", net.constant(0), _size(net, x, axis), net.constant(1))
        spread = net.add(
            "Gather", values, net.add("Div", indices, net.constant(block_size)), axis=axis
        )
    elif own is None or len(own) > 1 or (shape is None and axis >= 0):
        raise Error("it needs one scale, a vector for an input of known rank, or a `block_size`")
    else:
        later = -1 - axis if shape is None else len(shape) - 1 - axis_index(axis, len(shape))
        spread = net.add("Reshape", values, shape=[-1, *[1] * later])
    return net.declare(spread, net.dtype(values)) if spread != values else values


def _size(net: Builder, x: str, axis: int) -> str:
    return net.add("Gather", net.add("Shape", x), net.constant(axis), wrap_indices=True)


@translates("DynamicQuantizeLinear")
def dynamic_quantize(net: Builder, x: str) -> list[str]:
    return net.add_many("DynamicQuantize", 3, x)


@translates("QLinearMatMul")
def quantized_matmul(
    net: Builder,
    a: str,
    a_scale: str,
    a_zero: str,
    b: str,
    b_scale: str,
    b_zero: str,
    y_scale: str,
    y_zero: str,
) -> str:
    sums = matmul_integer(net, a, b, a_zero, b_zero)
    if len(net.shape(a_scale) or ()) == 1:
        a_scale = _spread(net, a_scale, a, axis=-2)
    if net.shape(b_scale) == (1,):
        b_scale = _spread(net, b_scale, b, axis=-1)
    return _requantized(net, sums, a_scale, b_scale, y_scale, y_zero)


@translates("QLinearConv")
def quantized_conv(
    net: Builder,
    x: str,
    x_scale: str,
    x_zero: str,
    w: str,
    w_scale: str,
    w_zero: str,
    y_scale: str,
    y_zero: str,
    bias: str | None = None,
    *,
    auto_pad: Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"],
    group: int,
    kernel_shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
) -> str:
    if not (kernel := kernel_shape or (net.shape(w) or ())[2:]):
        raise Error("it needs `kernel_shape`, or weights of a known shape")

    def for_each_filter(values: str) -> str:
        column = net.add("Reshape", values, shape=[-1, *[1] * len(kernel)])
        return net.declare(column, net.dtype(values))

    window = {
        "kernel_shape": kernel_shape,
        "strides": strides,
        "dilations": dilations,
        "pads": pads,
    }
    sums = conv_integer(net, x, w, x_zero, w_zero, auto_pad=auto_pad, group=group, **window)
    sums = net.add("Add", sums, for_each_filter(bias)) if bias else sums
    return _requantized(net, sums, x_scale, for_each_filter(w_scale), y_scale, y_zero)


def _requantized(net: Builder, sums: str, first: str, second: str, scale: str, zero: str) -> str:
    """Quantise the int32 products of two inputs, whose scales are `first` and `second`."""
    first, second, scale = (net.cast(each, _WIDE) for each in (first, second, scale))
    factor = net.add("Div", net.add("Mul", first, second), scale)
    steps = net.add("Mul", net.cast(sums, _WIDE, given=np.int32), factor)
    return net.add("Quantize", steps, net.constant(1, _WIDE), zero)
