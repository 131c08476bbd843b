import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blobnet
from support.running import run

DEFINITIONS = {
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "Tanh": np.tanh,
    "LeakyRelu": lambda x: np.where(x < 0, 0.01 * x, x),
    "Elu": lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
}


@pytest.mark.parametrize("kind", DEFINITIONS)
@pytest.mark.parametrize("output", ["y", "x"])
def test_activations_follow_their_definitions_over_the_whole_range(kind, output):
    x = np.float32([*np.linspace(-110, 110, 300_001), -1e30, 1e30, -np.inf, np.inf, np.nan])
    with np.errstate(invalid="ignore"):
        expected = DEFINITIONS[kind](x.astype(np.float64))
    floor = 1e-7 if kind == "Elu" else 1e-37
    assert_allclose(run(kind, {"x": x}, output), expected, rtol=4e-7, atol=floor)


@pytest.mark.parametrize("kind", DEFINITIONS)
@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_tensors_keep_their_shape(kind, shape):
    assert run(kind, {"x": np.ones(shape, np.float32)}).shape == shape


@pytest.mark.parametrize(("kind", "slope"), [("Relu", 0), ("LeakyRelu", 1), ("Elu", 1), ("Abs", 0)])
def test_the_gradient_at_the_kink_is_caffe2s(kind, slope):
    workspace, net = blobnet.Workspace({"x": np.float32(0)}), blobnet.Net()
    net.AddGradientOperators([net.add(kind, "x", "y")])
    workspace.run(net)
    assert workspace["x_grad"] == slope


@pytest.mark.parametrize("output", ["y", "x"])
@pytest.mark.parametrize(
    ("order", "placed"), [("NCHW", (3, 1, 1)), ("NHWC", (5,)), ("NCHW", (1,)), ("NHWC", (1,))]
)
def test_prelu_has_a_slope_for_each_channel_or_one_for_all(order, placed, output):
    rng = np.random.default_rng(0)
    x, slope = rng.standard_normal((2, 3, 4, 5), np.float32), rng.random(placed, np.float32)
    y = run("PRelu", {"x": x, "slope": slope.ravel()}, output, order=order)
    assert_array_equal(y, np.where(x > 0, x, slope * x))


def test_prelu_refuses_slopes_that_do_not_match_the_channels():
    with pytest.raises(blobnet.Error, match="one for each channel"):
        run("PRelu", {"x": np.ones((2, 3), np.float32), "slope": np.ones(2, np.float32)})


def test_relu_refuses_float64():
    with pytest.raises(blobnet.Error, match="must be float32"):
        run("Relu", {"x": np.ones(3)})
