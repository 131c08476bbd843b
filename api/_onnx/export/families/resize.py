"""Operators that bring images to other sizes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value
from blobnet.base.errors import Error

_FROM_THE_CORNER = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def _target(
    graph: Builder, given: Value | None, sizes: Sequence[int] | None, scales: Sequence[float] | None
) -> Value:
    """Give a vector of sizes, as int64, or of scales, as float32."""
    if given:
        return given if given.dtype.kind == "f" else graph.vector(given)
    return graph.constant(scales or (), np.float32) if sizes is None else graph.vector(sizes)


@exports("Resize")
def resize(
    graph: Builder, x: Value, given: Value | None = None, roi: Value | None = None, **how: Any
) -> Value:
    target = _target(graph, given, how.pop("sizes", None), how.pop("scales", None))
    if how.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        raise Error("ONNX no longer has the transformation 'tf_half_pixel_for_nn'")
    if how.get("nearest_mode") == "by_scale":
        shrinks = target.array is None or target.array.min() < 1
        if shrinks and how.get("mode", "nearest") == "nearest":
            raise Error("ONNX no longer rounds by the scale. It needs fixed scales of 1 or more")
        how["nearest_mode"] = "floor"
    attributes = {name: int(x) if isinstance(x, bool) else x for name, x in how.items()}
    if "axes" in how:
        attributes["axes"] = [x.axis(axis) for axis in how["axes"]]
        # ONNX's inference fails on `axes` beside sizes that are computed.
        stretches = how.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        if target.array is None and target.dtype.kind == "i" and stretches and not roi:
            target = graph.add("ScatterElements", x.sizes(), attributes.pop("axes"), target)
    targets = (target, None) if target.dtype.kind == "f" else (None, target)
    return graph.add("Resize", x, roi, *targets, **attributes)


@exports("ResizeNearest", ignoring="order")
def resize_nearest(
    graph: Builder,
    x: Value,
    given: Value | None = None,
    *,
    height_scale: float = 1.0,
    width_scale: float = 1.0,
    sizes: Sequence[int] | None = None,
    align_corners: bool = False,
) -> Value:
    """ONNX divides where this multiplies, and the two round alike only for powers of two."""
    x.require_rank(4)
    target = _target(graph, given, sizes, (height_scale, width_scale))
    is_scale, known = target.dtype.kind == "f", target.array
    is_exact = is_scale and known is not None and all(math.frexp(by)[0] == 0.5 for by in known)
    if is_exact and not align_corners:
        return graph.add("Resize", x, None, target, axes=[2, 3], **_FROM_THE_CORNER)
    old = x.sizes(2).cast(np.float32)
    new = graph.add("Floor", old * target) if is_scale else target.cast(np.float32)
    if align_corners:
        pitch = (old - 1) / graph.add("Max", new - 1, 1)
    else:
        pitch = old / graph.add("Max", new, 1)
        if is_scale:
            is_same = graph.add("ReduceMin", old.equals(new).cast(np.int32)).cast(np.bool_)
            pitch = graph.where(is_same, pitch, graph.add("Reciprocal", target))
    for n in (0, 1):
        places = graph.arange(new.take(np.int64(n))) * pitch.take(np.int64(n))
        places = places.cast(np.float64) + 0.5 if align_corners else places
        x = x.take(graph.add("Min", places.cast(np.int64), x.size(2 + n) - 1), axis=2 + n)
    return x


@exports("AdaptiveAveragePool")
def adaptive_average_pool(graph: Builder, x: Value, *, sizes: Sequence[int]) -> Value:
    """Each cell's sum is the difference of two running sums, which are kept in float64."""
    x.require_rank(4)
    y = x.cast(np.float64)
    for axis, count in enumerate(sizes, 2):
        edges = graph.vector(range(count)) * x.size(axis)
        starts, stops = edges / count, (edges + x.size(axis) + (count - 1)) / count
        sums = graph.add("CumSum", y.pad([1, 0], [axis]), np.int64(axis))
        widths = (stops - starts).cast(np.float64).unsqueeze(*range(1, 4 - axis))
        y = (sums.take(stops, axis) - sums.take(starts, axis)) / widths
    return y.cast(x.dtype)
