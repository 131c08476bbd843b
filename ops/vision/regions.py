"""RoiAlign, which pools each of some boxes on images to one size."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Required, TypedDict, Unpack

import numpy as np

from blobnet.ops.vision.taps import Taps
from blobnet.runtime import BlobReference, Error, Indices, Net, Reals, Tensor, TensorSpec, operator

# Along one side of a bin. Only a box that is many times larger than any image needs more.
_MOST_SAMPLES = 1024


class _Pooling(TypedDict, total=False):
    sizes: Required[Sequence[int]]
    mode: Literal["avg", "max"]
    sampling_ratio: int
    spatial_scale: float
    aligned: bool


@operator("RoiAlign")
def roi_align(
    x: Reals, boxes: Reals, ids: Indices, *, out: Tensor, **how: Unpack[_Pooling]
) -> None:
    """Cut each box `[x1, y1, x2, y2]` into `sizes` bins, and pool its NCHW image over each.

    `ids` has each box's image, and `spatial_scale` turns its corners into pixels. With `aligned`,
    pixels' centres are at halves; without, at whole numbers, and no box is smaller than a pixel.
    A bin is the mean of `sampling_ratio` bilinear samples a side, or by default of about one for
    each pixel. In `mode` "max", it is the largest of the four weighted terms of any sample, as in
    ONNX. Only `x` gets a gradient.
    """
    for n, image, sources, weights in _regions(x, boxes, ids, how):
        if how.get("mode") == "max":
            pooled = (image[:, sources] * weights).max(axis=2)
        else:
            pooled = Taps.of(image.shape[1], sources, weights).applied(image)
        out[n] = pooled.reshape(out.shape[1:])


@roi_align.infer
def _pooled(
    x: TensorSpec, boxes: TensorSpec, ids: TensorSpec, *, sizes: Sequence[int]
) -> TensorSpec:
    if x.ndim != 4 or 0 in x.shape[2:]:
        raise Error("its input must have a batch, channels, and a height and width above 0")
    if ids.ndim != 1 or boxes.shape != (ids.size, 4):
        raise Error("it needs a vector of images' ids, and a row of four coordinates for each")
    if len(sizes) != 2 or min(sizes) < 1:
        raise Error(f"`sizes` must be a height and a width above 0, not {list(sizes)}")
    return TensorSpec((ids.size, x.shape[1], *sizes), x.dtype)


@roi_align.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **how: Any) -> Any:
    return net.RoiAlignGradient([dy, *inputs], **how)


@operator("RoiAlignGradient")
def roi_align_gradient(
    dy: Reals, x: Reals, boxes: Reals, ids: Indices, *, out: Tensor, **how: Unpack[_Pooling]
) -> None:
    """Share each element of `dy` among the pixels from which RoiAlign made its bin."""
    out[...] = 0
    for n, image, sources, weights in _regions(x, boxes, ids, how):
        above, below = dy[n].reshape(len(image), len(sources)), out[ids[n]].reshape(image.shape)
        if how.get("mode") == "max":
            winners = np.arange(len(sources)), (image[:, sources] * weights).argmax(axis=2)
            channels = np.arange(len(image))[:, None]
            np.add.at(below, (channels, sources[winners]), above * weights[winners])
        else:
            touched, places = np.unique(sources, return_inverse=True)
            taps = Taps.of(len(touched), places.reshape(sources.shape), weights)
            below[:, touched] += taps.transposed().applied(above)


@roi_align_gradient.infer
def _(
    dy: TensorSpec, x: TensorSpec, boxes: TensorSpec, ids: TensorSpec, *, sizes: Sequence[int]
) -> TensorSpec:
    if dy != (y := _pooled(x, boxes, ids, sizes=sizes)):
        raise Error(f"the output's gradient must be {y}")
    return x


def _regions(
    x: Tensor, boxes: Tensor, ids: Tensor, how: _Pooling
) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
    """Give each box's number, its image with flat planes, and the taps of its bins as tables."""
    if len(strays := ids[(ids < 0) | (ids >= len(x))]):
        raise Error(f"id {strays[0]} is out of range for {len(x)} images")
    channels, height, width = x.shape[1:]
    corners = boxes * how.get("spatial_scale", 1.0) - (0.5 if how.get("aligned") else 0)
    for n, (left, top, right, bottom) in enumerate(corners):
        rows, by_row = _side(top, bottom, height, how["sizes"][0], how)
        columns, by_column = _side(left, right, width, how["sizes"][1], how)
        shape = len(rows) * len(columns), -1
        sources = (rows[:, None, :, None] * width + columns[:, None]).reshape(shape)
        weights = (by_row[:, None, :, None] * by_column[:, None]).reshape(shape)
        yield n, x[ids[n]].reshape(channels, height * width), sources, weights


def _side(start: Any, end: Any, size: int, bins: int, how: _Pooling) -> tuple[Tensor, Tensor]:
    """Give the sources and the weights along one side of a box, with a row for each bin."""
    pitch = (end - start if how.get("aligned") else np.maximum(end - start, 1)) / bins
    wanted = how.get("sampling_ratio") or pitch
    if not (np.isfinite(pitch) and wanted <= _MOST_SAMPLES):
        raise Error(f"a box from {start} to {end} needs more than {_MOST_SAMPLES} samples a bin")
    if (count := math.ceil(wanted)) < 1:
        return np.zeros((bins, 1), np.int64), np.zeros((bins, 1), pitch.dtype)
    firsts = start + np.arange(bins, dtype=pitch.dtype)[:, None] * pitch
    places = firsts + (np.arange(count, dtype=pitch.dtype) + 0.5) * pitch / count
    is_near = (places >= -1) & (places <= size)
    past, below = np.modf(places.clip(0, size - 1))
    sources = np.hstack([below, np.minimum(below + 1, size - 1)]).astype(np.int64)
    weights = np.hstack([(1 - past) * is_near, past * is_near])
    return sources, weights if how.get("mode") == "max" else weights / count
