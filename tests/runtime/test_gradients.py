import numpy as np
import pytest

import blobnet
from blobnet import core


def differentiate(net, ys, **values):
    gradients = net.AddGradientOperators(ys)
    ws = blobnet.Workspace({name: np.float32([value]) for name, value in values.items()})
    ws.run(net)
    return gradients, {name: ws[gradient].item() for name, gradient in gradients.items()}


def test_a_blob_read_several_times_gets_the_sum_under_its_own_name():
    net = blobnet.Net()
    net.Sum([net.Mul(["x", "x"], "square"), "x"], "y")
    names, values = differentiate(net, ["y"], x=3)
    assert (names["x"], names["y"], values["x"]) == ("x_grad", "y_autogen_grad", 7)


def test_a_loss_that_feeds_another_adds_its_seed():
    net = blobnet.Net()
    net.Scale(net.Scale("x", "a", scale=2.0), "b", scale=5.0)
    assert differentiate(net, ["a", "b"], x=1)[1] == {"b": 1, "a": 6, "x": 12}


def test_operators_in_place_get_the_right_gradient():
    net = blobnet.Net()
    net.Scale("x", "h", scale=2.0).Sqr([], "h").Mul("w", "h")
    assert differentiate(net, ["h"], x=3, w=10)[1] == {"h": 120, "x": 240, "w": 36}


def test_a_needed_blob_that_is_overwritten_later_is_refused():
    net = blobnet.Net()
    net.Mul(["x", "w"], "y")
    net.Negative("x", "x")
    with pytest.raises(blobnet.Error, match=r"(?s)needs 'x', which a later.*test_gradients\.py"):
        net.AddGradientOperators(["y"])


def test_stop_gradient_ends_the_flow_and_must_be_read():
    net = blobnet.Net()
    net.Mul([net.StopGradient("x", "x"), "w"], "y")
    assert differentiate(net, ["y"], x=3, w=2)[1] == {"y": 1, "w": 3}
    net = blobnet.Net()
    net.StopGradient("x", "unread")
    with pytest.raises(ValueError, match="Nothing reads 'unread'"):
        net.AddGradientOperators([net.Sqr("x")])


def test_a_users_blob_is_not_overwritten_by_a_gradient():
    net = blobnet.Net()
    net.Mul(["x", "x_grad"], "y")
    assert differentiate(net, ["y"], x=3, x_grad=5)[1] == {"y": 1, "x": 5, "x_grad": 3}


def test_a_branch_that_overwrites_a_blob_is_not_skipped_in_silence():
    net, branch = blobnet.Net(), blobnet.Net()
    branch.Sqr("h", "h")
    net.Scale("x", "h")
    net.If("go", [], then_net=branch)
    gradient = net.AddGradientOperators(["h"])["x"]
    for go, wanted in ((True, 6), (False, 1)):
        (workspace := blobnet.Workspace({"x": np.float32(3), "go": np.array(go)})).run(net)
        assert workspace[gradient] == wanted


def test_a_misspelt_loss_gets_a_suggestion():
    net = blobnet.Net()
    net.Sqr("x", "loss")
    with pytest.raises(blobnet.Error, match="Did you mean 'loss'"):
        net.AddGradientOperators(["los"])


def test_a_rule_in_caffe2s_form_takes_part_in_sums():
    blobnet.operator("Cube")(lambda x: x**3)

    @core.GradientRegistry.RegisterGradient("Cube")
    def _(op, above):
        x = op.input[0]
        square = core.CreateOperator("Sqr", x, "square")
        (scale,), (scaled,) = core.GradientRegistry.GetGradientForOp(
            core.CreateOperator("Scale", "a", "b", scale=3.0), above
        )
        return [square, scale, core.CreateOperator("Mul", ["square", scaled], x + "_grad")], [
            x + "_grad"
        ]

    net = blobnet.Net()
    net.Add([net.Cube("x"), net.Cube("x")], "y")
    names, values = differentiate(net, ["y"], x=2)
    assert (names["x"], values["x"]) == ("x_grad", 24)


def test_a_gradient_that_is_stopped_is_not_computed():
    net = blobnet.Net()
    net.FC([net.StopGradient("data", "data"), "w", "b"], "y")
    assert set(net.AddGradientOperators(["y"])) == {"y", "w", "b"}
    assert list(net.Proto().op[-1].output) == ["w_grad", "b_grad"]


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("join", ["Sum", "Add", "Copy"])
def test_inputs_that_get_one_gradient_may_each_be_updated_in_place(join, is_sparse):
    net = blobnet.Net()
    parts = [net.Gather([w, "ids"]) if is_sparse else w for w in "ab"]
    joined = net.Sum([net.Copy(x) for x in parts]) if join == "Copy" else net.add(join, parts)
    gradients = net.AddGradientOperators([joined.Sqr([], "loss")])
    ws = blobnet.Workspace({"ids": np.int32([0]), "lr": np.float32([0.25])})
    for w in "ab":
        ws.update({w: np.ones((1, 1), "f4"), f"{w}_m": np.zeros((1, 1), "f4")})
        *ids, g = gradients[w] if is_sparse else [gradients[w]]
        update = net.SparseMomentumSGDUpdate if is_sparse else net.MomentumSGDUpdate
        update([g, f"{w}_m", "lr", w, *ids], [g, f"{w}_m", w], momentum=0.9)
    ws.run(net)
    assert ws["a"] == ws["b"] == 1 - 0.25 * 4


def test_what_follows_from_constants_and_sizes_gets_no_gradient_and_costs_none():
    net = blobnet.Net()
    count = net.Cast(net.Shape("x"), to="float")
    two = net.Constant([], data=np.float32([2]).tobytes(), dtype="float32", shape=[1])
    net.Concat(["x", net.Sqrt(net.Mul([count, two]))], ["y", "sizes"], axis=0)
    forward = len(net.Proto().op)
    assert set(net.AddGradientOperators(["y"])) == {"x", "y"}
    assert [op.type for op in net.Proto().op[forward:]] == ["OnesLike", "Split"]


def test_a_fill_keeps_its_gradient_though_its_shape_is_computed():
    net = blobnet.Net()
    net.Mul([net.ConstantFill(net.Shape("x"), "h", input_as_shape=True, value=2.0), "x"], "y")
    assert differentiate(net, ["y"], x=3)[1] == {"y": 1, "h": 3, "x": 2}
