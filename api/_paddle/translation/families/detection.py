"""The heads of detectors: decoding boxes, and choosing the best of them."""

from collections.abc import Sequence

import numpy as np

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.rules import changed, translates
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error
from blobnet.runtime.schemas.versions import new_argument


@translates("yolo_box", slots="X ImgSize", output="Boxes Scores")
def yolo_box(
    net: Builder,
    x: str,
    image_sizes: str,
    *,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> list[str]:
    if not anchors or len(anchors) % 2 or min(class_num, downsample_ratio) < 1:
        raise Error("it needs classes, a `downsample_ratio`, and two sizes for each anchor")
    count, grid = len(anchors) // 2, net.add("Shape", x, axes=[2, 3])

    def by_box(channels: str, width: int) -> str:
        """Give [images, anchors, cells, width]."""
        cells = net.add("Reshape", channels, shape=[0, count, width, -1])
        return net.add("Transpose", cells, axes=[0, 1, 3, 2])

    if iou_aware:
        overlaps, x = net.add_many("Split", 2, x, axis=1, split=[count, count * (5 + class_num)])
    fields = net.add_many("Split", 4, by_box(x, 5 + class_num), axis=3, split=[2, 2, 1, class_num])
    offsets, confidence, classes = (net.add("Sigmoid", fields[n]) for n in (0, 2, 3))
    if iou_aware:
        overlaps = net.add(
            "Pow", net.add("Sigmoid", by_box(overlaps, 1)), exponent=iou_aware_factor
        )
        confidence = net.add("Pow", confidence, exponent=1 - iou_aware_factor)
        confidence = net.add("Mul", confidence, overlaps)
    cells, image = _across_and_down(net, grid), _across_and_down(net, image_sizes)
    offsets = net.add("Affine", offsets, scale=scale_x_y, shift=(1 - scale_x_y) / 2)
    centres = net.add("Add", offsets, _corners_of_cells(net, x))
    reaches = net.constant(np.reshape(anchors, (-1, 1, 2)) / (2 * downsample_ratio), np.float32)
    reaches, pitch = (
        net.add("Mul", net.add("Exp", fields[1]), reaches),
        net.add("Div", image, cells),
    )
    near, far = (net.add("Mul", net.add(way, centres, reaches), pitch) for way in ("Sub", "Add"))
    if clip_bbox:
        near, far = net.add("Relu", near), net.add("Min", far, net.add("Affine", image, shift=-1.0))
    is_faint = net.add("LT", confidence, net.constant(conf_thresh, np.float32))
    found = net.add("Concat", near, far, axis=3), net.add("Mul", confidence, classes)
    kept = (net.add("Where", is_faint, net.constant(0, np.float32), each) for each in found)
    return [net.add("MergeAxes", each, first=1, last=2) for each in kept]


changed(
    "yolo_box",
    "Let a predicted overlap weigh in the confidence.",
    new_argument("iou_aware", "Whether the first channels hold the overlaps.", False),
    new_argument("iou_aware_factor", "The weight of the overlap.", 0.5),
)


def _across_and_down(net: Builder, sizes: str) -> str:
    """From heights and widths, give floats that broadcast to [images, anchors, cells, (x, y)]."""
    pairs = net.add("Reshape", net.add("Cast", sizes, to="float32"), shape=[-1, 1, 1, 2])
    return net.add("Gather", pairs, net.constant([1, 0]), axis=3)


def _corners_of_cells(net: Builder, x: str) -> str:
    height, width = (net.add("Shape", x, axes=[axis]) for axis in (2, 3))
    cells = _numbers(net, net.add("Mul", height, width))
    pairs = (net.add(part, cells, width) for part in ("Mod", "Div"))
    return net.add("Cast", net.add("Concat", *pairs, axis=1, add_axis=True), to="float32")


def _declare_suppression(op_type: str, output: str) -> None:
    @translates(op_type, slots="BBoxes Scores", output=output)
    def _(
        net: Builder,
        boxes: str,
        scores: str,
        *,
        score_threshold: float,
        nms_top_k: int,
        keep_top_k: int,
        nms_threshold: float = 0.3,
        nms_eta: float = 1.0,
        normalized: bool = True,
        background_label: int = 0,
    ) -> list[str]:
        if len(net.dims(scores)) == 2:
            raise Error("boxes that a LoD divides among the images are not supported")
        lowest, labels = net.constant(-np.inf, np.float32), net.add("Shape", scores, axes=[1])
        is_background = net.add("EQ", _numbers(net, labels), net.constant(background_label))
        chances = net.add("Where", net.add("ExpandDims", is_background, dims=[1]), lowest, scores)
        limits = (net.constant(x, np.float32) for x in (nms_threshold, score_threshold))
        rows = net.add(
            "NonMaxSuppression",
            boxes,
            _only_the_best(net, chances, nms_top_k),
            net.constant(np.iinfo(np.int32).max),
            *limits,
            decay=nms_eta,
            pixel=0.0 if normalized else 1.0,
        )
        table, places, counts = _detections(
            net, boxes, scores, _best_rows(net, rows, scores, keep_top_k)
        )
        if op_type == "multiclass_nms":
            table, counts = _or_minus_one(net, table, counts)
        if op_type != "multiclass_nms3":
            net.lengths[table] = counts
        return [table, places, counts][: len(output.split())]


_declare_suppression("multiclass_nms", "Out")
_declare_suppression("multiclass_nms2", "Out Index?")
_declare_suppression("multiclass_nms3", "Out Index? NmsRoisNum?")


def _only_the_best(net: Builder, scores: str, count: int) -> str:
    """Set all but the best `count` along the last axis to minus infinity. -1 keeps all."""
    if count < 0:
        return scores
    most = net.add("Min", net.add("Shape", scores, axes=[-1]), net.constant(count))
    best, places = net.add_many("TopK", 2, scores, most, pad=False)
    return net.add("ScatterElements", _lowest_like(net, scores), places, best, axis=-1)


def _best_rows(net: Builder, rows: str, scores: str, count: int) -> str:
    """Of the rows [image, class, box], keep each image's best `count`, in their order."""
    chosen = net.add("GatherND", scores, rows)
    chosen = net.add("ScatterND", _lowest_like(net, scores), rows, chosen)
    best = net.add("ResizeLike", _only_the_best(net, net.add("Flatten", chosen), count), scores)
    is_kept = net.add("GT", net.add("GatherND", best, rows), net.constant(-np.inf, np.float32))
    return net.add("Gather", rows, net.add("FlattenToVec", net.add("NonZero", is_kept)))


def _detections(net: Builder, boxes: str, scores: str, rows: str) -> tuple[str, str, str]:
    """Give rows of [class, score, box], each box's place among all, and each image's count."""
    image, label, box = net.add_many("Split", 3, rows, axis=1)
    columns = (
        net.add("Cast", label, to="float32"),
        net.add("ExpandDims", net.add("GatherND", scores, rows), dims=[1]),
        net.add("GatherND", boxes, net.add("Concat", image, box, axis=1)),
    )
    places = net.add("Add", net.add("Mul", image, net.add("Shape", boxes, axes=[1])), box)
    is_on = net.add("EQ", image, _numbers(net, net.add("Shape", boxes, axes=[0])))
    counts = net.add("ReduceSum", net.add("Cast", is_on, to="int32"), axes=[0], keepdims=False)
    return net.add("Concat", *columns, axis=1), net.add("Cast", places, to="int32"), counts


def _or_minus_one(net: Builder, table: str, counts: str) -> tuple[str, str]:
    """In place of a table without rows, the oldest operator gives [[-1]], as one sequence."""
    is_empty = net.add("EQ", net.add("Size", table), net.constant(0))

    def or_else(x: str, spare: Tensor) -> str:
        ends = net.add("Where", is_empty, net.constant(1), net.add("Shape", x))
        both = net.add("Concat", net.constant(spare), x, axis=0)
        starts = net.add("Where", is_empty, net.constant(0), net.constant([1, 0][: spare.ndim]))
        return net.add("SliceAxes", both, starts, net.add("Add", starts, ends))

    return or_else(table, np.full((1, 6), -1, np.float32)), or_else(counts, np.ones(1, np.int32))


def _lowest_like(net: Builder, x: str) -> str:
    return net.add("Expand", net.constant(-np.inf, np.float32), net.add("Shape", x))


def _numbers(net: Builder, count: str) -> str:
    return net.add("Range", net.constant(0), count, net.constant(1))
