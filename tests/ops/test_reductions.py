import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blobnet
from support.running import run

CUBE = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("name", ["Sum", "Mean", "Max", "Min"])
@pytest.mark.parametrize("axes", [None, (1,), (-1, 0)])
@pytest.mark.parametrize("keepdims", [True, False])
def test_reductions_over_axes_agree_with_numpy(name, axes, keepdims):
    expected = getattr(np, name.lower())(CUBE, axes, keepdims=keepdims)
    close(run(f"Reduce{name}", {"x": CUBE}, axes=axes, keepdims=keepdims), expected)


@pytest.mark.parametrize("name", ["Sum", "Mean"])
@pytest.mark.parametrize("count", range(4))
def test_front_and_back_reductions_agree_with_numpy(name, count):
    for end, axes in {"Front": range(count), "Back": range(3 - count, 3)}.items():
        expected = getattr(np, name.lower())(CUBE, tuple(axes))
        close(run(f"Reduce{end}{name}", {"x": CUBE}, num_reduce_dim=count), expected)


def test_lengths_leave_out_the_rest_of_each_row():
    x, lengths = np.float32([[1, 3, np.nan], [4, 5, 6]]), np.int32([2, 0])
    close(run("ReduceBackMean", {"x": x, "lengths": lengths}), np.float32([2, 0]))
    close(run("ReduceFrontSum", {"x": x.T, "lengths": lengths}), np.float32([4, 0]))


@pytest.mark.parametrize(("average", "reduce"), [(False, np.sum), (True, np.mean)])
def test_sums_of_all_elements_are_scalars(average, reduce):
    close(run("SumElements", {"x": CUBE}, average=average), reduce(CUBE))
    close(run("SumSqrElements", {"x": CUBE}, average=average), reduce(CUBE**2))


def test_integers_keep_their_type():
    x = np.int32([[-3, -4], [1, 2]])
    close(run("ReduceSum", {"x": x}, axes=[0]), np.int32([[-2, -2]]))
    close(run("ReduceBackMean", {"x": x}), np.int32([-3, 1]))
    close(run("ReduceMean", {"x": x}, axes=[1], keepdims=False), np.int32([-3, 1]))


def test_reducing_nothing_gives_no_nan():
    empty = {"x": np.zeros((0, 2), np.float32)}
    close(run("ReduceMean", empty, axes=[0]), np.float32([[0, 0]]))
    close(run("ReduceFrontMean", empty), np.float32([0, 0]))
    close(run("SumSqrElements", empty, average=True), np.float32(0))
    close(run("ReduceMax", empty, keepdims=False), np.finfo(np.float32).min)


def test_every_tied_maximum_gets_the_whole_gradient():
    net, workspace = blobnet.Net(), blobnet.Workspace({"x": np.float32([1, 3, 3])})
    gradients = net.AddGradientOperators([net.ReduceMax("x", "y")])
    workspace.run(net)
    assert workspace[gradients["x"]].tolist() == [0, 1, 1]


def test_arg_max_and_arg_min_take_the_first_of_equals():
    x = {"x": np.float32([[1, 3, 3, 1]])}
    close(run("ArgMax", x), np.int64([[1]]))
    close(run("ArgMin", x, keepdims=False), np.int64([0]))
    close(run("ArgMax", {"x": CUBE.ravel()}, keepdims=False), CUBE.argmax())


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("k", [1, 7, 20])
def test_top_k_is_the_start_of_a_stable_sort(axis, k):
    levels = np.float32([-np.inf, -2, -1e-40, -0.0, 0, 1e-40, 1, np.inf])
    x = np.random.default_rng(0).choice(levels, (20, 20, 20))
    expected = np.argsort(-x, axis, stable=True).take(range(k), axis)
    values, indices, flat = run("TopK", {"x": x}, "values indices flat", k=k, axis=axis)
    assert_array_equal(indices, expected, strict=True)
    assert_array_equal(values, np.take_along_axis(x, expected, axis), strict=True)
    assert_array_equal(x.ravel()[flat], values.ravel())


def test_top_k_puts_nan_first_and_pads_a_short_axis():
    values, indices = run("TopK", {"x": np.float32([1, -np.nan])}, "values indices", k=3)
    assert_array_equal(values, [np.nan, 1, 0])
    assert_array_equal(indices, [1, 0, -1])


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "arguments", "cause"),
    [
        ("ReduceSum", [CUBE], "y", {"axes": [3]}, "out of range"),
        ("ReduceSum", [CUBE, np.int64([0])], "y", {"axes": [1]}, "both as an argument and"),
        ("CumSum", [CUBE, np.int64(3)], "y", {}, "out of range"),
        ("TopK", [CUBE], "y i", {"k": 5, "pad": False}, "from 0 to 4"),
        ("ReduceFrontSum", [CUBE], "y", {"num_reduce_dim": 4}, "4 of 3 axes"),
        ("ReduceBackSum", [CUBE[0], np.int32([1, 5, 1])], "y", {}, "length 5"),
        ("ReduceBackSum", [CUBE[0], np.int32([1])], "y", {}, "3 lengths"),
        ("ArgMax", [CUBE[..., :0]], "y", {}, "empty"),
        ("TopK", [CUBE], "y i", {"k": 0}, "at least 1"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_cause(op_type, inputs, outputs, arguments, cause):
    with pytest.raises(blobnet.Error, match=cause):
        run(op_type, {f"x{n}": x for n, x in enumerate(inputs)}, outputs, **arguments)
