"""Normalisations, and Softmax with its kin."""

import functools
from collections.abc import Sequence

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value


@exports("Softmax")
def softmax(graph: Builder, x: Value, *, axis: int) -> Value:
    if axis == -1 or (x.has_shape and x.axis(axis) == x.ndim - 1):
        return graph.add("Softmax", x, axis=-1)
    return graph.add("Softmax", x.as_matrix(axis), axis=-1).reshape(x.sizes())


@exports("AxisSoftmax", "LogSoftmax", "Hardmax")
def along_axis(graph: Builder, x: Value, *, op_type: str, axis: int) -> Value:
    return graph.add(op_type.removeprefix("Axis"), x, axis=axis)


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = x.graph.add("ReduceMean", x, axes)
    deviations = x - mean
    return mean, x.graph.add("ReduceMean", deviations * deviations, axes)


@exports("SpatialBN")
def batch_norm(
    graph: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    var: Value,
    *,
    is_test: bool,
    epsilon: float,
    momentum: float,
    order: str,
    unbiased: bool,
) -> list[Value]:
    x = x.channels_first(order)

    def normalised(*moments: Value) -> Value:
        vectors = (vector.ravel() for vector in (scale, bias, *moments))
        return graph.add("BatchNormalization", x, *vectors, epsilon=epsilon).in_order(order)

    if is_test:
        return [normalised(mean, var)]
    own_mean, own_var = (y.ravel() for y in _moments(x, [0, *range(2, x.ndim)]))
    count = (graph.add("Size", x) / x.size(1)).cast(x.dtype)
    estimate = own_var * count / graph.add("Max", count - 1, 1) if unbiased else own_var
    running = [
        old * momentum + new.reshape(old.sizes()) * (1 - momentum)
        for old, new in ((mean, own_mean), (var, estimate))
    ]
    inverse_std = graph.add("Reciprocal", graph.add("Sqrt", own_var + epsilon))
    return [normalised(own_mean, own_var), *running, own_mean, inverse_std]


def _like_last_axes(vector: Value, x: Value, axis: int) -> Value:
    is_last = axis == -1 or (x.has_shape and x.axis(axis) == x.ndim - 1)
    return vector.ravel() if is_last else vector.reshape(x.sizes(axis))


@exports("LayerNorm")
def layer_norm(
    graph: Builder,
    x: Value,
    *affine: Value,
    axis: int,
    epsilon: float,
    elementwise_affine: bool,
    used: int,
) -> list[Value]:
    factors = [_like_last_axes(vector, x, axis) for vector in affine if elementwise_affine]
    factors = factors or [graph.full(x.sizes(axis), graph.constant(1, x.dtype))]
    y = graph.add("LayerNormalization", x, *factors, axis=axis, epsilon=epsilon)
    if used == 1:
        return [y]
    mean, variance = _moments(x.as_matrix(axis), [1])
    by_row = mean, graph.add("Sqrt", variance + epsilon)
    return [y, *(each.reshape(x.sizes(0, axis), 1) for each in by_row)]


@exports("RMSNorm")
def rms_norm(
    graph: Builder, x: Value, gamma: Value | None = None, *, axis: int, epsilon: float
) -> Value:
    axes = range(axis, 0 if axis < 0 else x.ndim)
    y = x / graph.add("Sqrt", graph.add("ReduceMean", x * x, axes) + epsilon)
    return y * _like_last_axes(gamma, x, axis) if gamma else y


@exports("GroupNorm")
def group_norm(
    graph: Builder, x: Value, gamma: Value, beta: Value, *, group: int, epsilon: float
) -> Value:
    steady = np.ones(group, x.dtype), np.zeros(group, x.dtype)
    groups = graph.add("Reshape", x, [0, group, -1])
    y = graph.add("InstanceNormalization", groups, *steady, epsilon=epsilon)
    gamma, beta = gamma.reshape(-1, 1), beta.reshape(-1, 1)
    return (y.reshape(x.size(0), gamma.size(0), -1) * gamma + beta).reshape(x.sizes())


@exports("InstanceNorm")
def instance_norm(graph: Builder, x: Value, gamma: Value, beta: Value, *, epsilon: float) -> Value:
    if x.has_shape and x.ndim == 2:
        return instance_norm(graph, x.unsqueeze(2), gamma, beta, epsilon=epsilon).squeeze(2)
    return graph.add("InstanceNormalization", x, gamma.ravel(), beta.ravel(), epsilon=epsilon)


@exports("LRN")
def local_response_norm(
    graph: Builder,
    x: Value,
    *,
    size: int,
    alpha: float,
    beta: float,
    bias: float,
    order: str,
    used: int,
) -> list[Value]:
    x = x.channels_first(order)
    # ONNX Runtime's LRN takes no others.
    if used == 1 and x.ndim == 4 and size % 2 and alpha > 0 and beta > 0:
        y = graph.add("LRN", x, size=size, alpha=alpha, beta=beta, bias=bias)
        return [y.in_order(order)]
    squares = (x * x).pad([(size - 1) // 2, size // 2], [1])
    shifted = (graph.add("Slice", squares, [n], x.size(1) + n, [1]) for n in range(size))
    scale = functools.reduce(Value.__add__, shifted) * (alpha / size) + bias
    y = x * graph.add("Pow", scale, np.float32(-beta))
    return [y.in_order(order), scale.in_order(order)]
