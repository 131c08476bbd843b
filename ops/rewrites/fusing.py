"""Moves what follows a convolution or a fully connected layer into that layer."""

from typing import Any, cast

import numpy as np

from blobnet.ops.elementwise import Broadcast, aligned_shapes
from blobnet.runtime import Error, Tensor
from blobnet.runtime.passes import EQ, Node, Pass


def fold_batch_norm(node: Node) -> Node | None:
    match node:
        case Node(
            type="SpatialBN", inputs=[Node(type="Conv") as conv, *rest], arguments={"is_test": True}
        ):
            values = [given.value for given in rest]
        case _:
            return None
    w = _weights_of(conv)
    if w is None or _order(conv) != _order(node) or len(values) != 4:
        return None
    if any(
        value is None or (value.shape, value.dtype) != (w.shape[:1], w.dtype) for value in values
    ):
        return None
    scale, bias, mean, variance = np.array(values, np.float64)
    with np.errstate(all="ignore"):
        scale /= np.sqrt(variance + node.arguments["epsilon"])
    return _rescaled(conv, scale, bias - mean * scale)


def fold_bias_or_scale(node: Node) -> Node | None:
    """Fold in an Add or a Mul by a constant that has one value for each channel."""
    match node:
        case Node(
            type="Add" | "Mul",
            inputs=[Node(type="Conv" | "FC") as layer, Node(value=np.ndarray() as b)],
        ):
            per_channel = _per_channel(layer, b, cast(Broadcast, node.arguments))
        case _:
            return None
    if per_channel is None:
        return None
    return (
        _rescaled(layer, None, per_channel)
        if node.type == "Add"
        else _rescaled(layer, per_channel, 0)
    )


def fuse_relu(node: Node) -> Node | None:
    match node:
        case Node(type="Relu", inputs=[Node(type="Conv" | "FC", shared=False) as layer]):
            return Node(f"{layer.type}Relu", layer.inputs, layer.arguments)
    return None


def _order(node: Node) -> Any:
    return node.arguments.get("order", "NCHW")


def _weights_of(layer: Node) -> Tensor | None:
    """Give a layer's weights, one row for each channel, if it can be rescaled."""
    w, *bias = (given.value for given in layer.inputs[1:])
    if layer.shared or w is None or w.dtype != np.float32 or w.ndim < 2:
        return None
    if any(b is None or (b.shape, b.dtype) != (w.shape[:1], w.dtype) for b in bias):
        return None
    return w if layer.arguments.get("axis_w", 1) == 1 else None


def _per_channel(layer: Node, b: Tensor, how: Broadcast) -> Tensor | None:
    w = _weights_of(layer)
    if w is None or b.dtype != w.dtype:
        return None
    if layer.type == "FC":
        rank, axis = max(layer.arguments["axis"], 0) + 1, -1
    else:
        rank, axis = w.ndim, 1 if _order(layer) == "NCHW" else -1
    # An output with nothing but channels, to which `b` must add no element and no dimension.
    channels = [1] * rank
    channels[axis] = len(w)
    try:
        placed = np.broadcast_shapes(*aligned_shapes(tuple(channels), b.shape, how))
    except Error:
        return None
    is_certain = layer.type == "Conv" or layer.arguments["axis"] >= 0 or "axis" not in how
    fits = placed == tuple(channels) and b.size in (1, len(w)) and is_certain
    return np.broadcast_to(b.ravel(), len(w)).astype(np.float64) if fits else None


def _rescaled(layer: Node, scale: Tensor | None, shift: Tensor | float) -> Node | None:
    """Give the layer whose output is `layer * scale + shift`."""
    x, w, *bias = layer.inputs
    assert w.value is not None
    b = np.zeros(len(w.value)) + sum(given.value for given in bias if given.value is not None)
    if scale is not None:
        if not np.isfinite(scale).all():
            return None
        column = scale.reshape(-1, *[1] * (w.value.ndim - 1))
        w, b = Node.constant((w.value * column).astype(np.float32)), b * scale
    return Node(layer.type, (x, w, Node.constant((b + shift).astype(np.float32))), layer.arguments)


Pass("fold_batch_norm", [fold_batch_norm], dict.fromkeys(["Conv", "SpatialBN"], EQ(0)))
Pass(
    "fuse_bias_and_activation",
    [fold_bias_or_scale, fuse_relu],
    dict.fromkeys(["Conv", "ConvRelu", "FC", "FCRelu", "Add", "Mul", "Relu"], EQ(0)),
)
