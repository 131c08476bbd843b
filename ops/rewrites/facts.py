"""What can be told of a node before the net runs: its type, its shape, and perhaps its elements.

Facts hold for every run that succeeds. A size that cannot be told from others is named after its
own node. The rules for operators are in `facts_of_layouts.py` and `facts_of_arithmetic.py`.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from blobnet.base.dtypes import DType
from blobnet.ops.common import like_input
from blobnet.ops.rewrites import sizes
from blobnet.ops.rewrites.sizes import Size
from blobnet.runtime import Error, TensorSpec
from blobnet.runtime.passes import CONSTANT, INPUT, LATER_OUTPUT, Node
from blobnet.runtime.schemas.schema import own_operators

Sizes: TypeAlias = tuple[Size, ...]

INT64, BOOL = np.dtype(np.int64), np.dtype(np.bool_)
# No shape has more axes than this, so no longer vector describes one.
MOST_VALUES = 64


class Facts(NamedTuple):
    """None stands for what is not known. Only int64s and bools of up to one axis have `values`."""

    dtype: DType | None = None
    shape: Sizes | None = None
    values: Sizes | None = None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)


class Found(NamedTuple):
    """Facts as a rule gives them, in which a single size may be None."""

    dtype: DType | None = None
    shape: Iterable[Size | None] | None = None
    values: Iterable[Size] | None = None


_Rule: TypeAlias = Callable[..., Found | Facts | None]
_RULES: dict[str, _Rule] = {}


def facts_of(node: Node) -> Facts:
    # Not by recursion, since a net may be thousands of operators deep.
    waiting = [node]
    while node.facts is None:
        if unknown := [x for x in waiting[-1].inputs if x.facts is None]:
            waiting += unknown
        elif (last := waiting.pop()).facts is None:
            object.__setattr__(last, "facts", _derived(last))
    return node.facts  # type: ignore[no-any-return]


def _derived(node: Node) -> Facts:
    maker = node.inputs[0] if node.type == LATER_OUTPUT else node
    position = node.arguments["position"] if node.type == LATER_OUTPUT else 0
    inputs, found = [x.facts for x in maker.inputs], None
    # An operator that is bound to fail is left to do so when it runs, with its own message.
    try:
        if maker.type in _RULES and (not position or maker.type == "Split"):
            found = _RULES[maker.type](*inputs, node=maker, position=position, **maker.arguments)
        found = found or by_inference(maker, inputs, position)
    except (Error, LookupError, ValueError):
        return Facts()
    if found.shape is None:
        return Facts(found.dtype)
    shape = tuple(
        x if x is not None and sizes.is_modest(x) else sizes.size_along(node, axis)
        for axis, x in enumerate(found.shape)
    )
    values = None if found.values is None else tuple(found.values)
    is_tracked = found.dtype in (INT64, BOOL) and len(shape) < 2
    is_kept = values is not None and is_tracked and len(values) <= MOST_VALUES
    return Facts(
        found.dtype, shape, values if is_kept and all(map(sizes.is_modest, values or ())) else None
    )


def by_inference(node: Node, inputs: Sequence[Facts], position: int) -> Found | Facts:
    """Ask the operator's own rule. It knows only numbers, so samples can tell only the rank."""
    schema = own_operators.get(node.type)
    if schema is None or schema.infer_rule is None or not schema.is_pure:
        return Facts()
    if schema.infer_rule.function is like_input:
        return inputs[0]._replace(values=None)
    if any(x.dtype is None or x.shape is None for x in inputs):
        return Facts()
    every = [size for x in inputs for size in (*(x.shape or ()), *(x.values or ()))]
    is_exact = all(isinstance(size, int) for size in every)
    count = len(node.op.output) if node.op else schema.min_output
    found = []
    for sample in [1] if is_exact else [1, 2, 64, 128]:
        with contextlib.suppress(Error):
            specs = [_sampled(x, sample) for x in inputs]
            if (spec := schema.infer_outputs(specs, node.arguments, count)[position]) is not None:
                found.append(spec)
    if is_exact and found:
        return Found(found[0].dtype, found[0].shape)
    # GatherND's rank, for one, does depend on a size.
    if len(found) > 1 and len({spec.ndim for spec in found}) == 1:
        return Found(found[0].dtype, [None] * found[0].ndim)
    return Facts()


def _sampled(x: Facts, sample: int) -> TensorSpec:
    shape, values = ([n if isinstance(n, int) else sample for n in each or ()] for each in x[1:])
    return TensorSpec(shape, np.dtype(x.dtype), None if x.values is None else values)


def facts_rule(*op_types: str) -> Callable[[_Rule], _Rule]:
    def declare(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(op_types, rule))
        return rule

    return declare


def numbers_in(values: Iterable[Size | None] | None) -> list[int] | None:
    """Give the values if they are all plain numbers."""
    found = list(values or ())
    numbers = [x for x in found if isinstance(x, int)]
    return numbers if values is not None and numbers == found else None


def broadcast_shape(shapes: Iterable[Sizes | None]) -> Sizes | None:
    backwards = []
    for shape in shapes:
        if shape is None:
            return None
        backwards.append(shape[::-1])
    columns = itertools.zip_longest(*backwards, fillvalue=1)
    return tuple(functools.reduce(sizes.broadcast, column) for column in columns)[::-1]


@facts_rule(CONSTANT)
def _(*, node: Node, **_: Any) -> Found:
    x = node.value
    assert x is not None
    is_small = x.size <= MOST_VALUES and x.dtype in (INT64, BOOL)
    return Found(x.dtype, x.shape, map(int, x.flat) if is_small else None)


@facts_rule(INPUT)
def _(*, captured: Node | None = None, dtype: Any = None, shape: Any = None, **_: Any) -> Found:
    if captured is None:
        return Found(dtype, shape)
    # A nested net cannot see the values after which the outer one's sizes are named.
    dtype, shape, _values = facts_of(captured)
    return Found(dtype, shape and [x if isinstance(x, int) else None for x in shape])
