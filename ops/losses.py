"""Losses, and the accuracy of a classifier."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import ONE, ZERO, as_rows, matrix_shape, same_shapes
from blobnet.ops.elementwise.arithmetic import multiply_into, scale_into, subtract_into
from blobnet.ops.elementwise.exponentials import EXP_COST, exp_of_negative, logistic
from blobnet.ops.kernels.copies import copy_view
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Indices,
    Launches,
    Net,
    Shape,
    Tensor,
    TensorSpec,
    kernel,
    no_gradient,
    operator,
)

LEAST_PROBABILITY = np.float32(1e-20)


class LabelError(ValueError):
    """Kernels cannot format text, so they raise this with the row, the label and the classes."""

    def __str__(self) -> str:
        return "row {} has the label {}, but there are {} classes".format(*self.args)


@kernel
def check_labels(labels: Tensor, classes: int) -> None:
    for row in range(len(labels)):
        if not 0 <= labels[row] < classes:
            raise LabelError(row, labels[row], classes)


def check_one_each(rows: int, given: TensorSpec, noun: str) -> None:
    if given.size != rows:
        raise Error(f"it needs one {noun} for each of {rows} rows, but has {given.size}")


# Classes


@operator("LabelCrossEntropy")
def label_cross_entropy(p: Floats, labels: Indices, *, out: Tensor) -> Launches:
    """Give `-log(p[row, label])` for each row of probabilities, which are floored at 1e-20."""
    p = p.reshape(_rows_of_classes(p.shape))
    yield check_labels.bind(labels.ravel(), p.shape[1])
    yield _label_cross_entropy.bind(p, labels.ravel(), out)


@label_cross_entropy.infer
def _(p: TensorSpec, labels: TensorSpec) -> TensorSpec:
    rows, _ = _rows_of_classes(p.shape)
    check_one_each(rows, labels, "label")
    return TensorSpec([rows], p.dtype)


@label_cross_entropy.gradient
def _(net: Net, dy: BlobReference, *, p: BlobReference, labels: BlobReference) -> BlobReference:
    return net.LabelCrossEntropyGradient([p, labels, dy])


@operator("LabelCrossEntropyGradient")
def label_cross_entropy_gradient(
    p: Floats, labels: Indices, dy: Floats, *, out: Tensor
) -> Launches:
    """Give the gradient of LabelCrossEntropy's input `p`, from `dy`, that of its output."""
    p = p.reshape(_rows_of_classes(p.shape))
    yield check_labels.bind(labels.ravel(), p.shape[1])
    yield _label_cross_entropy_gradient.bind(p, labels.ravel(), dy.ravel(), out.reshape(p.shape))


@label_cross_entropy_gradient.infer
def _(p: TensorSpec, labels: TensorSpec, dy: TensorSpec) -> TensorSpec:
    rows, _ = _rows_of_classes(p.shape)
    check_one_each(rows, labels, "label")
    check_one_each(rows, dy, "gradient")
    return p


def _rows_of_classes(shape: Shape) -> Shape:
    """A vector is one row."""
    return matrix_shape(shape, 1 if len(shape) > 1 else 0)


@operator("MakeTwoClass")
def make_two_class(p: Floats, *, out: Tensor) -> Launches:
    """Give `1 - p` and `p` along a new last axis: the probabilities of no and of yes."""
    pairs = out.reshape(p.size, 2)
    yield functools.partial(np.subtract, ONE, p.ravel(), pairs[:, 0])
    yield copy_view(p.ravel(), pairs[:, 1])


@make_two_class.infer
def _(p: TensorSpec) -> TensorSpec:
    return TensorSpec((*p.shape, 2), p.dtype)


@make_two_class.gradient
def _(net: Net, dy: BlobReference) -> BlobReference:
    return net.MakeTwoClassGradient(dy)


@operator("MakeTwoClassGradient")
def make_two_class_gradient(dy: Floats, *, out: Tensor) -> Launches:
    """Give the gradient of MakeTwoClass's input, from `dy`, that of its output."""
    pairs = dy.reshape(out.size, 2)
    yield functools.partial(np.subtract, pairs[:, 1], pairs[:, 0], out.ravel())


@make_two_class_gradient.infer
def _(dy: TensorSpec) -> TensorSpec:
    if dy.shape[-1:] != (2,):
        raise Error("the last axis of the gradient must have size 2")
    return TensorSpec(dy.shape[:-1], dy.dtype)


