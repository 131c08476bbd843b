"""The operators of detectors: those that read images at computed places, and that choose boxes."""

from collections.abc import Sequence

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value
from blobnet.base.errors import warn


@exports("GridSample")
def grid_sample(
    graph: Builder,
    x: Value,
    grid: Value,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    in_pixels: bool = False,
) -> Value:
    grid.require_rank(x.ndim)
    if in_pixels:
        sizes = graph.vector(*map(x.size, range(x.ndim - 1, 1, -1))).cast(grid.dtype)
        grid = (grid * 2 / (sizes - 1) if align_corners else (grid * 2 + 1) / sizes) - 1
    how = {"padding_mode": padding_mode, "align_corners": int(align_corners)}
    return graph.add("GridSample", x, grid, mode=mode, **how)


@exports("RoiAlign")
def roi_align(
    graph: Builder,
    x: Value,
    boxes: Value,
    ids: Value,
    *,
    sizes: Sequence[int],
    mode: str = "avg",
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    aligned: bool = False,
) -> Value:
    return graph.add(
        "RoiAlign",
        x,
        boxes,
        ids.cast(np.int64),
        output_height=sizes[0],
        output_width=sizes[1],
        mode=mode,
        sampling_ratio=sampling_ratio,
        spatial_scale=float(spatial_scale),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


@exports("NonMaxSuppression")
def non_max_suppression(
    graph: Builder,
    boxes: Value,
    scores: Value,
    most: Value,
    *thresholds: Value,
    center_point_box: bool,
    pixel: float | None,
) -> Value:
    if pixel:
        warn(
            "ONNX's NonMaxSuppression does not count the last row and column of a box, so the "
            "exported model enlarges the boxes by a pixel. Among boxes that are under about two "
            "pixels wide, it may then keep others."
        )
    if pixel is not None:
        # ONNX would swap the corners of a box that is inside out. As a point, it overlaps none.
        low, high = graph.add_many("Split", 2, boxes, axis=2, num_outputs=2)
        is_inverted = graph.add("ReduceMin", high - low, [2]) < 0
        boxes = graph.where(is_inverted, 0, boxes + np.array([0, 0, pixel, pixel], np.float32))
    limits = graph.vector(most), *(threshold.ravel() for threshold in thresholds)
    how = {"center_point_box": int(center_point_box)}
    return graph.add("NonMaxSuppression", boxes, scores, *limits, **how)
