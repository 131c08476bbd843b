"""The usual losses. Each gives one number: the mean over all that it is given."""

from typing import Any

import numpy as np

from blobnet.nn._functions import log_softmax
from blobnet.nn._nodes import refusal
from blobnet.nn._numpy.arithmetic import alike, as_floats, where
from blobnet.nn._values import Value, as_value, call, call_many


def cross_entropy(
    scores: Value, labels: Value, *, ignore: int | None = None, smoothing: float = 0.0
) -> Value:
    """Return the mean softmax cross entropy, as a scalar.

    Args:
        scores: Logits, with the classes on the last axis.
        labels: Each row's class as an integer, or the probabilities of its classes as floats.
        ignore: An integer label whose rows do not count, such as that of padding.
        smoothing: Label smoothing: the fraction of each label that is spread over all classes.
    """
    scores, labels = as_floats(scores), as_value(labels)
    is_soft = labels.dtype.kind == "f"
    if not scores.ndim or labels.shape != (scores.shape if is_soft else scores.shape[:-1]):
        reason = "it needs the classes last, and for each row an integer or their probabilities"
        raise refusal("cross_entropy", reason, scores, labels)
    if is_soft:
        if ignore is not None:
            raise refusal(
                "cross_entropy", "`ignore` is for labels that are integers", scores, labels
            )
        targets = labels * (1 - smoothing) + smoothing / scores.shape[-1] if smoothing else labels
        return as_value(-(targets * log_softmax(scores)).sum(-1).mean())
    labels, weights = labels.astype(np.int64), []
    if ignore is not None:
        weights = [(labels != ignore).astype(np.float32).ravel()]
        labels = where(labels == ignore, 0, labels)
    rows = scores if scores.ndim == 2 else scores.reshape(-1, scores.shape[-1])
    loss = call_many("SoftmaxWithLoss", 2, rows, labels.ravel(), *weights)[1]
    if not smoothing:
        return loss
    even: Any = -log_softmax(rows).mean(-1)
    even = (even * weights[0]).sum() / np.maximum(weights[0].sum(), 1) if weights else even.mean()
    return as_value((1 - smoothing) * loss + smoothing * even)


def binary_cross_entropy(scores: Value, labels: Value) -> Value:
    """Return the mean sigmoid cross entropy, as a scalar.

    `scores` are logits. `labels` are from 0 to 1, and must have the same shape.
    """
    scores, labels = _paired("binary_cross_entropy", scores, labels)
    return call("SigmoidCrossEntropyWithLogits", scores.ravel(), labels.ravel())


def mean_squared_error(predictions: Value, targets: Value) -> Value:
    """Return the mean squared difference of `predictions` and `targets`, as a scalar.

    Their shapes must be equal: they are not broadcast.
    """
    return call("Sqr", call("Sub", *_paired("mean_squared_error", predictions, targets))).mean()


def _paired(what: str, *operands: Value) -> list[Value]:
    """Broadcasting `(batch, 1)` against `(batch,)` would train, and learn nothing."""
    a, b = alike(*operands, least="f")
    if a.shape != b.shape:
        raise refusal(what, "their shapes must be equal. Use `squeeze` or `reshape`", a, b)
    return [a, b]
