"""What the passes work out about a value before a run must be true of it in the run."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blobnet.ops.rewrites import sizes
from blobnet.ops.rewrites.facts import facts_of
from blobnet.ops.rewrites.shapes import node_of
from blobnet.ops.shapes.formulas import evaluate
from blobnet.runtime.passes import INPUT, LATER_OUTPUT, Node
from blobnet.runtime.schemas.schema import schema_of
from support.examples import all_examples


def value_of(size, shapes):
    formula = node_of((size,), [])
    if formula.value is not None:
        return formula.value.item()
    return evaluate(formula.arguments["formula"], [shapes[x] for x in formula.inputs])[0]


def node_for(x, known):
    if not isinstance(x, np.ndarray):
        return Node(INPUT)
    if known == "values" or (known == "integers" and x.dtype.kind == "i"):
        return Node.constant(x)
    shape = x.shape if known == "sizes" else (None,) * x.ndim
    return Node(INPUT, arguments={"dtype": x.dtype, "shape": shape})


@pytest.mark.parametrize("known", ["ranks", "integers", "sizes", "values"])
def test_the_facts_of_every_operator_are_true(known):
    told = 0
    for example in all_examples():
        net, ws = example.build()
        op, inputs = net.Proto().op[0], [ws.snapshot().get(name) for name in example.inputs]
        if not schema_of(op).is_pure:
            continue
        nodes = tuple(node_for(x.copy(), known) for x in inputs)
        first = Node(op.type, nodes, schema_of(op).read_arguments(op), op=op)
        later = [Node(LATER_OUTPUT, (first,), {"position": n}) for n in range(1, len(op.output))]
        shapes = {node: x.shape for node, x in zip(nodes, inputs, strict=True)}
        ws.run(net)
        for node, name in zip([first, *later], op.output, strict=True):
            dtype, shape, values = facts_of(node)
            real = ws.view(name)
            shapes[node] = getattr(real, "shape", None)
            assert dtype is None or dtype == real.dtype, op
            assert shape is None or tuple(value_of(x, shapes) for x in shape) == real.shape, op
            assert values is None or [value_of(x, shapes) for x in values] == list(real.flat), op
            told += shape is not None
    assert told > 200


X = Node(INPUT)
TREES = st.recursive(
    st.integers(-3, 6) | st.sampled_from("abc"),
    lambda parts: st.tuples(st.sampled_from([sum, math.prod]), parts, parts),
    max_leaves=8,
)


def computed(tree, unknowns):
    if isinstance(tree, tuple):
        return tree[0](computed(part, unknowns) for part in tree[1:])
    return unknowns["abc".index(tree)] if isinstance(tree, str) else tree


@settings(max_examples=200, derandomize=True, deadline=None)
@given(TREES, TREES, st.tuples(*[st.integers(0, 5)] * 3))
def test_arithmetic_on_unknown_sizes_is_that_on_numbers(first, second, shape):
    unknowns = [sizes.size_along(X, axis) for axis in range(3)]
    (a, b), (m, n) = ([computed(t, each) for t in (first, second)] for each in (unknowns, shape))
    assert value_of(a, {X: shape}) == m
    assert m >= 0 or not sizes.is_natural(a)
    if (quotient := sizes.quotient(a, b)) is not None:
        assert value_of(quotient, {X: shape}) * n == m
    if min(m, n) >= 0 and (m == n or 1 in (m, n)):
        assert (value_of(sizes.broadcast(a, b), {X: shape}),) == np.broadcast_shapes(m, n)
