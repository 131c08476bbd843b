"""Folds away the arithmetic that exporters do on shapes, so that a new shape needs few plans."""

import math

import numpy as np

from blobnet.ops.rewrites import sizes
from blobnet.ops.rewrites.facts import Sizes, facts_of, numbers_in
from blobnet.ops.rewrites.idle_work import fold_constants
from blobnet.runtime.passes import Node, Pass

_RESHAPES = "Reshape", "ExpandDims", "Squeeze", "Flatten"


def node_of(values: Sizes, shape: list[int]) -> Node:
    """Give a node that computes these int64s."""
    if (numbers := numbers_in(values)) is not None:
        return Node.constant(np.array(numbers, np.int64).reshape(shape))
    positions: dict[Node, int] = {}
    formula = [
        word
        if isinstance(word, str)
        else f"{positions.setdefault(word[0], len(positions))}.{word[1]}"
        for size in values
        for word in sizes.spelled(size)
    ]
    ranks = [facts_of(x).rank for x in positions]
    return Node("SizesOf", tuple(positions), {"formula": formula, "ranks": ranks, "shape": shape})


def fold_sizes(node: Node) -> Node | None:
    if node.type == "SizesOf":
        return None
    dtype, shape, values = facts_of(node)
    if values is None or dtype != np.int64 or (known := numbers_in(shape)) is None:
        return None
    return node_of(values, known)


def unshaped(node: Node) -> Node:
    """Give what this node only gives another shape, as far as that is sure to succeed."""
    while node.type in _RESHAPES:
        old, new = facts_of(node.inputs[0]).shape, facts_of(node).shape
        if old is None or new is None or math.prod(old) != math.prod(new):
            break
        node = node.inputs[0]
    return node


def reshaped(node: Node, shape: Sizes) -> Node:
    """Give a node in another shape, which must have as many elements."""
    if facts_of(node := unshaped(node)).shape == shape:
        return node
    # With one free size at most, it need not be told.
    fixed = [size if isinstance(size, int) else -1 for size in shape]
    if fixed.count(-1) < 2 and 0 not in fixed:
        return Node("Reshape", (node,), {"shape": fixed, "allowzero": True})
    return Node("Reshape", (node, node_of(shape, [len(shape)])), {"shape": None, "allowzero": True})


def merge_reshapes(node: Node) -> Node | None:
    if node.op is None or (base := unshaped(node)) is node:
        return None
    shape = facts_of(node).shape
    assert shape is not None
    is_needless = base is not node.inputs[0] or facts_of(base).shape == shape
    return reshaped(base, shape) if is_needless else None


def drop_idle_steps(node: Node) -> Node | None:
    match node:
        case Node(type="Concat", inputs=[x], arguments={"add_axis": False}):
            return x
        case Node(type="Cast" | "Expand", inputs=[x, *_]):
            dtype, shape, _ = facts_of(node)
            is_same = dtype is not None and facts_of(x).dtype == dtype
            return x if is_same and shape is not None and facts_of(x).shape == shape else None
        case Node(type="Transpose", inputs=[Node(type="Transpose", inputs=[x]) as inner]):
            first, second = inner.arguments["axes"], node.arguments["axes"]
            if first and sorted(first) == sorted(second) == list(range(len(first))):
                axes = [first[axis] for axis in second]
                is_idle = axes == sorted(axes) and facts_of(x).rank == len(axes)
                return x if is_idle else Node("Transpose", (x,), {"axes": axes})
    return None


def swap_last_axes(node: Node) -> Node | None:
    """PyTorch's exporter merges the leading axes for a transposition, and then parts them."""
    match node:
        case Node(type="Reshape", inputs=[Node(type="Transpose", inputs=[merged]) as swap, *_]):
            flat, new = facts_of(merged).shape, facts_of(node).shape
            is_swap = list(swap.arguments["axes"]) == [0, 2, 1] and not swap.shared
            if is_swap and flat and new and new[-2:] == flat[:-3:-1]:
                axes = [*range(len(new) - 2), len(new) - 1, len(new) - 2]
                parted = reshaped(merged, (*new[:-2], *flat[-2:]))
                return Node("Transpose", (parted,), {"axes": axes})
    return None


Pass(
    "fold_shapes",
    [fold_sizes, drop_idle_steps, swap_last_axes, merge_reshapes, fold_constants],
    stage=1,
)
