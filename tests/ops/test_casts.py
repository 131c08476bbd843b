import numpy as np
import pytest
from numpy.testing import assert_array_equal

import blobnet
from support.running import run


@pytest.mark.parametrize(
    ("x", "to", "expected"),
    [
        (np.float32([-1.9, 1.9]), 2, np.int32([-1, 1])),
        (np.float32([0, 0.1]), "bool", np.bool_([False, True])),
        (np.uint8(255), "DOUBLE", np.float64(255)),
        (np.float32([1.5]), "string", np.array([b"1.500000"], object)),
        (np.int64([-3]), "string", np.array([b"-3"], object)),
    ],
)
def test_cast_converts_as_c_does(x, to, expected):
    assert_array_equal(run("Cast", {"x": x}, to=to), expected, strict=True)


def test_cast_refuses_unknown_types_and_strings():
    with pytest.raises(blobnet.Error, match="not an element type"):
        run("Cast", {"x": np.ones(1)}, to="real")
    with pytest.raises(blobnet.Error, match="strings"):
        run("Cast", {"x": np.array(["1"])}, to=1)


def test_differentiating_a_cast_asks_for_the_inputs_type():
    net = blobnet.Net()
    with pytest.raises(blobnet.Error, match="from_type"):
        net.AddGradientOperators([net.Cast("x", "y", to=1)])


def test_nothing_flows_back_through_stop_gradient():
    net = blobnet.Net()
    net.Scale("x", "h")
    net.StopGradient("h", "h")
    assert "x" not in net.AddGradientOperators([net.Copy("h", "y")])
