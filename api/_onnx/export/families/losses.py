"""Losses, and the accuracy of a classifier."""

import math

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value
from blobnet.ops.losses import LEAST_PROBABILITY


def _at_labels(rows: Value, labels: Value) -> Value:
    """Give a column of each row's element at its label."""
    return rows.graph.add("GatherElements", rows, labels.reshape(-1, 1), axis=1)


@exports("LabelCrossEntropy")
def label_cross_entropy(graph: Builder, p: Value, labels: Value) -> Value:
    chosen = _at_labels(p.as_matrix(int(p.ndim > 1)), labels).ravel()
    return -graph.add("Log", graph.add("Max", chosen, LEAST_PROBABILITY))


@exports("MakeTwoClass")
def make_two_class(graph: Builder, p: Value) -> Value:
    yes = p.unsqueeze(-1)
    return graph.add("Concat", 1 - yes, yes, axis=-1)


@exports("SoftmaxWithLoss", ignoring="only_loss")
def softmax_with_loss(
    graph: Builder,
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    axis: int,
    scale: float,
    label_prob: bool,
    average_by_batch_size: bool,
) -> list[Value]:
    rows = x.as_matrix(axis)
    surprises = -graph.add("LogSoftmax", rows)
    if label_prob:
        capped = graph.add("Min", surprises, -math.log(LEAST_PROBABILITY))
        losses = (capped * labels.reshape(rows.sizes())).sum(1)
    else:
        losses = _at_labels(surprises, labels).ravel()
    count = rows.size(0).scalar().cast(np.float32)
    if weights:
        losses *= weights.ravel()
        count = count if average_by_batch_size else weights.sum()
    loss = graph.where(count.equals(0), 0, losses.sum() * scale / count)
    return [graph.add("Softmax", rows).reshape(x.sizes()), loss]


@exports("SigmoidCrossEntropyWithLogits")
def sigmoid_cross_entropy(
    graph: Builder, x: Value, targets: Value, *, log_D_trick: bool, unjoined_lr_loss: bool
) -> Value:
    if_yes, if_no = graph.add("Softplus", -x), graph.add("Softplus", x)
    if log_D_trick:
        losses = (targets * 2 - 1) * if_yes
    else:
        losses = targets * (-x if unjoined_lr_loss else if_yes) + (1 - targets) * if_no
    return graph.add("ReduceMean", losses, [x.ndim - 1], keepdims=0) if x.ndim else losses


@exports("Accuracy")
def accuracy(graph: Builder, scores: Value, labels: Value, *, top_k: int) -> Value:
    scores.require_rank(2)
    own = _at_labels(scores, labels)
    is_earlier = graph.arange(scores.size(1)) < labels.reshape(-1, 1).cast(np.int64)
    is_ahead = graph.add("Or", own < scores, graph.add("And", scores.equals(own), is_earlier))
    is_near = is_ahead.cast(np.int64).sum(1) < top_k
    hits = graph.add("And", is_near, graph.add("Not", graph.add("IsNaN", own.ravel())))
    return graph.add("ReduceMean", hits.cast(np.float32), keepdims=0)
