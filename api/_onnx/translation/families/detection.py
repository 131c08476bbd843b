"""The operators of detectors: those that read images at computed places, and that choose boxes."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import FLOATS, REALS, translates
from blobnet.base.errors import Error
from blobnet.ops.vision.grid_sample import Padding


@translates("GridSample", takes=REALS)
def grid_sample(
    net: Builder,
    x: str,
    grid: str,
    *,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"],
    padding_mode: Padding,
    align_corners: int,
) -> str:
    grid = grid if net.dtype(grid) in REALS else net.cast(grid, np.float32)
    how = {"padding_mode": padding_mode, "align_corners": bool(align_corners)}
    return net.add("GridSample", x, grid, mode=mode.removeprefix("bi"), **how)


@translates("DeformConv", takes=FLOATS)
def deform_conv(
    net: Builder,
    x: str,
    w: str,
    offsets: str,
    b: str | None = None,
    mask: str | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
) -> str:
    """Read what each tap sees into a channel of its own, and convolve with a kernel of one."""
    kernel = [size or 0 for size in kernel_shape or (net.shape(w) or ())[2:]]
    if not (1 <= (rank := len(kernel)) <= 3 and min(kernel) > 0):
        raise Error("it needs `kernel_shape` or weights of a known shape, with 1 to 3 such sizes")
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0, 0] * rank
    if not rank == len(strides) == len(dilations) == len(pads) / 2:
        raise Error("its attributes differ in their number of axes")
    spatial, ones = range(2, 2 + rank), [1] * rank
    batch, counts = net.add("Shape", x, axes=[0]), net.add("Shape", offsets, axes=spatial)

    def reshaped(value: str, *parts: str | Sequence[int]) -> str:
        vectors = (x if isinstance(x, str) else net.constant(x, np.int64) for x in parts)
        return net.add("Reshape", value, net.add("Concat", *vectors, axis=0))

    # With the taps along the first axis of the windows, the grid has as many axes as the images.
    shifts = reshaped(offsets, [-1, math.prod(kernel), rank], counts)
    taps, coordinates = np.indices(kernel).reshape(rank, -1, 1, *ones), []
    for n, shift in enumerate(net.add_many("Split", rank, shifts, axis=2)):
        count = net.add("Shape", offsets, axes=[2 + n])
        windows = net.add("Range", net.constant(0), count, net.constant(1))
        starts = net.add("Affine", windows, scale=float(strides[n]), shift=float(-pads[n]))
        starts = net.add("Reshape", starts, shape=[-1, *ones[n + 1 :]])
        places = net.add("Add", starts, net.constant(taps[n] * dilations[n], np.int64))
        places = net.add("Add", shift, net.cast(places, np.float32, given=np.int64))
        coordinates.append(net.add("MergeAxes", places, first=1, last=3))
    grid = net.add("Concat", *coordinates[::-1], axis=rank + 1, add_axis=True)
    parts = net.add("Mul", batch, net.constant(offset_group))
    images = reshaped(x, parts, [-1], net.add("Shape", x, axes=spatial))
    seen = net.add("GridSample", images, grid, in_pixels=True)
    if mask:
        seen = net.add(
            "Mul",
            seen,
            reshaped(mask, parts, [1, -1], net.add("SliceAxes", counts, starts=[1], ends=[rank])),
        )
    filters = net.add("Reshape", w, shape=[0, -1, *ones])
    return net.add(
        "Conv", reshaped(seen, batch, [-1], counts), filters, b, kernels=ones, group=group
    )


@translates("RoiAlign", takes=REALS)
def roi_align(
    net: Builder,
    x: str,
    boxes: str,
    ids: str,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
) -> str:
    if sampling_ratio < 0:
        raise Error("its `sampling_ratio` cannot be negative")
    return net.add(
        "RoiAlign",
        x,
        boxes,
        ids,
        sizes=[output_height, output_width],
        mode=mode,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
        aligned=coordinate_transformation_mode == "half_pixel",
    )


@translates("NonMaxSuppression")
def non_max_suppression(
    net: Builder,
    boxes: str,
    scores: str,
    most: str | None = None,
    overlap: str | None = None,
    floor: str | None = None,
    *,
    center_point_box: Literal[0, 1],
) -> str:
    limits = most or net.constant(0), overlap or net.constant(0, np.float32), floor
    return net.add("NonMaxSuppression", boxes, scores, *limits, center_point_box=center_point_box)
