"""Convolutions and pools."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import FLOATS, translates
from blobnet.base.errors import Error

_AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
_Ints: TypeAlias = Sequence[int] | None


@translates("Conv", takes=FLOATS)
def conv(
    net: Builder,
    x: str,
    w: str,
    b: str | None = None,
    *,
    auto_pad: _AutoPad,
    group: int,
    kernel_shape: _Ints = None,
    strides: _Ints = None,
    dilations: _Ints = None,
    pads: _Ints = None,
) -> str:
    window = _window(net, x, _kernel(net, w, kernel_shape), strides, dilations, pads, auto_pad)
    return net.add("Conv", x, w, b, group=group, **window)


@translates("ConvInteger")
def conv_integer(
    net: Builder,
    x: str,
    w: str,
    x_zero: str | None = None,
    w_zero: str | None = None,
    *,
    auto_pad: _AutoPad,
    group: int,
    kernel_shape: _Ints = None,
    strides: _Ints = None,
    dilations: _Ints = None,
    pads: _Ints = None,
) -> str:
    window = _window(net, x, _kernel(net, w, kernel_shape), strides, dilations, pads, auto_pad)
    zeros = x_zero or net.constant(0, net.dtype(x)), w_zero or net.constant(0, net.dtype(w))
    return net.add("ConvInteger", x, w, *zeros, group=group, **window)


@translates("ConvTranspose", takes=FLOATS)
def conv_transpose(
    net: Builder,
    x: str,
    w: str,
    b: str | None = None,
    *,
    auto_pad: _AutoPad,
    group: int,
    kernel_shape: _Ints = None,
    strides: _Ints = None,
    dilations: _Ints = None,
    pads: _Ints = None,
    output_padding: _Ints = None,
    output_shape: _Ints = None,
) -> str:
    kernel = _kernel(net, w, kernel_shape)
    if output_shape:
        window = _window(net, x, kernel, strides, dilations)
        # Some exporters write the batch and the channels too.
        sizes = output_shape[-len(kernel) :] if kernel else output_shape
        window |= {"cropped_sizes": sizes, "odd_pad_first": auto_pad != "SAME_UPPER"}
    elif auto_pad.startswith("SAME"):
        pads = _pads_to_multiply(kernel, strides, dilations, output_padding, auto_pad)
        window = _window(net, x, kernel, strides, dilations, pads)
    else:
        window = _window(net, x, kernel, strides, dilations, pads, auto_pad)
    return net.add("ConvTranspose", x, w, b, group=group, adjs=output_padding, **window)


def _pads_to_multiply(
    kernel: _Ints, strides: _Ints, dilations: _Ints, extras: _Ints, auto_pad: _AutoPad
) -> list[int]:
    """Give the pads with which a transposed convolution multiplies the sizes by the strides."""
    if not kernel:
        raise Error("with `auto_pad`, it needs `kernel_shape` or weights of a known shape")
    if any(len(given) != len(kernel) for given in (strides, dilations, extras) if given):
        raise Error("its attributes differ in their number of axes")
    spans = np.subtract(kernel, 1) * (dilations or 1) + 1
    totals = np.maximum(spans + (extras or 0) - (strides or 1), 0)
    starts = (totals + (auto_pad == "SAME_LOWER")) // 2
    return [*starts, *(totals - starts)]


@translates("MaxPool")
def max_pool(
    net: Builder,
    x: str,
    *,
    outputs: int,
    auto_pad: _AutoPad,
    kernel_shape: Sequence[int],
    strides: _Ints = None,
    dilations: _Ints = None,
    pads: _Ints = None,
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> list[str]:
    window = _window(net, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    own = net.dtype(x)
    wide = own if own == np.float64 else np.dtype(np.float32)
    x = net.cast(x, wide)
    results = [net.cast(net.add("MaxPool", x, ties="first", **window), own, given=wide)]
    if outputs > 1:
        results.append(net.add("MaxPoolIndices", x, column_major=bool(storage_order), **window))
    return results


@translates("AveragePool", takes=FLOATS)
def average_pool(
    net: Builder,
    x: str,
    *,
    auto_pad: _AutoPad,
    kernel_shape: Sequence[int],
    strides: _Ints = None,
    dilations: _Ints = None,
    pads: _Ints = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> str:
    if ceil_mode and count_include_pad and max(dilations or [1]) > 1:
        # ONNX's tests count what `ceil_mode` adds to such a window, and ONNX Runtime does not.
        raise Error("its result is not settled for dilations with ceil_mode and counted pads")
    window = _window(net, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return net.add("AveragePool", x, count_include_pad=bool(count_include_pad), **window)


@translates("LpPool", takes=FLOATS)
def lp_pool(
    net: Builder,
    x: str,
    *,
    p: int,
    auto_pad: _AutoPad,
    kernel_shape: Sequence[int],
    strides: _Ints = None,
    dilations: _Ints = None,
    pads: _Ints = None,
    ceil_mode: int = 0,
) -> str:
    window = _window(net, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _norms(net, x, p, window)


@translates("GlobalMaxPool", takes=FLOATS)
def global_max_pool(net: Builder, x: str) -> str:
    return net.add("MaxPool", x, ties="first", **_whole_image(net, x))


@translates("GlobalAveragePool", takes=FLOATS)
def global_average_pool(net: Builder, x: str) -> str:
    return net.add("AveragePool", x, **_whole_image(net, x))


@translates("GlobalLpPool", takes=FLOATS)
def global_lp_pool(net: Builder, x: str, *, p: int) -> str:
    return _norms(net, x, p, _whole_image(net, x))


@translates("MaxUnpool")
def max_unpool(
    net: Builder,
    x: str,
    ids: str,
    shape: str | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: _Ints = None,
    pads: _Ints = None,
) -> str:
    rank = len(kernel_shape)
    steps, pads = np.array([1, 1, *(strides or [1] * rank)]), pads or [0, 0] * rank
    if not rank == len(steps) - 2 == len(pads) / 2:
        raise Error("its attributes differ in their number of axes")
    if not shape:
        spans = np.array([1, 1, *np.subtract(kernel_shape, pads[:rank]) - pads[rank:]])
        scaled = net.add("Mul", net.add("Shape", x), net.constant(steps, np.int64))
        shape = net.add("Add", scaled, net.constant(spans - steps, np.int64))
    zeros = net.add("Expand", net.constant(0, net.dtype(x)), shape)
    flat = (net.add("FlattenToVec", each) for each in (zeros, ids, x))
    return net.add("Reshape", net.add("ScatterElements", *flat), shape, allowzero=True)


@translates("Col2Im")
def col2im(
    net: Builder,
    x: str,
    sizes: str,
    kernel: str,
    *,
    strides: _Ints = None,
    dilations: _Ints = None,
    pads: _Ints = None,
) -> str:
    _check_rank(net, x, range((net.shape(sizes) or [0])[0] or 0))
    return net.add("Fold", x, sizes, kernel, strides=strides, dilations=dilations, pads=pads)


def _norms(net: Builder, x: str, p: int, window: dict[str, Any]) -> str:
    if p < 1:
        raise Error(f"p={p} is not supported")
    powers = net.add("Pow", net.add("Abs", x), exponent=float(p))
    sums = net.add("AveragePool", powers, divisor=1, **window)
    # Relu changes no sum, but stops the root's infinite gradient at a window of zeros.
    return net.add("Pow", net.add("Relu", sums), exponent=1 / p)


def _kernel(net: Builder, w: str, kernel_shape: _Ints) -> _Ints:
    sizes = (net.shape(w) or ())[2:]
    known = [size for size in sizes if size is not None]
    return kernel_shape or (known if len(known) == len(sizes) else None)


def _window(
    net: Builder,
    x: str,
    kernel: _Ints,
    strides: _Ints,
    dilations: _Ints = None,
    pads: _Ints = None,
    auto_pad: _AutoPad = "NOTSET",
    ceil_mode: int = 0,
) -> dict[str, Any]:
    """Give the arguments that place our operators' windows."""
    _check_rank(net, x, kernel)
    window: dict[str, Any] = {"kernels": kernel} if kernel else {"infer_kernel": True}
    window |= {"strides": strides, "dilations": dilations}
    if auto_pad == "NOTSET":
        window["pads"] = pads
    elif auto_pad != "VALID":
        return window | {"same_pad": True, "odd_pad_first": auto_pad == "SAME_LOWER"}
    return window | {"ceil_mode": True} if ceil_mode else window


def _whole_image(net: Builder, x: str) -> dict[str, Any]:
    _check_rank(net, x)
    return {"global_pooling": True}


def _check_rank(net: Builder, x: str, kernel: _Ints = None) -> None:
    if len(kernel or (net.shape(x) or ())[2:]) > 3:
        raise Error("more than three spatial dimensions are not supported")
