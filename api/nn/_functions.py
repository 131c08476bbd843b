"""The functions of neural nets that NumPy lacks."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from blobnet.base.errors import Error
from blobnet.nn._nodes import Training, refusal
from blobnet.nn._numpy.arithmetic import as_floats, where
from blobnet.nn._values import Length, Size, Value, as_value, call, specs_for

# Not infinite, so that a query which may see nothing gets an average rather than NaN.
_HIDDEN = -1e30


def relu(x: Value) -> Value:
    """Return the elementwise maximum of `x` and 0."""
    return call("Relu", as_floats(x))


def gelu(x: Value, approximate: Literal["none", "tanh"] = "none") -> Value:
    """Return the GELU of `x`: `x` times the standard normal distribution function at `x`.

    `approximate="tanh"` selects the tanh approximation.
    """
    return call("Gelu", as_floats(x), approximate=approximate)


def sigmoid(x: Value) -> Value:
    """Return the logistic function of `x`, which is `1 / (1 + exp(-x))`."""
    return call("Sigmoid", as_floats(x))


def silu(x: Value) -> Value:
    """Return the SiLU, or swish, of `x`, which is `x * sigmoid(x)`."""
    return call("Mul", x := as_floats(x), sigmoid(x))


def softmax(x: Value, axis: int = -1) -> Value:
    """Return the softmax of `x`: probabilities that sum to 1 along `axis`."""
    return call("AxisSoftmax", as_floats(x), axis=axis)


def log_softmax(x: Value, axis: int = -1) -> Value:
    """Return the logarithm of the softmax of `x` along `axis`, in a numerically stable way."""
    return call("LogSoftmax", as_floats(x), axis=axis)


def stop_gradient(x: Value) -> Value:
    """Return `x` as a value through which no gradient flows, like PyTorch's `detach`."""
    return call("StopGradient", x)


def arange(count: Length) -> Value:
    """Return the int64 vector from 0 to below `count`, which may be a dynamic size from `shape`."""
    if not isinstance(count, Size):
        return as_value(np.arange(count))
    numbers = call("CumSum", np.ones_like(count._vector(), shape=[count]), axis=0, exclusive=True)
    return Value(numbers._node, specs_for([count], np.int64))


def dropout(x: Value, rate: float) -> Value:
    if not 0 <= rate < 1:
        raise Error(f"The rate of dropout must be at least 0 and below 1, not {rate}.")
    if not rate:
        return x
    result = call("Copy", as_floats(x))
    result._node.training = Training("Dropout", {"is_test": False, "ratio": float(rate)}, 2)
    return result


def attention(
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None = None,
    *,
    bias: Value | None = None,
    causal: bool = False,
    dropout_rate: float = 0.0,
) -> Value:
    """Compute scaled dot-product attention. Leading axes, such as batch and heads, broadcast.

    Args:
        queries: A value of shape `(..., queries, features)`.
        keys: A value of shape `(..., keys, features)`.
        values: A value of shape `(..., keys, outputs)`.
        mask: Bools or integers that broadcast to `(..., queries, keys)`, and are true where a query
            may attend to a key.
        bias: Floats that are added to the scores before the softmax.
        causal: Hide the keys that come after each query. The last query is aligned with the last
            key.
        dropout_rate: The fraction of the attention weights that is dropped in training.

    Returns:
        A value of shape `(..., queries, outputs)`.
    """
    queries = queries * queries.shape[-1] ** -0.5
    scores = call("BatchMatMul", queries, keys, trans_b=True, broadcast=True)
    if causal:
        asking, seen = scores.shape[-2:]
        scores += where(arange(seen) <= arange(asking)[:, None] + (seen - asking), 0.0, _HIDDEN)
    if mask is not None:
        if (mask := as_value(mask)).dtype.kind == "f":
            raise refusal("Attention", "a mask holds bools. Give its Input the dtype `bool`", mask)
        sizes = zip(mask.shape[::-1], scores.shape[::-1], strict=False)
        if mask.ndim > scores.ndim or any(size not in (1, own) for size, own in sizes):
            reason = f"the mask must fit the scores, {scores.shape}. See also `causal`"
            raise refusal("Attention", reason, mask)
        scores += where(mask, 0.0, _HIDDEN)
    if bias is not None:
        scores += bias
    return call("BatchMatMul", dropout(softmax(scores), dropout_rate), values, broadcast=True)


def window(rank: int, padding: int | Sequence[int], **sizes: int | Sequence[int]) -> dict[str, Any]:
    """Give an operator's arguments, each as a number for every spatial axis."""
    spread = {name: np.ravel(x).tolist() for name, x in (sizes | {"pads": padding}).items()}
    spread = {name: x * rank if len(x) == 1 else x for name, x in spread.items()}
    return spread | {"pads": 2 * spread["pads"]}


def _pooled(op_type: str, x: Value, size: Any, stride: Any, padding: Any, **how: Any) -> Value:
    if x.ndim < 3:
        raise refusal(op_type, "it needs a batch, channels, and at least one more axis", x)
    return call(
        op_type, x, **window(x.ndim - 2, padding, kernels=size, strides=stride or size), **how
    )


def max_pool(
    x: Value,
    size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
) -> Value:
    """Return the maximum of each window over the spatial axes.

    Args:
        x: A value of shape `(batch, channels, ...)`.
        size: The window's size: one number, or one for each spatial axis.
        stride: The step between windows. By default, `size`.
        padding: How much to pad both sides of each spatial axis.
    """
    return _pooled("MaxPool", x, size, stride, padding, ties="first")


def average_pool(
    x: Value,
    size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
) -> Value:
    """Return the mean of each window over the spatial axes.

    `x`, `size`, `stride` and `padding` are as for `max_pool`. Padding counts as zeros in the mean.
    """
    return _pooled("AveragePool", x, size, stride, padding, count_include_pad=True)
