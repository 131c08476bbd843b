"""Joins operators on single elements into one, which reads and writes memory once."""

from typing import TypeAlias

from blobnet.ops.elementwise.chains import MOST_INPUTS, MOST_WORDS, WORDS
from blobnet.ops.rewrites.facts import facts_of
from blobnet.ops.rewrites.formulas import is_plain, number_in
from blobnet.runtime.passes import ALL_OUTPUTS, Node, Pass

# In postfix, with nodes for its operands.
_Formula: TypeAlias = list[str | Node]


def _formula_of(node: Node) -> _Formula | None:
    if not is_plain(node, *WORDS, "Scale", "Sum", "Elementwise"):
        return None
    (x, *others), how = node.inputs, node.arguments
    match node.type:
        case "Elementwise":
            return [node.inputs[int(w[1:])] if w.startswith("x") else w for w in how["formula"]]
        # Like Sqrt it makes NaNs of finite numbers, and the search for those must name its line.
        case "Div" if others[0].value is None:
            return None
        case "Scale":
            return [x, repr(how["scale"]), "Mul"]
        case "LeakyRelu":
            return [x, repr(how["alpha"]), "LeakyRelu"]
        case "Gelu":
            return [x, "TanhGelu" if how["approximate"] == "tanh" else "Gelu"]
        case "Sum":
            return [x, *(word for other in others for word in (other, "Add"))] if others else None
    return [*node.inputs, node.type]


def _with_numbers(formula: _Formula) -> _Formula:
    ranks = (facts_of(x).rank or 0 for x in formula if isinstance(x, Node) and x.value is None)
    rank = max(ranks, default=0)
    numbers = (number_in(x, rank) if isinstance(x, Node) else None for x in formula)
    return [
        x if number is None else repr(number) for x, number in zip(formula, numbers, strict=True)
    ]


def _operands(formula: _Formula) -> list[Node]:
    return list(dict.fromkeys(x for x in formula if isinstance(x, Node)))


def _is_spread(x: Node, node: Node) -> bool:
    """Whether `x` is sure to be broadcast, and so would be computed many times over."""
    own, whole = facts_of(x).shape, facts_of(node).shape
    pairs = zip((*(own or ())[::-1], *[1] * len(whole or ())), (whole or ())[::-1], strict=False)
    return own is not None and any(size == 1 != full for size, full in pairs)


def fuse_chain(node: Node) -> Node | None:
    if (formula := _formula_of(node)) is None:
        return None
    for x in _operands(formula):
        if x.shared or _is_spread(x, node) or (inner := _formula_of(x)) is None:
            continue
        joined = _with_numbers(
            [word for each in formula for word in (inner if each is x else [each])]
        )
        if 0 < len(operands := _operands(joined)) <= MOST_INPUTS and len(joined) <= MOST_WORDS:
            words = [x if isinstance(x, str) else f"x{operands.index(x)}" for x in joined]
            return Node("Elementwise", tuple(operands), {"formula": words})
    return None


def split_gradients(node: Node) -> Node | None:
    """Where nothing is broadcast, the gradients of a sum or a product are links of chains."""
    if node.type != ALL_OUTPUTS or node.inputs[0].type not in ("AddGradient", "MulGradient"):
        return None
    dy, a, b = node.inputs[0].inputs
    if facts_of(a).shape is None or facts_of(a)[:2] != facts_of(b)[:2]:
        return None
    if node.inputs[0].type == "AddGradient":
        return Node(ALL_OUTPUTS, (dy, dy))
    return Node(ALL_OUTPUTS, (Node("Mul", (dy, b)), Node("Mul", (dy, a))))


Pass("split_gradients", [split_gradients], stage=2)
Pass("fuse_chains", [fuse_chain], stage=3)
