import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blobnet
from support.running import run

DEFINITIONS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
SHAPES = [(), (1,), (19,), (3, 1), (3, 19), (2, 1, 1), (2, 1, 19), (2, 3, 1), (2, 3, 19)]


def values(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).uniform(0.5, 2, shape), np.float32)


@pytest.mark.parametrize("kind", DEFINITIONS)
def test_broadcasting_is_numpys_in_place_or_not(kind):
    for a_shape, b_shape in [*itertools.product(SHAPES, SHAPES), ((0, 3), (3,))]:
        inputs = {"a": values(*a_shape), "b": values(*b_shape, seed=1)}
        expected = DEFINITIONS[kind](*inputs.values())
        for output in ["y", *(name for name, x in inputs.items() if x.shape == expected.shape)]:
            assert_array_equal(run(kind, inputs, output), expected, strict=True)


@pytest.mark.parametrize("b_shape", [(7, 301, 203), (301, 1), (203,)])
def test_tensors_large_enough_for_threads_are_covered_whole(b_shape):
    a, b = values(7, 301, 203), values(*b_shape, seed=1)
    assert_array_equal(run("Sub", {"a": a, "b": b}, "a"), a - b)


@pytest.mark.parametrize(
    ("b_shape", "arguments", "placed"),
    [
        ((4, 5), {}, (4, 5)),
        ((3,), {"axis": 1}, (3, 1, 1)),
        ((1, 4, 1), {}, (4, 1)),
        ((1, 1, 1, 1, 1), {}, ()),
        ((3,), {"axis_str": "C"}, (3, 1, 1)),
        ((5,), {"axis_str": "C", "order": "NHWC"}, (5,)),
    ],
)
def test_legacy_broadcasting_places_b_along_a(b_shape, arguments, placed):
    a, b = values(2, 3, 4, 5), values(*b_shape)
    y = run("Mul", {"a": a, "b": b}, broadcast=1, **arguments)
    assert_array_equal(y, a * b.reshape(placed), strict=True)


def test_integer_division_truncates_toward_zero():
    a, b = np.int64([7, -7, 7, 2**62 + 1]), np.int64([2, 2, -2, 1])
    assert run("Div", {"a": a, "b": b}, "a").tolist() == [3, -3, -3, 2**62 + 1]


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("output", ["y", "x0"])
def test_sums_add_every_term(count, output):
    xs, weights = values(count, 37), values(count, 1, seed=1)
    terms = {}
    for n in range(count):
        terms |= {f"x{n}": xs[n], f"w{n}": weights[n]}
    assert_allclose(run("WeightedSum", terms, output), (xs * weights).sum(0), rtol=1e-6)
    assert_allclose(run("Sum", dict(list(terms.items())[::2]), output), xs.sum(0), rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "inputs", "y"), [("Sum", "aba", 12), ("WeightedSum", "awbwaw", 24)]
)
def test_a_sum_in_place_may_read_its_output_again(kind, inputs, y):
    workspace = blobnet.Workspace({"a": np.float32(1), "b": np.float32(10), "w": np.float32(2)})
    net = blobnet.Net()
    net.add(kind, list(inputs), "a")
    workspace.run(net)
    assert workspace["a"] == y


@pytest.mark.parametrize("kind", ["Add", "Sub", "Div"])
def test_differentiating_in_place_keeps_no_copy(kind):
    net = blobnet.Net()
    net.AddGradientOperators([net.add(kind, ["a", "b"], "a")])
    assert "Copy" not in [op.type for op in net.Proto().op]


@pytest.mark.parametrize(
    ("kind", "inputs", "arguments", "message"),
    [
        ("Add", {"a": values(2, 3), "b": values(2)}, {}, "do not broadcast"),
        ("Add", {"a": values(3), "b": values(2, 3)}, {"broadcast": 1}, "must match a run"),
        ("Add", {"a": values(3), "b": values(3)}, {"broadcast": 1, "axis_str": "X"}, "letter"),
        ("Add", {"a": values(1), "b": np.int32([1])}, {}, "same type"),
        ("Add", {"y": values(1), "b": values(3)}, {}, "in place"),
        ("Div", {"a": np.int32([1]), "b": np.int32([0])}, {}, "by zero"),
        ("Sum", {"a": values(2, 3), "b": values(3)}, {}, "same shape"),
        ("WeightedSum", {"a": values(2), "w": values(2)}, {}, "one element"),
        (
            "AddGradient",
            {"dy": values(2), "a": values(3), "b": values(3)},
            {"outputs": "p q"},
            "shape",
        ),
    ],
)
def test_operands_that_do_not_fit_are_refused(kind, inputs, arguments, message):
    with pytest.raises(blobnet.Error, match=message):
        run(kind, inputs, **arguments)
