"""Packs the constant weights of products once, in the order in which the kernel reads them."""

import weakref

import numpy as np

from blobnet.ops.kernels.simd import LANES
from blobnet.ops.rewrites.facts import facts_of
from blobnet.ops.rewrites.facts_of_arithmetic import USUAL_WINDOW
from blobnet.ops.rewrites.formulas import either_way, is_row_of
from blobnet.ops.rewrites.shapes import reshaped, unshaped
from blobnet.ops.vision import winograd
from blobnet.runtime.passes import Node, Pass

# The constants from which rows are looked up.
_tables: weakref.WeakSet[Node] = weakref.WeakSet()


def note_table(node: Node) -> None:
    if node.type == "Gather" and node.inputs[0].value is not None:
        _tables.add(node.inputs[0])


def _layer(x: Node, w: Node, b: Node | None, *, transposed: bool, relu: bool) -> Node | None:
    if w.value is None or w.value.ndim != 2 or w.value.dtype != np.float32:
        return None
    matrix = w.value.T if transposed else w.value
    depth, units = matrix.shape
    bias = b or Node.constant(np.zeros(units, np.float32))
    if not depth or units < LANES or facts_of(bias).shape != (units,):
        return None
    # A language model's last layer may be its table of embeddings, too large to hold twice.
    for table in list(_tables):
        if (
            table.value is not None
            and table.value.__array_interface__ == matrix.T.__array_interface__
        ):
            return None if b else Node("FC", (x, table, bias), {"axis": -1, "axis_w": 1})
    return Node(
        "PackedFC", (x, Node("PackMatrix", (w,), {"transposed": transposed}), bias), {"relu": relu}
    )


def pack_weights(node: Node) -> Node | None:
    how = node.arguments
    match node:
        case Node(type="BatchMatMul", inputs=[x, w]) if not how.get("trans_a"):
            if how.get("broadcast") or facts_of(x).rank == 2:
                return _layer(x, w, None, transposed=bool(how.get("trans_b")), relu=False)
        case Node(type="FC" | "FCRelu", inputs=[x, w, b]) if how["axis_w"] == 1:
            if how["axis"] in (-1, (facts_of(x).rank or 0) - 1):
                return _layer(x, w, b, transposed=True, relu=node.type == "FCRelu")
    return None


def transform_filters(node: Node) -> Node | None:
    if node.type not in ("Conv", "ConvRelu") or node.inputs[1].value is None:
        return None
    (x, *bias), w, how = (node.inputs[0], *node.inputs[2:]), node.inputs[1].value, node.arguments
    is_deep = w.shape[2:] == (3, 3) and min(w.shape[:2]) >= winograd.LEAST_CHANNELS
    steps = {how.get("group", 1), *how.get("strides", ()), *how.get("dilations", ())}
    is_usual = how.keys() <= USUAL_WINDOW and steps == {1}
    if not (
        is_deep and is_usual and list(how.get("kernels", ())) == [3, 3] and w.dtype == np.float32
    ):
        return None
    b = bias[0] if bias else Node.constant(np.zeros(len(w), np.float32))
    arguments = {"pads": how.get("pads") or [0] * 4, "relu": node.type == "ConvRelu"}
    return Node("PackedConv", (x, Node("PackFilters", node.inputs[1:2]), b), arguments)


def _is_open(layer: Node, *op_types: str) -> bool:
    return layer.type in op_types and not layer.shared and not layer.arguments.get("relu")


def fold_into_layer(node: Node) -> Node | None:
    """Have a layer add a bias or a shortcut, and apply Relu, while its results are in the cache."""
    if node.type == "Relu" and _is_open(layer := node.inputs[0], "PackedFC", "ConvAdd"):
        return Node(layer.type, layer.inputs, {**layer.arguments, "relu": True})
    # The later of two layers, since it cannot run before the other's result is there.
    for layer, other in sorted(either_way(node, "Add"), key=lambda pair: -pair[0].order):
        if not _is_open(layer, "PackedFC", "Conv") or len(layer.inputs) != 3:
            continue
        (x, w, b), shape = layer.inputs, facts_of(layer).shape
        is_bias = layer.type == "PackedFC" and is_row_of(other, layer)
        if is_bias and b.value is not None and other.value is not None:
            bias = Node.constant(b.value + other.value.ravel())
            return Node("PackedFC", (x, w, bias), layer.arguments)
        if shape is not None and facts_of(other).shape == shape:
            if layer.type == "PackedFC":
                return Node("PackedFC", (x, w, b, other), layer.arguments)
            if layer.arguments.get("group", 1) == 1:
                return Node("ConvAdd", (x, w, b, other), {**layer.arguments, "relu": False})
    return None


def reshape_before_layer(node: Node) -> Node | None:
    """A layer takes any leading axes, so a reshape after it may undo one before it."""
    if (
        node.type != "Reshape"
        or (layer := unshaped(node.inputs[0])).type != "PackedFC"
        or layer.shared
    ):
        return None
    (x, *weights), shape = layer.inputs, facts_of(node).shape
    given, made = facts_of(x).shape, facts_of(layer).shape
    if (
        not (shape and given and made and shape[-1] == made[-1])
        or unshaped(x) is x
        or len(weights) > 2
    ):
        return None
    return Node("PackedFC", (reshaped(x, (*shape[:-1], given[-1])), *weights), layer.arguments)


Pass(
    "pack_weights",
    [note_table, pack_weights, transform_filters, fold_into_layer, reshape_before_layer],
    stage=2,
)
