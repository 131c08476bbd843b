"""Softmax, fused with its cross entropy."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from blobnet.ops.common import ONE, as_matrix, axis_index, matrix_shape
from blobnet.ops.losses import LEAST_PROBABILITY, check_labels, check_one_each
from blobnet.ops.softmax.kernels import softmax
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Launches,
    Net,
    Tensor,
    TensorSpec,
    allocate,
    kernel,
    operator,
)

_Input = TypeVar("_Input", Tensor, TensorSpec)


@operator("SoftmaxWithLoss", outputs=2)
def softmax_with_loss(
    x: Floats,
    labels: Tensor,
    weights: Floats | None = None,
    *,
    axis: int = 1,
    scale: float = 1.0,
    label_prob: bool = False,
    average_by_batch_size: bool = False,
    only_loss: bool = False,
    order: Literal["NCHW"] = "NCHW",
    out: Sequence[Tensor],
) -> Launches:
    """Give the Softmax of `x` at `axis`, and `scale` times the rows' mean cross entropy.

    `labels` holds each row's class as an integer, or with `label_prob` its classes' probabilities.
    The mean is weighted by `weights`, and divides by their sum, or with `average_by_batch_size` by
    the number of rows. `only_loss` changes nothing.
    """
    logits = as_matrix(x, axis)
    labels, weights = _targets(logits, labels, weights, label_prob)
    losses = allocate((len(logits),), np.float32)
    norms = allocate((len(logits), 2), np.float32)
    if not label_prob:
        yield check_labels.bind(labels, logits.shape[1])
    yield softmax(logits, as_matrix(out[0], axis), norms)
    yield (_soft_losses if label_prob else _hard_losses).bind(logits, norms, labels, losses)
    yield _weighted_mean.bind(losses, weights, scale, average_by_batch_size, out[1].ravel())


@softmax_with_loss.infer
def _softmax_with_loss_specs(
    x: TensorSpec, labels: TensorSpec, weights: TensorSpec | None, *, axis: int, label_prob: bool
) -> list[TensorSpec]:
    rows, classes = matrix_shape(x.shape, axis_index(axis, x.ndim))
    if not label_prob:
        check_one_each(rows, labels, "label")
    elif labels.shape not in (x.shape, (rows, classes)):
        raise Error(f"with `label_prob`, it needs {rows} rows of {classes} probabilities")
    if weights is not None:
        check_one_each(rows, weights, "weight")
    return [x, TensorSpec(())]


@softmax_with_loss.gradient
def _(
    net: Net,
    dp: BlobReference | None,
    dloss: BlobReference | None,
    *,
    inputs: Sequence[BlobReference],
    out: Sequence[BlobReference],
    **arguments: Any,
) -> BlobReference:
    del arguments["only_loss"], arguments["order"]
    terms = []
    if dloss is not None:
        terms.append(net.SoftmaxWithLossGradient([out[0], dloss, *inputs[1:]], **arguments))
    if dp is not None:
        terms.append(net.SoftmaxGradient([out[0], dp], axis=arguments["axis"]))
    return terms[0] if len(terms) == 1 else net.Sum(terms)


@operator("SoftmaxWithLossGradient")
def softmax_with_loss_gradient(
    p: Floats,
    dloss: Tensor,
    labels: Tensor,
    weights: Floats | None = None,
    fifth: Floats | None = None,
    *,
    axis: int = 1,
    scale: float = 1.0,
    label_prob: bool = False,
    average_by_batch_size: bool = False,
    only_loss: bool = False,
    out: Tensor,
) -> Launches:
    """Give the gradient of SoftmaxWithLoss's `x`, from its output `p` and its loss's gradient.

    It also takes Caffe2's inputs: `x`, `labels`, optionally `weights`, `p` and `dloss`.
    """
    p, dloss, labels, weights = _in_our_order(p, dloss, labels, weights, fifth)
    p, dx = as_matrix(p, axis), as_matrix(out, axis)
    labels, weights = _targets(p, labels, weights, label_prob)
    shares = allocate((len(p),), np.float32)
    if not label_prob:
        yield check_labels.bind(labels, p.shape[1])
    yield _row_shares.bind(dloss.ravel(), weights, scale, average_by_batch_size, shares)
    differences = _soft_differences if label_prob else _hard_differences
    yield differences.over(len(p), p, labels, shares, dx, cost=p.shape[1])


@softmax_with_loss_gradient.infer
def _(
    first: TensorSpec,
    second: TensorSpec,
    third: TensorSpec,
    fourth: TensorSpec | None,
    fifth: TensorSpec | None,
    *,
    axis: int,
    label_prob: bool,
) -> TensorSpec:
    p, dloss, labels, weights = _in_our_order(first, second, third, fourth, fifth)
    if any(x is not None and x.dtype != np.float32 for x in (p, dloss, weights)):
        raise Error("the probabilities, the weights and the loss's gradient must be float32")
    if dloss.size != 1:
        raise Error("the gradient of the loss must have one element")
    return _softmax_with_loss_specs(p, labels, weights, axis=axis, label_prob=label_prob)[0]


def _in_our_order(
    first: _Input, second: _Input, third: _Input, fourth: _Input | None, fifth: _Input | None
) -> tuple[_Input, _Input, _Input, _Input | None]:
    """Give `p`, `dloss`, `labels` and `weights`. Where Caffe2 has labels, we have one float."""
    if fourth is not None and fifth is not None:
        return fourth, fifth, second, third
    if fourth is not None and fourth.size == 1 and (second.size > 1 or second.dtype.kind == "i"):
        return third, fourth, second, None
    return first, second, third, fourth


def _targets(
    scores: Tensor, labels: Tensor, weights: Tensor | None, label_prob: bool
) -> tuple[Tensor, Tensor]:
    """Give the labels and the weights, row by row."""
    if labels.dtype not in ((np.float32,) if label_prob else (np.int32, np.int64)):
        raise Error(
            "its labels must be int32 or int64, or float32 with `label_prob`. "
            "Convert them with `astype` before feeding them, or with Cast"
        )
    weights = np.ones(len(scores), np.float32) if weights is None else weights.ravel()
    return labels.reshape(scores.shape) if label_prob else labels.ravel(), weights


@kernel
def _hard_losses(x: Tensor, norms: Tensor, labels: Tensor, losses: Tensor) -> None:
    # From the logits, since a probability that has underflowed would give an infinite loss.
    for row in range(len(x)):
        losses[row] = norms[row, 0] - x[row, labels[row]] + math.log(norms[row, 1])


@kernel
def _soft_losses(x: Tensor, norms: Tensor, labels: Tensor, losses: Tensor) -> None:
    most = -math.log(LEAST_PROBABILITY)
    for row in range(len(x)):
        top, log_sum = norms[row, 0], math.log(norms[row, 1])
        loss = total = lowest = 0.0
        for i in range(x.shape[1]):
            surprise = top - x[row, i] + log_sum
            loss += labels[row, i] * (most if surprise > most else surprise)
            total += labels[row, i]
            lowest = min(lowest, labels[row, i])
        if lowest < 0 or not abs(total - 1) < 1e-4:
            raise ValueError("each row of labels must hold probabilities that add up to 1")
        losses[row] = loss


@kernel
def _unit_share(weights: Tensor, scale: float, by_rows: bool) -> float:
    """Give what a row of weight 1 counts for in the loss."""
    total = 0.0
    for row in range(len(weights)):
        total += 1.0 if by_rows else weights[row]
    return scale / total if total else 0.0


@kernel
def _weighted_mean(losses: Tensor, weights: Tensor, scale: float, by_rows: bool, y: Tensor) -> None:
    total = 0.0
    for row in range(len(losses)):
        total += losses[row] * weights[row]
    y[0] = total * _unit_share(weights, scale, by_rows)


@kernel
def _row_shares(dy: Tensor, weights: Tensor, scale: float, by_rows: bool, shares: Tensor) -> None:
    unit = dy[0] * _unit_share(weights, scale, by_rows)
    for row in range(len(shares)):
        shares[row] = unit * weights[row]


@kernel
def _hard_differences(
    start: int, stop: int, p: Tensor, labels: Tensor, shares: Tensor, dx: Tensor
) -> None:
    for row in range(start, stop):
        share, label = shares[row], labels[row]
        for i in range(p.shape[1]):
            dx[row, i] = p[row, i] * share
        dx[row, label] = (p[row, label] - ONE) * share


@kernel
def _soft_differences(
    start: int, stop: int, p: Tensor, labels: Tensor, shares: Tensor, dx: Tensor
) -> None:
    for row in range(start, stop):
        share = shares[row]
        for i in range(p.shape[1]):
            dx[row, i] = (p[row, i] - labels[row, i]) * share
