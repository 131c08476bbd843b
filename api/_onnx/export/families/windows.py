"""Convolutions and pools."""

import math
from typing import Any

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.placement import Placements, padded, pads_of
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value
from blobnet.base.errors import Error
from blobnet.ops.vision.window import Axis, Window

_LOWEST = float(np.finfo(np.float32).min)


def _names(op_type: str) -> list[str]:
    return [op_type, *(f"{op_type}{rank}D" for rank in (1, 2, 3))]


def _images_and_filters(x: Value, w: Value, how: dict[str, Any]) -> tuple[Value, Value]:
    """Put the channels of both first, and the kernel among the arguments."""
    x.require_rank(w.ndim)
    x, w = (y.channels_first(how.get("order", "NCHW")) for y in (x, w))
    if None not in w.shape[2:]:
        how["kernels"] = w.shape[2:]
    elif how.get("infer_kernel"):
        raise Error("the size of its kernel cannot be worked out")
    return x, w


@exports(*_names("Conv"), "ConvRelu")
def conv(
    graph: Builder, x: Value, w: Value, b: Value | None = None, *, op_type: str, **how: Any
) -> Value:
    x, w = _images_and_filters(x, w, how)
    windows = Placements(x, how)
    if (padding := windows.padding()) is None:
        x, padding = windows.padded(), {}
    y = graph.add("Conv", x, w, b, group=how.get("group", 1), **windows.attributes, **padding)
    y = graph.add("Relu", y) if op_type == "ConvRelu" else y
    return y.in_order(how.get("order", "NCHW"))


@exports("ConvInteger")
def conv_integer(
    graph: Builder, x: Value, w: Value, x_zero: Value, w_zero: Value, **how: Any
) -> Value:
    x, w = _images_and_filters(x, w, how)
    windows = Placements(x, how)
    if (padding := windows.padding()) is None:
        raise Error("ONNX cannot place its windows")
    attributes = {"group": how.get("group", 1), **windows.attributes, **padding}

    def convolved(filters: Value, zero: Value | None = None) -> Value:
        return graph.add("ConvInteger", x, filters, x_zero.scalar(), zero, **attributes)

    if w_zero.has_shape and set(w_zero.shape) <= {1}:
        return convolved(w, w_zero.scalar())
    # ONNX Runtime takes only one zero point for all filters, so theirs make filters of their own.
    return convolved(w) - convolved(graph.full(w.sizes(), w_zero.by_row_of(w)))


@exports("Fold")
def fold(graph: Builder, x: Value, sizes: Value, kernel: Value, **steps: Any) -> Value:
    return graph.add("Col2Im", x, graph.vector(sizes), graph.vector(kernel), **steps)


@exports("ConvTranspose")
def conv_transpose(graph: Builder, x: Value, w: Value, b: Value | None = None, **how: Any) -> Value:
    x, w = _images_and_filters(x, w, how)
    sizes = x.shape[2:] if x.has_shape else (None,) * (w.ndim - 2)
    # These two give the pads or the lengths of one size of image, so a free size must do without.
    lengths = how.get("cropped_sizes") or how.get("output_sizes") if None in sizes else None
    plain = {
        **how,
        "order": "NCHW",
        **({"cropped_sizes": (), "output_sizes": ()} if lengths else {}),
    }
    axes = Window.spreading((1, 1, *(size or 1 << 20 for size in sizes)), plain).axes
    window = {
        "group": how.get("group", 1),
        "kernel_shape": [axis.kernel for axis in axes],
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
    }
    befores, afters = np.array([pads_of(axis) for axis in axes]).T
    if not lengths and min(befores) >= 0 and all(-afters < window["strides"]):
        window["pads"] = [*befores.tolist(), *afters.clip(0).tolist()]
        y = graph.add("ConvTranspose", x, w, b, output_padding=(-afters).clip(0).tolist(), **window)
    else:
        y = graph.add("ConvTranspose", x, w, **window)
        crops = [
            _crop(y.size(2 + n), axis, lengths and lengths[n], how) for n, axis in enumerate(axes)
        ]
        y = padded(y, crops)
        y = y + b.unsqueeze(*range(1, 1 + len(axes))) if b else y
    return y.in_order(how.get("order", "NCHW"))


