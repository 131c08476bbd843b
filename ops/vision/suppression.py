"""Non-maximum suppression, which keeps the best of the boxes that a detector lays on one thing."""

from typing import Any

import numpy as np

from blobnet.ops.common import ZERO
from blobnet.runtime import Error, Floats, Indices, Tensor, kernel, no_gradient, operator


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Floats,
    scores: Floats,
    most: Indices,
    iou_threshold: Floats,
    score_threshold: Floats | None = None,
    *,
    center_point_box: bool = False,
    pixel: float | None = None,
    decay: float = 1.0,
) -> Tensor:
    """Choose up to `most` boxes for each image and class, and give them as `[image, class, box]`.

    `boxes` is `[images, boxes, 4]`, each being two opposite corners, or with `center_point_box` a
    centre and two sizes. `scores` is `[images, classes, boxes]`. From the best down, a box is
    chosen if its score is above `score_threshold`, unless its intersection over union with one that
    was chosen is above `iou_threshold`. The last three inputs hold one number each.

    With `pixel`, the low corner must come first, and that length is added to each side of a box.
    While the threshold of overlap is above a half, each chosen box multiplies it by `decay`.
    """
    _check_shapes(boxes, scores)
    if any(x is not None and x.size != 1 for x in (most, iou_threshold, score_threshold)):
        raise Error("the limit and the thresholds must each hold one number")
    if not 0 <= (overlap := iou_threshold.item()) <= 1:
        raise Error(f"`iou_threshold` must be from 0 to 1, not {overlap}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    if pixel is None:
        first, second = np.minimum(first, second), np.maximum(first, second)
    corners, side = np.concatenate([first, second], axis=-1), np.float32(pixel or 0)
    floor = None if score_threshold is None else score_threshold.item()
    rows = [np.empty((0, 3), np.int64)]
    for image, label in np.ndindex(scores.shape[:2]):
        ranked = _ranked(scores[image, label], floor)
        kept = ranked[_survivors(corners[image, ranked], most.item(), overlap, decay, side)]
        rows.append(np.stack(np.broadcast_arrays(image, label, kept), axis=1))
    return np.concatenate(rows)


non_max_suppression.gradient(no_gradient)


def _check_shapes(boxes: Tensor, scores: Tensor) -> None:
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise Error("it needs boxes [images, boxes, 4] and scores [images, classes, boxes]")


def _ranked(scores: Tensor, floor: float | None) -> Tensor:
    """Give the places of the scores above `floor`: the best first, and of equals the earlier."""
    places = np.arange(len(scores)) if floor is None else np.flatnonzero(scores > floor)
    return places[np.argsort(-scores[places], kind="stable")]


@kernel
def _survivors(boxes: Tensor, most: int, overlap: float, decay: float, pixel: float) -> Tensor:
    """Give the places of the boxes that no earlier survivor overlaps too much."""
    kept, count, limit = np.empty(len(boxes), np.int64), 0, np.float32(overlap)
    for n in range(len(boxes)):
        if count >= most:
            break
        for earlier in range(count):
            if _overlap(boxes, n, kept[earlier], pixel) > limit:
                break
        else:
            kept[count] = n
            count += 1
            if decay < 1 and limit > 0.5:
                limit *= np.float32(decay)
    return kept[:count]


@kernel
def _overlap(boxes: Tensor, a: int, b: int, pixel: float) -> float:
    width = min(boxes[a, 2], boxes[b, 2]) - max(boxes[a, 0], boxes[b, 0])
    height = min(boxes[a, 3], boxes[b, 3]) - max(boxes[a, 1], boxes[b, 1])
    if width < 0 or height < 0:
        return float(ZERO)
    shared = (width + pixel) * (height + pixel)
    union = _area(boxes, a, pixel) + _area(boxes, b, pixel) - shared
    return float(shared / union if union > 0 else ZERO)


@kernel
def _area(boxes: Tensor, n: int, pixel: float) -> Any:
    return (boxes[n, 2] - boxes[n, 0] + pixel) * (boxes[n, 3] - boxes[n, 1] + pixel)
