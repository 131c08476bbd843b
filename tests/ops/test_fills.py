import numpy as np
import pytest
from numpy.testing import assert_array_equal

import blobnet
from support.running import run


@pytest.mark.parametrize(
    ("inputs", "arguments", "expected"),
    [
        ({}, {}, np.float32(0)),
        ({}, {"shape": [2], "value": 3}, np.int64([3, 3])),
        ({}, {"shape": [1], "value": 2**62 + 1}, np.int64([2**62 + 1])),
        ({}, {"shape": [1], "value": 3, "dtype": 1}, np.float32([3])),
        ({}, {"shape": [1], "value": "a\0", "dtype": 4}, np.array([b"a\0"], object)),
        ({"like": np.int32([5])}, {"value": 2.0, "extra_shape": [2]}, np.float32([[2, 2]])),
        ({"dims": np.int32([2, 0])}, {"input_as_shape": 1}, np.zeros((2, 0), np.float32)),
        ({"like": np.ones(2), "source": np.float32([7])}, {}, np.float32([7, 7])),
    ],
)
def test_a_constant_takes_its_shape_and_type_as_in_caffe2(inputs, arguments, expected):
    assert_array_equal(run("ConstantFill", inputs, **arguments), expected, strict=True)


def test_a_bound_fill_follows_the_dimensions_in_its_input():
    workspace, net = blobnet.Workspace(), blobnet.Net()
    net.ConstantFill("dims", "y", input_as_shape=True)
    for dims in [(2, 3), (4, 1)]:
        workspace["dims"] = np.int64(dims)
        workspace.run(net)
        assert workspace["y"].shape == dims


@pytest.mark.parametrize(
    "value",
    [np.int32([[1, -2]]), np.int64(2**40), np.bool_([1, 0]), np.uint8([255]), np.float32([])],
)
def test_given_values_come_back_unchanged(value):
    workspace, net = blobnet.Workspace(), blobnet.Net()
    net.Const(value, "y")
    workspace.run(net)
    assert_array_equal(workspace["y"], value, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_ones_keep_the_shape_and_type(dtype):
    ones = np.ones((2, 3), dtype)
    assert_array_equal(run("OnesLike", {"x": 5 * ones}), ones, strict=True)


@pytest.mark.parametrize(
    ("kind", "arguments", "mean", "variance"),
    [
        ("UniformFill", {"min": -2, "max": 4}, 1, 3),
        ("UniformIntFill", {"min": 1, "max": 3}, 2, 2 / 3),
        ("GaussianFill", {"mean": 3, "std": 0.5}, 3, 0.25),
        ("XavierFill", {}, 0, 1 / (50 * 4)),
        ("MSRAFill", {}, 0, 2 / (200 * 4)),
    ],
)
def test_random_fills_have_their_distribution(kind, arguments, mean, variance):
    values = run(kind, {}, shape=[200, 50, 4], **arguments)
    assert values.mean() == pytest.approx(mean, abs=0.03 * variance**0.5)
    assert values.var() == pytest.approx(variance, rel=0.03)


def test_bounds_may_be_inputs_and_give_no_rows_when_they_cross():
    inputs = {"like": np.ones((2, 3)), "low": np.int32(5)}
    assert run("UniformIntFill", {**inputs, "high": np.int32(5)}).tolist() == [[5] * 3] * 2
    assert run("UniformIntFill", {**inputs, "high": np.int32(4)}).shape == (0, 3)


@pytest.mark.parametrize(
    ("kind", "inputs", "arguments", "message"),
    [
        ("ConstantFill", {"like": np.ones(1)}, {"shape": [2]}, "not from both"),
        ("ConstantFill", {}, {"extra_shape": [2]}, "need an input"),
        ("ConstantFill", {}, {"shape": [-1]}, "negative dimension"),
        ("ConstantFill", {"dims": np.ones(1)}, {"input_as_shape": 1}, "integers"),
        ("ConstantFill", {}, {"value": 300, "dtype": 6}, "uint8 cannot hold the value 300"),
        ("ConstantFill", {}, {"value": "text"}, "strings"),
        ("GivenTensorFill", {}, {"shape": [3], "values": [1.0, 2.0]}, "needs 3 values"),
        ("UniformFill", {}, {"min": 2.0}, "must be below"),
        ("UniformFill", {"like": np.ones(1), "low": np.float32(0)}, {}, "both be given"),
        ("MSRAFill", {}, {"shape": [3]}, "2 or more dimensions"),
    ],
)
def test_a_fill_that_makes_no_sense_is_refused(kind, inputs, arguments, message):
    with pytest.raises(blobnet.Error, match=message):
        run(kind, inputs, **arguments)
