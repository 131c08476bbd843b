"""GridSample, which reads images at places that are computed."""

import functools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias, TypedDict, Unpack

import numpy as np

from blobnet.ops.vision.interpolation import Mode, cubic, cubic_slope
from blobnet.ops.vision.taps import Taps
from blobnet.runtime import BlobReference, Error, Net, Reals, Shape, Tensor, TensorSpec, operator

Padding: TypeAlias = Literal["zeros", "border", "reflection"]

# A place beyond this is outside any image, and is still an exact index.
_FAR = 2.0**40


class _Sampling(TypedDict, total=False):
    mode: Mode
    padding_mode: Padding
    align_corners: bool
    in_pixels: bool


@operator("GridSample")
def grid_sample(x: Reals, grid: Reals, *, out: Tensor, **how: Unpack[_Sampling]) -> None:
    """Read each image of `x`, which is `[N, C, *sizes]`, at the places in its `grid`.

    `grid` is `[N, *new sizes, len(sizes)]`, and gives the innermost coordinate first. -1 and 1 are
    the image's edges, or with `align_corners` the centres of its outermost pixels; with
    `in_pixels`, coordinates are indices instead. `mode` is "linear", the default, "nearest" or
    "cubic". Outside lie "zeros", or as `padding_mode` says the "border" or a "reflection".
    """
    for image, places, result in zip(_planes(x), grid, _planes(out), strict=True):
        _crossed(_axes(x.shape[2:], places, how)).along(1, image, result)()


@grid_sample.infer
def _sampled(x: TensorSpec, grid: TensorSpec) -> TensorSpec:
    if x.ndim < 3 or 0 in x.shape[2:]:
        raise Error("its input must have a batch, channels, and further sizes above 0")
    if grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.ndim - 2):
        raise Error(f"the grid must have {x.ndim} axes: [{x.shape[0]}, ..., {x.ndim - 2}]")
    return TensorSpec((*x.shape[:2], *grid.shape[1:-1]), x.dtype)


@grid_sample.gradient
def _(
    net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **how: Unpack[_Sampling]
) -> Sequence[BlobReference]:
    return tuple(net.GridSampleGradient([dy, *inputs], 2, **how))


@operator("GridSampleGradient", outputs=2)
def grid_sample_gradient(
    dy: Reals, x: Reals, grid: Reals, *, out: Sequence[Tensor], **how: Unpack[_Sampling]
) -> None:
    """Give the gradients of GridSample's images and of its grid."""
    dx, dgrid = out
    for n, (above, image) in enumerate(zip(_planes(dy), _planes(x), strict=True)):
        axes = _axes(x.shape[2:], grid[n], how)
        _crossed(axes).transposed().along(1, above, _planes(dx)[n])()
        for moved, axis in enumerate(axes):
            sloped = [*axes[:moved], axis._replace(weights=axis.slopes), *axes[moved + 1 :]]
            changes = above * _crossed(sloped).applied(image)
            dgrid[n, ..., -1 - moved] = changes.sum(axis=0).reshape(dy.shape[2:])


@grid_sample_gradient.infer
def _(dy: TensorSpec, x: TensorSpec, grid: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    if dy != (y := _sampled(x, grid)):
        raise Error(f"the output's gradient must be {y}")
    return x, grid


class _Axis(NamedTuple):
    """Tables with a column for each place. `slopes` are the derivatives of `weights` by it."""

    size: int
    sources: Tensor
    weights: Tensor
    slopes: Tensor


def _planes(images: Tensor) -> Tensor:
    return images.reshape(*images.shape[:2], math.prod(images.shape[2:]))


def _axes(sizes: Shape, grid: Tensor, how: _Sampling) -> list[_Axis]:
    return [_axis(size, grid[..., -1 - n].ravel(), how) for n, size in enumerate(sizes)]


def _axis(size: int, given: Tensor, how: _Sampling) -> _Axis:
    mode, margin = how.get("mode", "linear"), 0.0 if how.get("align_corners") else 0.5
    confined = functools.partial(_confined, size, margin, how.get("padding_mode", "zeros"))
    pace = 1.0 if how.get("in_pixels") else (size - 1) / 2 + margin
    places = given if how.get("in_pixels") else (given + 1) * pace - margin
    places = np.nan_to_num(places, nan=-_FAR).clip(-_FAR, _FAR)
    if mode == "cubic":
        # As in PyTorch, here it is each tap that is brought inside, and not the place.
        sources = np.floor(places) + np.arange(-1, 3)[:, None]
        gaps = places - sources
        weights, slopes = cubic(abs(gaps)), cubic_slope(abs(gaps)) * np.sign(gaps)
        sources = confined(sources)[0]
    elif mode == "linear":
        places, turns = confined(places)
        below = np.floor(places)
        sources, past = np.stack([below, below + 1]), places - below
        weights, slopes = np.stack([1 - past, past]), np.stack([-turns, turns])
    else:
        sources = np.rint(confined(places)[0])[None]
        weights, slopes = np.ones_like(sources), np.zeros_like(sources)
    inside = (sources >= 0) & (sources < size)
    return _Axis(size, sources.astype(np.int64) * inside, weights * inside, slopes * inside * pace)


def _confined(size: int, margin: float, padding: Padding, places: Tensor) -> tuple[Tensor, Tensor]:
    """Move places to where the padding takes their values from. Give the derivatives too."""
    turns = np.ones_like(places)
    if padding == "zeros":
        return places, turns
    if padding == "reflection" and (span := size - 1 + 2 * margin):
        laps, rest = np.divmod(abs(places + margin), span)
        is_back = laps % 2 == 1
        turns = np.where(is_back == (places + margin < 0), turns, -turns)
        places = np.where(is_back, span - rest, rest) - margin
    return places.clip(0, size - 1), turns * ((places > 0) & (places < size - 1))


def _crossed(axes: Sequence[_Axis]) -> Taps:
    """Pair each tap on an axis with all those on the others, as taps on the flattened image."""
    size, sources, weights, _ = axes[0]
    for axis in axes[1:]:
        shape = len(sources) * len(axis.sources), sources.shape[1]
        sources = (sources[:, None] * axis.size + axis.sources).reshape(shape)
        weights = (weights[:, None] * axis.weights).reshape(shape)
        size *= axis.size
    return Taps.of(size, sources.T, weights.T)
