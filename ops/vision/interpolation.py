"""Where the elements of a resized axis lie among the old ones, and how those are weighed."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypedDict

import numpy as np

from blobnet.ops.vision.taps import Taps
from blobnet.runtime import Tensor

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Policy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]
Transform: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]

# As in PyTorch.
CUBIC_COEFFICIENT = -0.75

# A place this near to a half is one that rounding has moved, and ONNX Runtime takes it for a tie.
_TIE = 1e-6
_ROUNDINGS: dict[Rounding, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5 - _TIE),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


class ResizeArguments(TypedDict, total=False):
    sizes: Sequence[int]
    scales: Sequence[float]
    axes: Sequence[int]
    keep_aspect_ratio_policy: Policy
    mode: Mode
    coordinate_transformation_mode: Transform
    nearest_mode: Literal[Rounding, "by_scale"]
    cubic_coeff_a: float
    antialias: bool
    exclude_outside: bool
    extrapolation_value: float


class Stretch(NamedTuple):
    """An axis goes from `old` elements to `new`, which is `old * scale` before rounding."""

    old: int
    new: int
    scale: float
    crop: Sequence[float] = (0, 1)

    def places(self, how: ResizeArguments) -> Tensor:
        """Give each new element's place. The rounding is that of float32, as in trained models."""
        index, scale = np.arange(self.new, dtype=np.float32), np.float32(self.scale)
        last, steps = self.old - 1, max(self.new - 1, 1)
        places: Tensor = (index + 0.5) / scale - 0.5
        match how.get("coordinate_transformation_mode"):
            case "half_pixel_symmetric":
                offset = self.old / 2 * (1 - self.new / (self.old * scale))
                places = (offset + (index + 0.5).astype(float) / scale - 0.5).astype(np.float32)
            case "pytorch_half_pixel" if self.new == 1:
                places = index
            case "align_corners":
                places = index * last / steps
            case "asymmetric":
                places = index / scale
            case "tf_half_pixel_for_nn":
                places = (index + 0.5) / scale
            case "tf_crop_and_resize":
                start, end = np.array(self.crop, np.float32)
                places = start * last + index * (end - start) * last / steps
                if self.new == 1:
                    places = index + 0.5 * (start + end) * last
        return places

    def outside(self, how: ResizeArguments) -> Tensor:
        """Tell which new elements lie where a crop reaches beyond the old ones."""
        places = self.places(how)
        crops = how.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return np.asarray(crops & ~((places >= 0) & (places <= self.old - 1)))

    def taps(self, how: ResizeArguments) -> Taps:
        outside = self.outside(how)
        places = np.where(outside, 0, self.places(how)).astype(np.float64)[:, None]
        if how.get("mode", "nearest") == "nearest":
            if (rounding := how.get("nearest_mode", "round_prefer_floor")) == "by_scale":
                rounding = "ceil" if self.scale < 1 else "floor"
            sources, weights = _ROUNDINGS[rounding](places), np.ones_like(places)
        else:
            sources, weights = self._filtered(places, how)
        sources = sources.clip(0, self.old - 1).astype(np.int64)
        return Taps.of(self.old, sources, weights * ~outside[:, None])

    def _filtered(self, places: Tensor, how: ResizeArguments) -> tuple[Tensor, Tensor]:
        is_cubic = how.get("mode") == "cubic"
        squeeze = min(self.scale, 1) if how.get("antialias") and self.new else 1
        reach = math.ceil((1 + is_cubic) / squeeze)
        sources = np.floor(places) + np.arange(1 - reach, 1 + reach)
        distances = abs(sources - places) * squeeze
        if is_cubic:
            weights = cubic(distances, how.get("cubic_coeff_a", CUBIC_COEFFICIENT))
        else:
            weights = np.maximum(1 - distances, 0)
        if how.get("exclude_outside"):
            weights *= (sources >= 0) & (sources < self.old)
        return sources, weights / weights.sum(axis=1, keepdims=True)


def cubic(d: Tensor, a: float = CUBIC_COEFFICIENT) -> Tensor:
    """Give the weight that Keys' cubic convolution gives to an element at each distance `d`."""
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def cubic_slope(d: Tensor, a: float = CUBIC_COEFFICIENT) -> Tensor:
    """Give the derivative of `cubic`, for distances up to 2."""
    return np.where(d <= 1, (3 * (a + 2) * d - 2 * (a + 3)) * d, ((3 * d - 10) * d + 8) * a)