@operator("Accuracy")
def accuracy(scores: Floats, labels: Indices, *, top_k: int = 1, out: Tensor) -> Launches:
    """Give the share of rows whose label is among the `top_k` classes with the highest `scores`.

    Ties go to the lower class. A label whose score is NaN counts as a miss.
    """
    yield check_labels.bind(labels.ravel(), scores.shape[1])
    yield _accuracy.bind(scores, labels.ravel(), top_k, out.ravel())


@accuracy.infer
def _(scores: TensorSpec, labels: TensorSpec) -> TensorSpec:
    if scores.ndim != 2:
        raise Error("its scores must be a matrix, with a row for each example")
    check_one_each(scores.shape[0], labels, "label")
    return TensorSpec(())


accuracy.gradient(no_gradient)


@kernel
def _label_cross_entropy(p: Tensor, labels: Tensor, y: Tensor) -> None:
    for row in range(len(y)):
        y[row] = -math.log(np.maximum(p[row, labels[row]], LEAST_PROBABILITY))


@kernel
def _label_cross_entropy_gradient(p: Tensor, labels: Tensor, dy: Tensor, dp: Tensor) -> None:
    for row in range(len(dy)):
        for i in range(dp.shape[1]):
            dp[row, i] = ZERO
        dp[row, labels[row]] = -dy[row] / np.maximum(p[row, labels[row]], LEAST_PROBABILITY)


@kernel
def _accuracy(scores: Tensor, labels: Tensor, top_k: int, y: Tensor) -> None:
    hits = 0.0
    for row in range(len(labels)):
        label = labels[row]
        own, ahead = scores[row, label], 0
        for i in range(scores.shape[1]):
            ahead += (scores[row, i] > own) | ((scores[row, i] == own) & (i < label))
        hits += ahead < top_k and not math.isnan(own)
    y[0] = hits / len(labels)


# Independent yes-or-no targets


@operator("SigmoidCrossEntropyWithLogits")
def sigmoid_cross_entropy(
    x: Floats,
    targets: Floats,
    *,
    log_D_trick: bool = False,
    unjoined_lr_loss: bool = False,
    out: Tensor,
) -> Launches:
    """Average over the last axis the cross entropy of `p = sigmoid(x)` against the targets `t`.

    That is `-t * log(p) - (1 - t) * log(1 - p)`. With `log_D_trick` it is `(1 - 2 * t) * log(p)`,
    and with `unjoined_lr_loss` it is `-t * x - (1 - t) * log(1 - p)`.
    """
    if log_D_trick and unjoined_lr_loss:
        raise Error("`log_D_trick` and `unjoined_lr_loss` exclude each other")
    shape = _by_last_axis(x.shape)
    arrays = x.reshape(shape), targets.reshape(shape), out.ravel()
    yield _sigmoid_cross_entropy.over(
        out.size, *arrays, log_D_trick, unjoined_lr_loss, cost=8 * EXP_COST * shape[1]
    )


@sigmoid_cross_entropy.infer
def _(x: TensorSpec, targets: TensorSpec) -> TensorSpec:
    return TensorSpec(same_shapes(x, targets).shape[:-1], x.dtype)


@sigmoid_cross_entropy.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **variant: Any) -> Any:
    return net.SigmoidCrossEntropyWithLogitsGradient([dy, *inputs], **variant)


@operator("SigmoidCrossEntropyWithLogitsGradient")
def sigmoid_cross_entropy_gradient(
    dy: Floats,
    x: Floats,
    targets: Floats,
    *,
    log_D_trick: bool = False,
    unjoined_lr_loss: bool = False,
    out: Tensor,
) -> Launches:
    """Give the gradient of SigmoidCrossEntropyWithLogits's `x`, from `dy`, that of its output."""
    shape = _by_last_axis(x.shape)
    arrays = dy.ravel(), x.reshape(shape), targets.reshape(shape), out.reshape(shape)
    yield _sigmoid_cross_entropy_gradient.over(
        dy.size, *arrays, log_D_trick, unjoined_lr_loss, cost=EXP_COST * shape[1]
    )


@sigmoid_cross_entropy_gradient.infer
def _(dy: TensorSpec, x: TensorSpec, targets: TensorSpec) -> TensorSpec:
    check_one_each(_by_last_axis(x.shape)[0], dy, "gradient")
    return same_shapes(x, targets)


def _by_last_axis(shape: Shape) -> Shape:
    return math.prod(shape[:-1]), math.prod(shape[-1:])


