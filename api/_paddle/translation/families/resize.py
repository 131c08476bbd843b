"""Nearest and bilinear interpolation of images."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.families.vision import Layout, pair
from blobnet._paddle.translation.rules import translates
from blobnet.base.errors import Error

_SLOTS = "X OutSize? SizeTensor* Scale?"


@translates("nearest_interp_v2", "bilinear_interp_v2", slots=_SLOTS)
def interpolate(
    net: Builder,
    x: str,
    vector: str | None,
    sizes: list[str],
    given_scale: str | None,
    *,
    scale: Sequence[float] = (),
    out_h: int = 0,
    out_w: int = 0,
    align_corners: bool = True,
    align_mode: int = 1,
    interp_method: Literal["nearest", "bilinear"] = "nearest",
    data_layout: Layout = "NCHW",
) -> str:
    if sizes or vector:
        target = net.integers(sizes or [str(vector)])
    elif given_scale:
        target = net.add("Expand", given_scale, shape=[2])
    elif not scale:
        target = net.integers(pair("`out_h` and `out_w`", (out_h, out_w)))
    elif len(scale) == 2 and all(factor > 0 for factor in scale):
        target = net.constant(scale, np.float32)
    else:
        raise Error(f"`scale` must be two positive numbers, not {list(scale)}")
    return _resized(net, x, target, interp_method, align_corners, align_mode)


@translates("nearest_interp", "bilinear_interp", slots=_SLOTS)
def interpolate_by_sizes(
    net: Builder,
    x: str,
    vector: str | None,
    sizes: list[str],
    given_scale: str | None,
    *,
    scale: float = 0.0,
    out_h: int = 0,
    out_w: int = 0,
    align_corners: bool = True,
    align_mode: int = 1,
    interp_method: Literal["nearest", "bilinear"] = "bilinear",
    data_layout: Layout = "NCHW",
) -> str:
    """In the older operators, a scale gives only the new sizes, and their ratio the places."""
    if sizes or vector:
        target = net.integers(sizes or [str(vector)])
    elif given_scale or scale > 0:
        old = net.add("Cast", net.add("Shape", x, axes=[2, 3]), to="float32")
        target = net.integers([net.add("Mul", old, given_scale or net.constant(scale, np.float32))])
    else:
        target = net.integers(pair("`out_h` and `out_w`", (out_h, out_w)))
    return _resized(net, x, target, interp_method, align_corners, align_mode)


def _resized(net: Builder, x: str, target: str, method: str, corners: bool, mode: int) -> str:
    if method == "nearest":
        return net.add("ResizeNearest", x, target, align_corners=corners)
    transform = "align_corners" if corners else "asymmetric" if mode else "pytorch_half_pixel"
    how = {"axes": [2, 3], "mode": "linear", "coordinate_transformation_mode": transform}
    return net.add("Resize", x, target, **how)
