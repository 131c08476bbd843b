"""Finds norms and Gelu in the arithmetic that exporters spell them out with."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.polynomial import Polynomial

from blobnet.ops.rewrites.facts import facts_of
from blobnet.runtime.passes import Node, Pass


def number_in(node: Node, rank: int | None) -> float | None:
    """Give a constant's only element, if broadcasting it adds no axis to a value of that rank."""
    x = node.value
    is_single = x is not None and x.size == 1 and x.ndim <= (rank or 0) and x.dtype == np.float32
    return x.item() if x is not None and is_single else None


def is_plain(node: Node, *op_types: str) -> bool:
    """Whether it is one of these operators, on float32, and broadcasts as NumPy does."""
    is_old = any(node.arguments.get(name) for name in ("broadcast", "align", "broadcast_on_rows"))
    return node.type in op_types and not is_old and facts_of(node).dtype == np.float32


def either_way(node: Node, op_type: str) -> list[tuple[Node, Node]]:
    """Give the inputs of an operator that commutes, in both orders."""
    if not is_plain(node, op_type):
        return []
    a, b = node.inputs
    return [(a, b), (b, a)]


def _polynomial(node: Node, known: Mapping[Node, Polynomial], depth: int = 6) -> Polynomial | None:
    """Give a node as a polynomial, given those that some nodes below it stand for."""
    if node in known:
        return known[node]
    if (number := number_in(node, min(facts_of(x).rank or 0 for x in known))) is not None:
        return Polynomial([number])
    if not depth or not is_plain(node, "Add", "Mul", "Div", "Scale", "Sqr", "Pow"):
        return None
    found = [_polynomial(x, known, depth - 1) for x in node.inputs]
    if len(parts := [part for part in found if part is not None]) < len(found):
        return None
    a, b = parts[0], parts[-1]
    constant = b.coef[0] if len(parts) > 1 and not b.degree() else node.arguments.get("exponent")
    match node.type:
        case "Add":
            return a + b
        case "Mul" | "Sqr":
            return a * b
        case "Scale":
            return a * float(node.arguments["scale"])
        case "Div" if constant:
            return a / float(constant)
        case "Pow" if constant in (2, 3):
            return a ** int(constant)
    return None


def _equals(found: Polynomial | None, wanted: Polynomial) -> bool:
    if found is None or found.degree() != wanted.degree():
        return False
    return np.allclose(found.coef, wanted.coef, rtol=2e-6, atol=0)


def _terms_of(node: Node, depth: int = 3) -> Iterator[Node]:
    for x in node.inputs if depth and node.type in ("Add", "Mul", "Div", "Scale") else ():
        yield x
        yield from _terms_of(x, depth - 1)


_X = Polynomial([0, 1])
# It stands for the value of the gate, as no power of `x` in Gelu could.
_GATE = _X**8
_GATES = {
    "Erf": ("none", _X / math.sqrt(2)),
    "Tanh": ("tanh", (_X + 0.044715 * _X**3) * math.sqrt(2 / math.pi)),
}


def fuse_gelu(node: Node) -> Node | None:
    terms = list(_terms_of(node)) if node.type in ("Mul", "Div", "Scale") else []
    for gate in (term for term in terms if term.type in _GATES):
        approximate, argument = _GATES[gate.type]
        for x in (term for term in terms if term.value is None and term.order < gate.order):
            whole = _polynomial(node, {x: _X, gate: _GATE})
            is_gated = _equals(whole, _X * (1 + _GATE) / 2)
            if is_gated and _equals(_polynomial(gate.inputs[0], {x: _X}), argument):
                return Node("Gelu", (x,), {"approximate": approximate})
    return None


def _averaged(node: Node) -> Node | None:
    """Give what this is the mean of, along the last axis."""
    if not is_plain(node, "ReduceMean") or len(node.inputs) > 1 or not node.arguments["keepdims"]:
        return None
    last = [-1], [(facts_of(node).rank or 0) - 1]
    return node.inputs[0] if list(node.arguments["axes"]) in last else None


def _divisions(node: Node) -> Iterator[tuple[Node, Node]]:
    if is_plain(node, "Div"):
        yield node.inputs[0], node.inputs[1]
    for x, inverse in either_way(node, "Mul"):
        if is_plain(inverse, "Div") and number_in(inverse.inputs[0], facts_of(x).rank) == 1:
            yield x, inverse.inputs[1]


def fuse_norm(node: Node) -> Node | None:
    for x, root in _divisions(node):
        for mean, small in either_way(root.inputs[0], "Add") if root.type == "Sqrt" else ():
            squares, epsilon = _averaged(mean), number_in(small, facts_of(x).rank)
            if epsilon is None or not (squares and _equals(_polynomial(squares, {x: _X}), _X**2)):
                continue
            how = {"axis": -1, "epsilon": epsilon}
            if is_plain(x, "Sub") and _averaged(x.inputs[1]) is x.inputs[0]:
                return Node("LayerNorm", x.inputs[:1], how | {"elementwise_affine": False})
            return Node("RMSNorm", (x,), how)
    return None


def is_row_of(node: Node, like: Node) -> bool:
    """Whether it has one element for each along the last axis of `like`, and no more axes."""
    (dtype, own, _), shape = facts_of(node), facts_of(like).shape
    if not (own and shape and dtype == np.float32 and len(own) <= len(shape)):
        return False
    # A norm checks the size of its scales, so a weight that is replaced by another is refused.
    if usual := node.arguments.get("usual_shape"):
        return bool(math.prod(usual) == usual[-1] > 1)
    return isinstance(own[-1], int) and math.prod(own) == own[-1] == shape[-1]


def fold_into_norm(node: Node) -> Node | None:
    for norm, row in either_way(node, "Mul") + either_way(node, "Add"):
        if norm.type not in ("LayerNorm", "RMSNorm") or norm.shared or not is_row_of(row, norm):
            continue
        (x, *affine), how = norm.inputs, norm.arguments
        if how["axis"] == -1 and node.type == "Mul" and not affine:
            if norm.type == "RMSNorm":
                return Node("RMSNorm", (x, row), how)
            zeros = (
                Node("ZerosLike", (row,))
                if row.value is None
                else Node.constant(np.zeros_like(row.value))
            )
            return Node("LayerNorm", (x, row, zeros), {**how, "elementwise_affine": True})
        if how["axis"] == -1 and node.type == "Add" and how.get("elementwise_affine"):
            gamma, beta = affine
            if beta.type == "ZerosLike" or (beta.value is not None and not beta.value.any()):
                return Node("LayerNorm", (x, gamma, row), how)
    return None


Pass("fuse_gelu", [fuse_gelu], stage=2)
Pass("fuse_norms", [fuse_norm, fold_into_norm], stage=2)
