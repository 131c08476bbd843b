"""The gradients of If, While and Do, as Caffe2's builders nest them."""

import numpy as np
import pytest

from blobnet import Error, Net, Workspace, brew, model_helper
from blobnet.net_builder import NetBuilder, ops

GIVEN = {"x": np.float32([0.3, -0.7]), "w": np.float32([1.5, 0.5]), "one": np.array(1)}


def built(write, **given):
    with NetBuilder(initial_scope=[*GIVEN, *given]) as builder:
        write()
    net = Net("whole")
    for part in builder.get():
        net.AppendNet(part if isinstance(part, Net) else part.net)
    return net


def branch():
    ops.Mul(["x", "w"], "y")
    with ops.IfNet(ops.GT(["count", "one"])):
        ops.Mul([ops.Tanh("y", "inner"), "w"], "y")


def loop():
    ops.Copy("x", "y")
    i = ops.Const(np.array(0), "i")
    with ops.WhileNet():
        with ops.Condition():
            ops.LE([ops.Add([i, "one"], i), "count"])
        with ops.IfNet(ops.GT([i, "one"])):
            ops.Mul(["y", "w"], "y")
        with ops.Else():
            ops.Add([ops.Sin("y"), "x"], "y")


def expected_branch(x, w, count):
    return np.tanh(x * w) * w if count > 1 else x * w


def expected_loop(x, w, count):
    return (np.sin(x) + x) * w ** (count - 1) if count else x


@pytest.mark.parametrize(("write", "formula"), [(branch, expected_branch), (loop, expected_loop)])
def test_gradients_follow_the_way_that_each_run_takes(write, formula):
    net, workspace = built(write, count=None), Workspace(GIVEN)
    gradients = net.AddGradientOperators([net.Copy("y", "result")])
    for count in (3, 0, 1, 4):
        workspace["count"] = np.array(count)
        workspace.run(net)
        x, w, tiny = GIVEN["x"].astype(complex), GIVEN["w"].astype(complex), 1e-20j
        got = [workspace[name] for name in ("result", gradients["x"], gradients["w"])]
        slopes = [formula(x + tiny, w, count) / tiny, formula(x, w + tiny, count) / tiny]
        np.testing.assert_allclose(got, np.real([formula(x, w, count), *slopes]), 1e-5, 1e-7)


def test_a_model_of_brew_learns_through_a_branch():
    model, then, otherwise = (model_helper.ModelHelper(name) for name in ("m", "then", "else"))
    then.net.Mul(["x", "w"], "y")
    otherwise.net.Sqr("w", "y")
    brew.cond(model, "go", ["x", "w", "y"], then, otherwise)
    gradients = model.net.AddGradientOperators(["y"])
    workspace = Workspace(GIVEN | {"y": np.zeros(2, np.float32)})
    for go, wanted in ((True, GIVEN["x"]), (False, 2 * GIVEN["w"])):
        workspace["go"] = np.array(go)
        workspace.run(model.net)
        np.testing.assert_array_equal(workspace[gradients["w"]], wanted)


def test_a_branch_that_draws_at_random_is_refused():
    net, then = Net(), Net()
    then.Dropout("x", ["y", "mask"], is_test=False)
    net.If(["go", "x"], "y", then_net=then.Proto())
    with pytest.raises(Error, match="Dropout may then give another result"):
        net.AddGradientOperators(["y"])