@kernel
def _sigmoid_cross_entropy(
    start: int, stop: int, logits: Tensor, targets: Tensor, y: Tensor, trick: bool, unjoined: bool
) -> None:
    width = logits.shape[1]
    for row in range(start, stop):
        total = 0.0
        for i in range(width):
            x, t = logits[row, i], targets[row, i]
            # -log(p) and -log(1 - p), written so that neither overflows nor cancels.
            tail = math.log1p(exp_of_negative(-abs(x)))
            if_yes, if_no = tail + max(-x, ZERO), tail + max(x, ZERO)
            if trick:
                total += (t + t - ONE) * if_yes
            else:
                total += t * (-x if unjoined else if_yes) + (ONE - t) * if_no
        y[row] = total / width


@kernel
def _sigmoid_cross_entropy_gradient(
    start: int,
    stop: int,
    dy: Tensor,
    logits: Tensor,
    targets: Tensor,
    dx: Tensor,
    trick: bool,
    unjoined: bool,
) -> None:
    width = logits.shape[1]
    for row in range(start, stop):
        share = dy[row] / np.float32(width)
        for i in range(width):
            p, t = logistic(logits[row, i]), targets[row, i]
            if trick:
                dx[row, i] = share * (t + t - ONE) * (p - ONE)
            else:
                dx[row, i] = share * ((p * (ONE - t) if unjoined else p) - t)


# Distances and means


@operator("SquaredL2Distance")
def squared_l2_distance(a: Floats, b: Floats, *, out: Tensor) -> Launches:
    """Give half the squared distance between each row of `a` and the same row of `b`."""
    a, b = as_rows(a), as_rows(b)
    yield _half_squared_distances.over(len(a), a, b, out, cost=a.shape[1])


@squared_l2_distance.infer
def _(a: TensorSpec, b: TensorSpec) -> TensorSpec:
    return TensorSpec(same_shapes(a, b).shape[:1] or [1], a.dtype)


@squared_l2_distance.gradient
def _(net: Net, dy: BlobReference, *, a: BlobReference, b: BlobReference) -> Any:
    return net.SquaredL2DistanceGradient([a, b, dy], 2)


@operator("SquaredL2DistanceGradient", outputs=2)
def squared_l2_distance_gradient(
    a: Floats, b: Floats, dy: Floats, *, out: Sequence[Tensor]
) -> Launches:
    """Give the gradients of SquaredL2Distance's inputs, from `dy`, that of its output."""
    da, db = map(as_rows, out)
    yield from subtract_into(as_rows(a), as_rows(b), da)
    yield from multiply_into(da, dy.reshape(len(da), 1), da)
    yield from scale_into(da, -1, db)


@squared_l2_distance_gradient.infer
def _(a: TensorSpec, b: TensorSpec, dy: TensorSpec) -> list[TensorSpec]:
    check_one_each(math.prod(a.shape[:1]), dy, "gradient")
    return [same_shapes(a, b), b]


@operator("AveragedLoss")
def averaged_loss(x: Floats, *, out: Tensor) -> Launches:
    """Give the mean of all the elements of `x`, or zero if there are none."""
    yield _mean.bind(x.ravel(), out.ravel())


@averaged_loss.infer
def _(x: TensorSpec) -> TensorSpec:
    return TensorSpec((), x.dtype)


@averaged_loss.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.AveragedLossGradient([x, dy])


@operator("AveragedLossGradient")
def averaged_loss_gradient(x: Floats, dy: Floats, *, out: Tensor) -> Launches:
    """Share `dy`, the gradient of AveragedLoss's output, evenly among the elements of `x`."""
    yield _share_evenly.bind(dy.ravel(), out.ravel())


@averaged_loss_gradient.infer
def _(x: TensorSpec, dy: TensorSpec) -> TensorSpec:
    if dy.size != 1:
        raise Error("the gradient of the loss must have one element")
    return x


@kernel(reorder=True)
def _half_squared_distances(start: int, stop: int, a: Tensor, b: Tensor, y: Tensor) -> None:
    for row in range(start, stop):
        total = ZERO
        for i in range(a.shape[1]):
            difference = a[row, i] - b[row, i]
            total += difference * difference
        y[row] = total / 2


@kernel(reorder=True)
def _mean(x: Tensor, y: Tensor) -> None:
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    y[0] = total / max(len(x), 1)


@kernel
def _share_evenly(dy: Tensor, dx: Tensor) -> None:
    share = dy[0] / len(dx)
    for i in range(len(dx)):
        dx[i] = share