def _crop(whole: Value, axis: Axis, length: int | None, how: dict[str, Any]) -> Value:
    """Give the widths by which to pad an axis of a transposed convolution that cut nothing."""
    graph, (before, after) = whole.graph, pads_of(axis)
    if not length:
        return graph.vector(-before, -after)
    start = graph.vector(before)
    if how.get("cropped_sizes"):
        excess = graph.add("Max", whole - (before + after + length), 0)
        start = (excess + int(how.get("odd_pad_first", False))) / 2
    return graph.vector(-start, start + length - whole)


@exports(*_names("MaxPool"))
def max_pool(graph: Builder, x: Value, *, order: str = "NCHW", **how: Any) -> Value:
    x = x.channels_first(order)
    if how.get("global_pooling"):
        return graph.add("GlobalMaxPool", _images(x)).in_order(order)
    windows = Placements(x, how)
    if (padding := windows.padding(below_kernel=True)) is None:
        x, padding = windows.padded(_LOWEST), {}
    return graph.add("MaxPool", x, **windows.attributes, **padding).in_order(order)


@exports("MaxPoolIndices")
def max_pool_indices(graph: Builder, x: Value, *, column_major: bool, **how: Any) -> Value:
    if how.get("order") == "NHWC" or how.get("global_pooling"):
        raise Error("ONNX numbers only the elements of NCHW images, under a window of a fixed size")
    windows = Placements(x, how)
    if (padding := windows.padding(below_kernel=True)) is None:
        raise Error("ONNX cannot place its windows")
    attributes = {"storage_order": int(column_major), **windows.attributes, **padding}
    return graph.add_many("MaxPool", 2, x, **attributes)[1]


@exports(*_names("AveragePool"))
def average_pool(
    graph: Builder, x: Value, *, order: str = "NCHW", divisor: int | None = None, **how: Any
) -> Value:
    x = x.channels_first(order)
    if how.get("global_pooling"):
        axes = range(2, _images(x).ndim) if divisor else ()
        y = (
            graph.add("ReduceSum", x, axes) / divisor
            if divisor
            else graph.add("GlobalAveragePool", _images(x))
        )
        return y.in_order(order)

    def counted(axis: Axis) -> tuple[int, int]:
        """Give how much of each pad counts toward the means."""
        before, after = pads_of(axis)
        if divisor or how.get("count_include_pad"):
            return before, after - (0 if divisor else axis.overhang)
        margin = axis.before if how.get("count_even_pad") else 0
        return min(before, margin), min(after, margin)

    windows = Placements(x, how)
    samples = [axis for each in windows for axis in each.samples]
    counts_all = all(counted(axis) == pads_of(axis) for axis in samples)
    counts_none = all(max(counted(axis)) <= 0 for axis in samples)
    padding, area = (
        windows.padding(below_kernel=True),
        math.prod(windows.attributes["kernel_shape"]),
    )
    if padding and (counts_all or counts_none):
        includes = int(not counts_none)
        y = graph.add("AveragePool", x, count_include_pad=includes, **windows.attributes, **padding)
    else:
        y = graph.add("AveragePool", windows.padded(), **windows.attributes)
        if not counts_all:
            y /= graph.add("Max", _shares(x, windows, windows.measured(counted)), 1 / area)
    return (y * (area / divisor) if divisor else y).in_order(order)


def _shares(x: Value, windows: Placements, counted: list[Value]) -> Value:
    """Give the share of each window that counts."""
    graph = x.graph
    ones = padded(graph.full(graph.vector(1, 1, x.sizes(2)), np.float32(1)), counted, 1)
    rest = [whole - part for whole, part in zip(windows.measured(pads_of), counted, strict=True)]
    return graph.add("AveragePool", padded(ones, rest), **windows.attributes)


def _images(x: Value) -> Value:
    if x.has_shape and x.ndim < 3:
        raise Error("its input must have a batch, channels, and a height or a width")
    return x
