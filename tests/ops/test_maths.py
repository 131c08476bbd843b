import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blobnet
from support.running import run


def gradients(kind, inputs, **arguments):
    workspace, net = blobnet.Workspace(inputs), blobnet.Net()
    found = net.AddGradientOperators([net.add(kind, list(inputs), "y", **arguments)])
    workspace.run(net)
    return [workspace[found[name]].tolist() for name in inputs]


@pytest.mark.parametrize(
    ("kind", "arguments", "definition"),
    [
        ("Exp", {}, np.exp),
        ("Log", {}, np.log),
        ("Sqr", {}, np.square),
        ("Sqrt", {}, np.sqrt),
        ("Abs", {}, np.abs),
        ("Negative", {}, np.negative),
        ("Pow", {"exponent": 3}, lambda x: x**3),
        ("Clip", {"min": -1, "max": 0.5}, lambda x: np.clip(x, -1, 0.5)),
    ],
)
def test_functions_are_numpys_even_outside_their_domain(kind, arguments, definition):
    x = np.float32([-2, -0.5, 0, 0.25, 3, 200, np.nan])
    with np.errstate(all="ignore"):
        expected = definition(x)
    assert_allclose(run(kind, {"x": x}, **arguments), expected, rtol=1e-6, strict=True)


def test_pow_broadcasts_its_exponents():
    inputs = {"a": np.float32([[1, 2], [3, 4]]), "b": np.float32([1, 2])}
    assert_allclose(run("Pow", inputs, broadcast=1, axis=0), [[1, 2], [9, 16]], rtol=1e-6)


def test_pow_needs_an_exponent():
    with pytest.raises(blobnet.Error, match="exponent"):
        run("Pow", {"a": np.float32([1])})


def test_the_gradients_of_a_power_of_zero_are_not_nan():
    assert gradients("Pow", {"a": np.float32([0])}, exponent=0) == [[0]]
    assert gradients("Pow", {"a": np.float32([0]), "b": np.float32([2])}) == [[0], [0]]


def test_no_gradient_flows_at_clips_bounds():
    assert gradients("Clip", {"x": np.float32([0, 0.5, 1])}, min=0, max=1) == [[0, 1, 0]]


@pytest.mark.parametrize(("kind", "definition"), [("Max", np.max), ("Min", np.min)])
def test_extremes_are_taken_element_by_element(kind, definition):
    xs = np.float32([[1, 5, 0], [2, 4, np.nan], [3, 6, 1]])
    assert_array_equal(run(kind, dict(zip("abc", xs, strict=True)), "a"), definition(xs, 0))


def test_every_tied_maximum_gets_the_gradient():
    assert gradients("Max", {"a": np.float32([1, 0]), "b": np.float32([1, 2])}) == [[1, 0], [1, 1]]
