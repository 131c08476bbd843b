"""Moves what follows a convolution or a fully connected layer into that layer."""

from typing import NamedTuple, Self, cast

import numpy as np

from blobnet.ops.elementwise.broadcasts import Broadcast, aligned_shapes
from blobnet.ops.shapes.channels import is_channels_last
from blobnet.runtime import Error, Tensor
from blobnet.runtime.passes import EQ, Node, Pass

_LAYERS = ("Conv", "ConvTranspose", "FC")


class _Layer(NamedTuple):
    """A layer with constant weights, whose output only one operator reads."""

    node: Node
    w: Tensor
    b: Tensor
    # The axis of `w` along which the output's channels lie.
    axis: int

    @classmethod
    def of(cls, node: Node) -> Self | None:
        if node.type not in _LAYERS or node.shared or node.arguments.get("axis_w", 1) != 1:
            return None
        w, *bias = (given.value for given in node.inputs[1:])
        if w is None or w.dtype != np.float32 or w.ndim < 2:
            return None
        axis = 0
        if node.type == "ConvTranspose":
            if node.arguments.get("group", 1) != 1:
                return None
            axis = w.ndim - 1 if is_channels_last(node.arguments) else 1
        b = bias[0] if bias else np.zeros(w.shape[axis], w.dtype)
        return cls(node, w, b, axis) if b is not None and _is_vector_for(b, w, axis) else None

    def per_channel(self, value: Tensor, how: Broadcast) -> Tensor | None:
        """Give a constant that is broadcast against the output, if it has one value a channel."""
        if self.node.type != "FC":
            rank, axis = self.w.ndim, -1 if is_channels_last(self.node.arguments) else 1
        elif self.node.arguments["axis"] >= 0 or "axis" not in how:
            rank, axis = max(self.node.arguments["axis"], 0) + 1, -1
        else:
            return None
        # An output of nothing but channels, to which the constant must add no element and no axis.
        channels = tuple(len(self.b) if n == axis % rank else 1 for n in range(rank))
        try:
            placed = np.broadcast_shapes(*aligned_shapes(channels, value.shape, how))
        except Error:
            return None
        fits = placed == channels and value.size in (1, len(self.b)) and value.dtype == self.w.dtype
        return np.broadcast_to(value.ravel(), len(self.b)).astype(np.float64) if fits else None

    def shifted(self, shift: Tensor | float) -> Node:
        x, w, *_ = self.node.inputs
        b = Node.constant((self.b + shift).astype(np.float32))
        return Node(self.node.type, (x, w, b), self.node.arguments)

    def scaled(self, scale: Tensor, shift: Tensor | float = 0.0) -> Node | None:
        if not np.isfinite(scale).all():
            return None
        along = scale.reshape(-1, *[1] * (self.w.ndim - 1 - self.axis))
        w, b = (
            Node.constant(x.astype(np.float32)) for x in (self.w * along, self.b * scale + shift)
        )
        return Node(self.node.type, (self.node.inputs[0], w, b), self.node.arguments)


def _is_vector_for(value: Tensor | None, w: Tensor, axis: int) -> bool:
    return value is not None and (value.shape, value.dtype) == ((w.shape[axis],), w.dtype)


def fold_batch_norm(node: Node) -> Node | None:
    if node.type != "SpatialBN" or not node.arguments["is_test"] or len(node.inputs) != 5:
        return None
    conv, values = _Layer.of(node.inputs[0]), [given.value for given in node.inputs[1:]]
    if (
        conv is None
        or conv.node.type == "FC"
        or is_channels_last(conv.node.arguments) != is_channels_last(node.arguments)
    ):
        return None
    if not all(_is_vector_for(value, conv.w, conv.axis) for value in values):
        return None
    scale, bias, mean, variance = np.array(values, np.float64)
    with np.errstate(all="ignore"):
        scale /= np.sqrt(variance + node.arguments["epsilon"])
        return conv.scaled(scale, bias - mean * scale)


def fold_bias_or_scale(node: Node) -> Node | None:
    if node.type not in ("Add", "Mul"):
        return None
    layer, constant = _Layer.of(node.inputs[0]), node.inputs[1].value
    if layer is None or constant is None:
        return None
    values = layer.per_channel(constant, cast(Broadcast, node.arguments))
    if values is None:
        return None
    return layer.shifted(values) if node.type == "Add" else layer.scaled(values)


def fuse_relu(node: Node) -> Node | None:
    match node:
        case Node(type="Relu", inputs=[Node(type="Conv" | "FC", shared=False) as layer]):
            return Node(f"{layer.type}Relu", layer.inputs, layer.arguments)
    return None


Pass(
    "fold_batch_norm",
    [fold_batch_norm],
    dict.fromkeys(["Conv", "ConvTranspose", "SpatialBN"], EQ(0)),
)
Pass(
    "fuse_bias_and_activation",
    [fold_bias_or_scale, fuse_relu],
    dict.fromkeys([*_LAYERS, "ConvRelu", "FCRelu", "Add", "Mul", "Relu"], EQ(0)),
)
