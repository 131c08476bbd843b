"""The resizings of NCHW images that Caffe2 and Paddle have. They only choose other taps."""

from collections.abc import Sequence
from typing import Literal, TypedDict, Unpack

import numpy as np

from blobnet.ops.shapes.sizes import with_values
from blobnet.ops.vision.resize import Target, differentiate, scaled, sizes_or_scales
from blobnet.ops.vision.taps import Taps, resample, spread
from blobnet.runtime import Error, Floats, Launches, Tensor, TensorSpec, operator


class _Nearest(TypedDict, total=False):
    height_scale: float
    width_scale: float
    sizes: Sequence[int]
    align_corners: bool
    order: Literal["NCHW"]


@operator("ResizeNearest")
def resize_nearest(
    x: Floats, target: Target | None = None, *, out: Tensor, **how: Unpack[_Nearest]
) -> Launches:
    """Resize NCHW images by repeating or leaving out pixels.

    The new height and width are `sizes`, or else the old ones times `height_scale` and
    `width_scale`, rounded down; or `target` gives them, as for Resize. Pixel `i` comes from
    `floor(i / scale)`; with `align_corners`, from the nearest pixel when the first and the last of
    both images coincide.
    """
    yield from resample(x, _nearest_taps(TensorSpec.of(x), *with_values([target]), **how), out)


@resize_nearest.infer
def _resized_image(
    x: TensorSpec, target: TensorSpec | None = None, **how: Unpack[_Nearest]
) -> TensorSpec | None:
    if target is not None and target.values is None:
        return None
    return _image(x, sizes=_image_sizes(x, target, how)[0])


@operator("ResizeNearestGradient")
def resize_nearest_gradient(
    dy: Floats, x: Floats, target: Target | None = None, *, out: Tensor, **how: Unpack[_Nearest]
) -> Launches:
    """Add each element of `dy` to the pixel of `x` that ResizeNearest put in its place."""
    yield from spread(dy, _nearest_taps(TensorSpec.of(x), *with_values([target]), **how), out)


def _image_sizes(
    x: TensorSpec, target: TensorSpec | None, how: _Nearest
) -> tuple[Sequence[int], Sequence[float]]:
    by = () if "sizes" in how else (how.get("height_scale", 1.0), how.get("width_scale", 1.0))
    sizes, scales = sizes_or_scales(target, how.get("sizes"), by)
    _image(x, sizes=sizes or [0] * len(scales))
    return sizes or scaled(x.shape[2:], scales), scales


def _nearest_taps(
    x: TensorSpec, target: TensorSpec | None = None, **how: Unpack[_Nearest]
) -> dict[int, Taps]:
    """Caffe2 and Paddle multiply where Resize divides, which rounds some places differently."""
    sizes, scales = _image_sizes(x, target, how)
    found = {}
    for n, (old, new) in enumerate(zip(x.shape[2:], sizes, strict=True)):
        places: Tensor = np.arange(new, dtype=np.float32)
        if how.get("align_corners"):
            places = (places * np.float32((old - 1) / max(new - 1, 1))).astype(np.float64) + 0.5
        elif scales and tuple(sizes) != x.shape[2:]:
            places *= 1 / np.float32(scales[n])
        else:
            places *= np.float32(old / max(new, 1))
        found[2 + n] = Taps.of(old, np.minimum(places.astype(np.int64), old - 1))
    return found


@operator("AdaptiveAveragePool")
def adaptive_average_pool(x: Floats, *, sizes: Sequence[int], out: Tensor) -> Launches:
    """Average NCHW images over a grid of cells, whose height and width in cells are `sizes`.

    Along `n` pixels, cell `i` of `m` reaches from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.
    """
    yield from resample(x, _cell_taps(x, sizes), out)


@adaptive_average_pool.infer
def _image(x: TensorSpec, *, sizes: Sequence[int]) -> TensorSpec:
    if x.ndim != 4 or 0 in x.shape[2:]:
        raise Error("its input must have a batch, channels, and a height and width above 0")
    if len(sizes) != 2 or min(sizes) < 0:
        raise Error(f"`sizes` must be a height and a width, not {list(sizes)}")
    return TensorSpec((*x.shape[:2], *sizes), x.dtype)


@operator("AdaptiveAveragePoolGradient")
def adaptive_average_pool_gradient(
    dy: Floats, x: Floats, *, sizes: Sequence[int], out: Tensor
) -> Launches:
    """Share each element of `dy` evenly among the pixels of its cell of `x`."""
    yield from spread(dy, _cell_taps(x, sizes), out)


def _cell_taps(x: Tensor, sizes: Sequence[int]) -> dict[int, Taps]:
    found = {}
    for axis, (old, new) in enumerate(zip(x.shape[2:], sizes, strict=True), 2):
        edges = np.arange(new + 1)[:, None] * old
        starts, stops = edges[:-1] // new, -(-edges[1:] // new)
        sources = starts + np.arange((stops - starts).max(initial=0))
        found[axis] = Taps.of(old, sources, (sources < stops) / (stops - starts))
    return found


differentiate(resize_nearest, _resized_image, resize_nearest_gradient)
differentiate(adaptive_average_pool, _image, adaptive_average_pool_gradient)
