"""Resize, and Upsample, which it replaced."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import REALS, translates
from blobnet.base.errors import Error
from blobnet.db.records.floats import is_float
from blobnet.ops.vision.interpolation import Mode, Policy, Rounding, Transform


@translates("Upsample", "Resize")
def resize_from_the_corner(
    net: Builder, x: str, scales: str, *, mode: Literal["nearest", "linear"]
) -> str:
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "by_scale"}
    return _resized(net, x, scales, mode=mode, **how)


@translates("Resize", since=11)
def resize(
    net: Builder,
    x: str,
    roi: str | None = None,
    scales: str | None = None,
    sizes: str | None = None,
    *,
    mode: Mode,
    coordinate_transformation_mode: Transform,
    nearest_mode: Rounding,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: Policy = "stretch",
) -> str:
    # Before opset 13 no input could be left out before another, so exporters give empty ones.
    if not (target := sizes if sizes and net.shape(sizes) != (0,) else scales):
        raise Error("it has neither scales nor sizes")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    return _resized(
        net,
        x,
        target,
        net.cast(roi, np.float32) if crops and roi else None,
        mode=mode,
        coordinate_transformation_mode=coordinate_transformation_mode,
        nearest_mode=nearest_mode,
        cubic_coeff_a=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        extrapolation_value=extrapolation_value,
        antialias=bool(antialias),
        axes=axes,
        keep_aspect_ratio_policy=keep_aspect_ratio_policy,
    )


def _resized(net: Builder, x: str, target: str, roi: str | None = None, **how: Any) -> str:
    own = net.dtype(x)
    if how["mode"] != "nearest" and not is_float(own):
        raise Error(f"the rounding of interpolated {own} is not settled")
    wide = np.dtype(np.float32) if is_float(own) and own not in REALS else own
    inputs = [target, roi]
    # Stored scales decide shapes, and so are as fixed as stored integers are.
    fixed = net.constants.get(target, net.parameters.get(target))
    if fixed is not None and not roi:
        inputs, how["scales" if is_float(fixed.dtype) else "sizes"] = [], fixed.ravel().tolist()
    return net.cast(net.add("Resize", net.cast(x, wide), *inputs, **how), own, given=wide)
