"""Operators that draw at random: their distributions, and their streams."""

import numpy as np
import onnx
import pytest

import blobnet
import blobnet.onnx
from support.onnx_models import assert_node_as_in_runtime, model_of, model_of_node, predictor_of

MANY = np.zeros((100, 400), np.float32)


def drawn(op_type, *inputs, outputs=1, **attributes):
    return predictor_of(model_of_node(op_type, inputs, outputs, **attributes)).predict(*inputs)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "dtype", "mean", "std"),
    [
        ("RandomNormal", [], {"shape": MANY.shape, "mean": 2.0, "scale": 0.5}, "f4", 2, 0.5),
        ("RandomNormalLike", [np.float16(MANY)], {}, "f2", 0, 1),
        ("RandomUniform", [], {"shape": MANY.shape, "dtype": 11}, "f8", 0.5, 12**-0.5),
        ("RandomUniformLike", [np.int64(MANY)], {"low": -1.0, "dtype": 1}, "f4", 0, 3**-0.5),
        ("Bernoulli", [MANY + 0.2], {}, "f4", 0.2, 0.4),
        ("Bernoulli", [MANY + 1], {"dtype": 9}, "?", 1, 0),
    ],
)
def test_values_have_their_distribution(op_type, inputs, attributes, dtype, mean, std):
    (y,) = drawn(op_type, *inputs, seed=1.5, **attributes)
    assert (y.shape, y.dtype) == (MANY.shape, dtype)
    assert (y.mean(dtype="f8"), y.std(dtype="f8")) == pytest.approx((mean, std), abs=0.02)


def test_classes_are_drawn_by_the_softmax_of_each_row():
    logits = np.float32([[500, 500 + np.log(3), -np.inf], [-np.inf, -np.inf, -7]])
    (y,) = drawn("Multinomial", logits, sample_size=9000, seed=0.0)
    assert y.dtype == np.int32
    shares = [np.bincount(row, minlength=3) / 9000 for row in y]
    np.testing.assert_allclose(shares, [[0.25, 0.75, 0], [0, 0, 1]], rtol=0.1)


@pytest.mark.parametrize("seed", ["", "<seed = 3.0>"])
def test_a_restored_stream_goes_on_where_it_was_saved(seed):
    onnx.save(model_of(f"(float[N] x) => (y) {{ y = RandomNormalLike{seed}(x) }}"), "model.onnx")
    net, _ = blobnet.onnx.load("model.onnx")
    first, second = (blobnet.Workspace({"x": MANY[0]}) for _ in range(2))
    first.run(net)
    earlier = first["y"]
    second.restore_random_state(first.random_state())
    for workspace in first, second:
        workspace.run(net)
    assert first["y"].tolist() == second["y"].tolist() != earlier.tolist()


@pytest.mark.parametrize("inputs", [[], [np.array(0.5, "f4"), np.array(False)]])
def test_dropout_changes_nothing_in_inference(inputs):
    assert_node_as_in_runtime("Dropout", MANY + 2, *inputs, outputs=2)


@pytest.mark.parametrize(
    "graph",
    [
        "(float[A, B] x) => (y, kept) { y, kept = Dropout(x, ratio, on) }",
        """(float[A, B] x) => (y, kept) {
            fixed = Constant<value = float {0.75}>()  y, kept = Dropout(x, fixed, on)
        }""",
    ],
)
def test_dropout_in_training_scales_what_it_keeps_and_so_does_its_gradient(graph):
    onnx.save(model_of(graph, ratio=np.float32(0.75), on=True), "model.onnx")
    net, parameters = blobnet.onnx.load("model.onnx")
    assert "ratio" not in net.AddGradientOperators(["y"])
    workspace = blobnet.Workspace(parameters | {"x": MANY + 2}, seed=0)
    workspace.run(net)
    assert workspace["kept"].mean() == pytest.approx(0.25, abs=0.02)
    assert np.array_equal(workspace["y"], 8 * workspace["kept"])
    assert np.array_equal(workspace["x_grad"], 4 * workspace["kept"])
