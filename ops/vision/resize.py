"""Resize, which brings any axes of a tensor to other sizes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias, Unpack

import numpy as np

from blobnet.ops.common import axis_index
from blobnet.ops.shapes.sizes import with_values
from blobnet.ops.vision.interpolation import ResizeArguments, Stretch
from blobnet.ops.vision.taps import resample, spread
from blobnet.runtime import (
    BlobReference,
    Elements,
    Error,
    Launches,
    Net,
    Operator,
    Reals,
    Tensor,
    TensorSpec,
    operator,
)

# Integers are sizes, and floats are scales.
Target: TypeAlias = Annotated[Tensor, Elements(np.int32, np.int64, np.float32, decide_shapes=True)]
_Box: TypeAlias = Annotated[Tensor, Elements(np.float32, decide_shapes=True)]


@operator("Resize")
def resize(
    x: Tensor,
    target: Target | None = None,
    roi: _Box | None = None,
    *,
    out: Tensor,
    **how: Unpack[ResizeArguments],
) -> Launches:
    """Resize the `axes` of `x`, by default all, to `sizes` or by `scales`.

    The input `target` may give these instead: sizes as integers, or scales as floats. `mode` is
    "nearest", which is the default and takes any type, "linear" or "cubic". The other arguments,
    and the box `roi` that "tf_crop_and_resize" cuts out, are those of ONNX's Resize. One more
    `nearest_mode`, "by_scale", is that of its opset 10: "ceil" where an axis shrinks, else "floor".
    """
    stretches = _stretches(TensorSpec.of(x), *with_values([target, roi]), **how)
    yield from resample(x, {axis: each.taps(how) for axis, each in stretches.items()}, out)
    for axis, stretch in stretches.items():
        if (outside := stretch.outside(how)).any():
            fill = np.array(how.get("extrapolation_value", 0)).astype(x.dtype)
            yield functools.partial(np.copyto, np.moveaxis(out, axis, -1), fill, where=outside)


@resize.infer
def _resized(
    x: TensorSpec,
    target: TensorSpec | None = None,
    roi: TensorSpec | None = None,
    **how: Unpack[ResizeArguments],
) -> TensorSpec | None:
    if how.get("mode", "nearest") != "nearest" and x.dtype not in (np.float32, np.float64):
        raise Error(f"it cannot interpolate {x.dtype}. Convert it to float32 with Cast")
    if target is not None and target.values is None:
        return None
    new = {axis: each.new for axis, each in _stretches(x, target, roi, **how).items()}
    return TensorSpec((new.get(axis, old) for axis, old in enumerate(x.shape)), x.dtype)


@operator("ResizeGradient")
def resize_gradient(
    dy: Reals,
    x: Reals,
    target: Target | None = None,
    roi: _Box | None = None,
    *,
    out: Tensor,
    **how: Unpack[ResizeArguments],
) -> Launches:
    """Share each element of `dy` among those of `x` from which Resize made it."""
    stretches = _stretches(TensorSpec.of(x), *with_values([target, roi]), **how)
    yield from spread(dy, {axis: each.taps(how) for axis, each in stretches.items()}, out)


def _stretches(
    x: TensorSpec,
    target: TensorSpec | None = None,
    roi: TensorSpec | None = None,
    **how: Unpack[ResizeArguments],
) -> dict[int, Stretch]:
    axes = [axis_index(axis, x.ndim) for axis in how.get("axes", range(x.ndim))]
    if len(set(axes)) < len(axes):
        raise Error(f"its `axes`, {axes}, name one twice")
    if (target is not None) + ("sizes" in how) + ("scales" in how) != 1:
        raise Error("it needs just one of `sizes`, `scales` and a second input")
    sizes, scales = sizes_or_scales(target, how.get("sizes"), how.get("scales"))
    olds, transform = [x.shape[axis] for axis in axes], how.get("coordinate_transformation_mode")
    if len(sizes or scales) != len(axes):
        raise Error(f"it needs {len(axes)} sizes or scales, but has {list(sizes or scales)}")
    if sizes:
        sizes, scales = _fitted(olds, sizes, how.get("keep_aspect_ratio_policy", "stretch"))
    else:
        sizes = scaled(olds, scales)
    if any(new and not old for old, new in zip(olds, sizes, strict=True)):
        raise Error("it cannot enlarge an axis that has no elements")
    crops = (
        _crops(roi, len(axes)) if transform == "tf_crop_and_resize" else [(0.0, 1.0)] * len(axes)
    )
    found = dict(zip(axes, map(Stretch, olds, sizes, scales, crops), strict=True))
    if transform == "tf_crop_and_resize":
        return {axis: each for axis, each in found.items() if each.old}
    # As in PyTorch and ONNX Runtime, scales too near to 1 to change any size change nothing.
    if sizes == olds or how.get("antialias"):
        return {axis: each for axis, each in found.items() if each.new != each.old}
    return {axis: each for axis, each in found.items() if each.scale != 1}


def sizes_or_scales(
    target: TensorSpec | None, sizes: Sequence[int] | None, scales: Sequence[float] | None
) -> tuple[Sequence[int], Sequence[float]]:
    """Give sizes and scales, from the input if there is one. One of the two is empty."""
    if target is not None:
        sizes, scales = ((), target.values) if target.dtype.kind == "f" else (target.values, ())
    if min(sizes or [0]) < 0:
        raise Error(f"the sizes cannot be negative, as in {list(sizes or ())}")
    if not all(0 < scale < math.inf for scale in scales or ()):
        raise Error(f"the scales must be positive and finite, not {list(scales or ())}")
    return sizes or (), scales or ()


def scaled(olds: Sequence[int], scales: Sequence[float]) -> list[int]:
    return [int(np.float32(old) * np.float32(by)) for old, by in zip(olds, scales, strict=True)]


def _fitted(olds: list[int], sizes: Sequence[int], policy: str) -> tuple[list[int], list[float]]:
    scales = [new / old if old else 1.0 for old, new in zip(olds, sizes, strict=True)]
    if policy == "stretch":
        return list(sizes), scales
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [int(old * np.float32(scale) + 0.5) for old in olds], [scale] * len(olds)


def _crops(roi: TensorSpec | None, count: int) -> list[tuple[float, float]]:
    if roi is None or roi.shape != (2 * count,):
        raise Error(f"to crop, it needs a third input with {count} starts and then {count} ends")
    corners = roi.values or (0,) * count + (1,) * count
    return list(zip(corners[:count], corners[count:], strict=True))


def differentiate(forward: Operator, infer: Callable[..., Any], backward: Operator) -> None:
    """Give a resizing its gradient: `backward`, which takes `dy` and then the same inputs."""

    @forward.gradient
    def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **how: Any) -> Any:
        return net.add(backward.name, [dy, *inputs], 1, **how)

    @backward.infer
    def _(dy: TensorSpec, x: TensorSpec, *others: TensorSpec | None, **how: Any) -> TensorSpec:
        if (y := infer(x, *others, **how)) not in (None, dy):
            raise Error(f"the output's gradient must be {y}")
        return x


differentiate(resize, _resized, resize_gradient)
