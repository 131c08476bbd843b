import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blobnet
from blobnet.runtime.passes import optimize
from blobnet.runtime.schemas.schema import operators
from support.examples import all_examples

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def compare(net, constants, inputs, keep, runs=1):
    """Check that the optimized net gives the same, and give its operator types."""
    optimized, needed = optimize(net.Proto(), constants, keep)
    plain = blobnet.Workspace(constants | inputs, seed=0)
    fast = blobnet.Workspace(needed | inputs, seed=0)
    plain.run(net, runs)
    fast.run(optimized, runs)
    for name in keep:
        np.testing.assert_allclose(fast[name], plain[name], rtol=1e-4, atol=1e-4, strict=True)
    return [op.type for op in optimized.op]


def conv_bn(net, order="NCHW", bias=True):
    w = floats(4, 3, 3, 3)
    constants = {"w": w, "b": floats(4), "s": floats(4), "o": floats(4), "m": floats(4)}
    net.Conv(["x", "w", "b"][: 2 + bias], "conv", kernel=3, order=order)
    net.SpatialBN(["conv", "s", "o", "m", "v"], "bn", is_test=1, epsilon=0.01, order=order)
    return constants | {"v": floats(4) ** 2}


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("bias", [False, True])
def test_convolution_takes_in_batch_norm_and_relu(order, bias):
    net = blobnet.Net()
    constants = conv_bn(net, order, bias)
    net.Relu("bn", "bn").Dropout([], ["y", "mask"], is_test=1)
    assert compare(net, constants, {"x": floats(2, 3, 3, 3)}, ["y"]) == ["ConvRelu"]


def test_a_kept_blob_is_not_fused_away():
    net = blobnet.Net()
    constants = conv_bn(net)
    assert compare(net, constants, {"x": floats(2, 3, 5, 5)}, ["conv", "bn"]) == [
        "Conv",
        "SpatialBN",
    ]


def test_weights_that_the_net_trains_are_not_folded():
    net = blobnet.Net()
    constants = conv_bn(net)
    net.Scale("w", "w", scale=0.5)
    types = compare(net, constants, {"x": floats(2, 3, 5, 5)}, ["bn"], runs=3)
    assert types == ["Conv", "SpatialBN", "Scale"]


@pytest.mark.parametrize(
    ("shape", "how", "fused"),
    [
        ((4,), {"broadcast": 1, "axis": 1}, True),
        ((4, 1, 1), {}, True),
        ((1,), {}, True),
        ((4,), {}, False),
        ((4,), {"broadcast": 1, "axis": 0}, False),
        ((1, 1, 4, 1, 1), {}, False),
    ],
)
@pytest.mark.parametrize("op_type", ["Add", "Mul"])
def test_only_a_constant_for_each_channel_is_folded_in(op_type, shape, how, fused):
    net = blobnet.Net()
    net.add(op_type, [net.Conv(["x", "w"], kernel=1), "c"], "y", **how)
    constants = {"w": floats(4, 4, 1, 1), "c": floats(*shape)}
    types = compare(net, constants, {"x": floats(4, 4, 4, 4)}, ["y"])
    assert types == (["Conv"] if fused else ["Conv", op_type])


def test_constants_are_computed_once():
    net = blobnet.Net()
    w = net.Transpose(net.Scale("w", scale=2.0))
    net.Add([net.FC(["x", w, net.ConstantFill([], shape=[2])]), "c"]).Relu([], "y")
    constants = {"w": floats(3, 2), "c": floats(2)}
    assert compare(net, constants, {"x": floats(5, 3)}, ["y"]) == ["FCRelu"]


def test_side_effects_see_their_blobs_under_their_names():
    net = blobnet.Net()
    net.Copy("x", "saved")
    net.Sqr("x", "x")
    net.Save(["saved"], [], db="db", db_type="minidb")
    optimized, _ = optimize(net.Proto(), keep=[])
    blobnet.Workspace({"x": np.float32([3])}).run(optimized)
    assert blobnet.load("db")["saved"].tolist() == [3]


NAMES = st.sampled_from("abcd")
STEPS = st.tuples(
    st.sampled_from(["Copy", "Scale", "Relu", "Tanh", "Add", "Mul", "FC", "Noise", "If"]),
    NAMES,
    NAMES | st.just("k"),
    NAMES,
)


@settings(max_examples=300)
@given(st.lists(STEPS, max_size=12), st.sets(NAMES))
def test_nets_that_overwrite_their_blobs_keep_their_results(steps, keep):
    net = blobnet.Net()
    for kind, x, other, y in steps:
        if kind in ("Add", "Mul"):
            net.add(kind, [x, other], y)
        elif kind == "Noise":
            net.Dropout(x, y, is_test=0)
        elif kind == "If":
            branch = blobnet.Net()
            branch.Negative(x, y)
            net.If(["yes" if other == "k" else "no"], [], then_net=branch)
        elif x != y or kind not in ("Copy", "FC"):
            net.add(kind, [x, "w", "k"] if kind == "FC" else x, y)
    inputs = {name: floats(2, 2) / 4 for name in "abcd"} | {"yes": True, "no": False}
    compare(net, {"w": floats(2, 2) / 2, "k": floats(2) / 2}, inputs, sorted(keep), runs=2)


PURE = [example for example in all_examples() if operators[example.type].is_pure]


@pytest.mark.parametrize("example", PURE, ids=lambda example: example.type)
@pytest.mark.parametrize("constant_from", [0, 1])
@pytest.mark.slow
def test_passes_change_no_operators_result(example, constant_from):
    net, workspace = example.build()
    blobs = dict(workspace)
    constants = dict(list(blobs.items())[constant_from:])
    optimized, needed = optimize(net.Proto(), constants, example.outputs)
    fast = blobnet.Workspace(dict(list(blobs.items())[:constant_from]) | needed)
    fast.run(optimized)
    workspace.run(net)
    for name in example.outputs:
        np.testing.assert_array_equal(fast[name], workspace[name], strict=True)


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_a_transposed_convolution_takes_in_its_bias_and_batch_norm(order):
    net = blobnet.Net()
    spread = net.ConvTranspose(["x", "w"], kernel=2, stride=2, order=order)
    biased = net.Add([spread, "b"], broadcast=1, axis_str="C", order=order)
    net.SpatialBN([biased, "s", "b", "m", "v"], "y", is_test=1, order=order)
    w = floats(3, 4, 2, 2) if order == "NCHW" else floats(3, 2, 2, 4)
    constants = {"w": w, "b": floats(4), "s": floats(4), "m": floats(4), "v": floats(4) ** 2}
    assert compare(net, constants, {"x": floats(2, 3, 3, 3)}, ["y"]) == ["ConvTranspose"]


@pytest.mark.parametrize(("op_type", "arguments"), [("Dropout", {"is_test": 1}), ("Scale", {})])
def test_an_optimized_model_may_give_its_input_after_a_no_op_in_place(op_type, arguments):
    net = blobnet.Net()
    net.add(op_type, "x", "x", **arguments)
    net.AddExternalOutput("x")
    assert blobnet.Predictor.load(net, {}).predict(np.float32([1]))[0].tolist() == [1]
