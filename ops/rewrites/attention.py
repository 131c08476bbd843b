"""Finds attention in the products, scalings, masks and transpositions that exporters leave."""

from typing import NamedTuple

import numpy as np

from blobnet.ops.rewrites.facts import facts_of
from blobnet.ops.rewrites.formulas import either_way, is_plain, number_in
from blobnet.runtime.passes import Node, Pass


class _Operand(NamedTuple):
    """`node.transpose(axes) * scale`."""

    node: Node
    axes: list[int]
    scale: float = 1.0


def _unscaled(node: Node) -> tuple[Node, float]:
    """Give a node without the constants that it was last multiplied by, and their product."""
    scale = 1.0
    while True:
        rank = facts_of(node.inputs[0]).rank if node.inputs else None
        found = [(x, number_in(other, facts_of(x).rank)) for x, other in either_way(node, "Mul")]
        if is_plain(node, "Div") and (divisor := number_in(node.inputs[1], rank)):
            found.append((node.inputs[0], 1 / divisor))
        if is_plain(node, "Scale"):
            found.append((node.inputs[0], node.arguments["scale"]))
        x, factor = next(((x, factor) for x, factor in found if factor), (None, None))
        if x is None or factor is None:
            return node, scale
        node, scale = x, scale * factor


def _operand(node: Node, rank: int, *, swapped: bool, scales: bool = True) -> _Operand:
    axes, scale = list(range(rank)), 1.0
    if swapped:
        axes[-2:] = rank - 1, rank - 2
    while True:
        if scales:
            node, factor = _unscaled(node)
            scale *= factor
        if node.type != "Transpose" or sorted(node.arguments["axes"]) != list(range(rank)):
            return _Operand(node, axes, scale)
        node, axes = node.inputs[0], [node.arguments["axes"][axis] for axis in axes]


def _product(node: Node) -> tuple[Node, Node] | None:
    """Give the operands of a product of stacks that have equally many axes."""
    if node.type != "BatchMatMul" or node.arguments.get("trans_a"):
        return None
    (a, b), (dtype, shape, _) = node.inputs, facts_of(node)
    is_stack = shape is not None and 2 < len(shape) == facts_of(a).rank == facts_of(b).rank
    return (a, b) if is_stack and dtype == np.float32 and node.arguments.get("broadcast") else None


def _without_nan_guard(weights: Node) -> Node:
    """PyTorch gives zeros to a query that may see no key."""
    match weights:
        case Node(type="Where", inputs=[Node(type="NE", inputs=[a, b]), zero, x]) if a is b is x:
            if number_in(zero, facts_of(x).rank) == 0:
                return x
    return weights


def _without_overwriting(scores: Node) -> tuple[Node, Node | None]:
    """Give the scores, and a mask that has 0 where they stay and otherwise what replaces them."""
    if is_plain(scores, "Where"):
        condition, *options = scores.inputs
        for kept in (0, 1):
            if filler := number_in(options[1 - kept], facts_of(options[kept]).rank):
                choices = [Node.constant(np.array(x, np.float32)) for x in (0, filler)]
                given = condition, choices[kept], choices[1 - kept]
                return options[kept], Node("Where", given, {"broadcast_on_rows": False})
    return scores, None


def fuse_attention(node: Node) -> Node | None:
    if (last := _product(node)) is None:
        return None
    softmax, rank = _without_nan_guard(last[0]), facts_of(node).rank or 0
    is_guarded = softmax is not last[0]
    # Weights that are an output too, or that are dropped out, must exist.
    if softmax.type not in ("Softmax", "AxisSoftmax") or last[0].shared:
        return None
    if softmax.arguments["axis"] not in (-1, rank - 1):
        return None
    for masked, added in [(softmax.inputs[0], None), *either_way(softmax.inputs[0], "Add")]:
        scaled, overwriting = _without_overwriting(masked)
        scores, scale = _unscaled(scaled)
        if (first := _product(scores)) is None or facts_of(scores).rank != rank:
            continue
        q = _operand(first[0], rank, swapped=False)
        k = _operand(first[1], rank, swapped=not scores.arguments.get("trans_b"))
        v = _operand(last[1], rank, swapped=bool(node.arguments.get("trans_b")), scales=False)
        arguments = {
            "scale": scale * q.scale * k.scale,
            "overwrites": overwriting is not None,
            "zero_nans": is_guarded,
            "q_axes": q.axes,
            "k_axes": k.axes,
            "v_axes": v.axes,
            "out_axes": (),
        }
        masks = [mask for mask in (overwriting, added) if mask is not None]
        return Node("Attention", (q.node, k.node, v.node, *masks), arguments)
    return None


def transpose_attention(node: Node) -> Node | None:
    match node:
        case Node(type="Transpose", inputs=[Node(type="Attention", shared=False) as attention]):
            axes, how = node.arguments["axes"], attention.arguments
            if not how["out_axes"] and sorted(axes) == sorted(how["q_axes"]):
                return Node("Attention", attention.inputs, {**how, "out_axes": axes})
    return None


Pass("fuse_attention", [fuse_attention, transpose_attention], stage=2)
