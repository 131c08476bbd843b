"""Training nets that Caffe2 built and saved run here, and give its gradients."""

import numpy as np
import pytest

import blobnet
from support.caffe2_cases import recorded_cases
from support.running import run

CASES = recorded_cases()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", CASES)
def test_a_saved_training_net_gives_caffe2s_gradients(case):
    proto, given, expected = CASES[case]
    net, workspace = blobnet.Net(proto), blobnet.Workspace(given)
    inferred = net.infer(workspace)
    # The third run replays the launches of the second.
    for _ in range(3):
        workspace.update(given)
        workspace.run(net)
        for name, gradient in expected.items():
            np.testing.assert_allclose(workspace[name], gradient, rtol=1e-3, atol=1e-5, strict=True)
    for name in expected.keys() & inferred.keys():
        assert inferred[name] == blobnet.TensorSpec.of(expected[name])


def test_dropout_grad_follows_the_mask_and_needs_one():
    dy, mask = np.float32([1, 2, 3]), np.array([True, False, True])
    assert run("DropoutGrad", {"dy": dy, "mask": mask}, "dy", ratio=0.75).tolist() == [4, 0, 12]
    with pytest.raises(blobnet.Error, match="needs Dropout's mask"):
        run("DropoutGrad", {"dy": dy})


def test_our_order_of_inputs_holds_where_shapes_cannot_tell():
    x, dy = np.float32([0, 0]), np.float32([2, 4])
    assert run("GeluGradient", {"x": x, "dy": dy}, "dy_grad").tolist() == [1, 2]
    assert run("GeluGradient", {"dy": dy, "x": x}, caffe2_order=True).tolist() == [1, 2]
    whole = {"starts": [0], "ends": [-1]}
    assert run("SliceGradient", {"dy": dy, "x": x}, "dy_grad", **whole).tolist() == [2, 4]


@pytest.mark.parametrize(
    ("op_type", "first", "then", "expected"),
    [
        (
            "SliceGradient",
            {"starts": [0], "ends": [1]},
            {"starts": [1], "ends": [2]},
            [[0, 0], [1, 2]],
        ),
        ("ReduceSumGradient", {"axes": [0]}, {"axes": [1]}, [[1, 1], [2, 2]]),
    ],
)
def test_a_gradient_follows_sizes_that_are_fed_anew(op_type, first, then, expected):
    net = blobnet.Net()
    net.add(op_type, ["dy", "x", *first], "dx")
    workspace = blobnet.Workspace({"dy": np.float32([[1, 2]]), "x": np.zeros((2, 2), np.float32)})
    for sizes in first, first, first, then:
        workspace.update({name: np.int64(values) for name, values in sizes.items()})
        workspace.run(net)
    assert workspace["dx"].tolist() == expected


def test_group_norm_gives_the_statistics_that_caffe2s_nets_ask_for():
    x, one = np.float32([[1, 3, 2, 10]]), np.ones(4, np.float32)
    inputs = {"x": x, "gamma": one, "beta": one}
    _, mean, inverse_std = run("GroupNorm", inputs, "y mean inverse_std", group=2, epsilon=0)
    assert (mean.tolist(), inverse_std.tolist()) == ([[2, 6]], [[1, 0.25]])
