"""The norms, against ONNX Runtime."""

import numpy as np
import pytest

from support.onnx_models import (
    assert_as_in_runtime,
    assert_node_as_in_runtime,
    model_of,
    model_of_node,
    predictor_of,
)

RNG = np.random.default_rng(0)


def normal(*shape, kind="float32"):
    return np.asarray(RNG.standard_normal(shape) + 1).astype(kind)


@pytest.mark.parametrize(
    ("axis", "scale", "bias"),
    [
        (-1, (5,), (5,)),
        (-1, (5,), None),
        (1, (3, 5), (3, 5)),
        (-2, (5,), (3, 1)),
        (-1, (1,), None),
        (2, (2, 1, 5), (5,)),
    ],
)
def test_layer_and_rms_norms_broadcast_their_weights(axis, scale, bias):
    x, weights = normal(2, 3, 5), {"w": normal(*scale)}
    graph = f"(float[A, B, C] x) => (y) {{ y = RMSNormalization<axis = {axis}>(x, w) }}"
    assert_as_in_runtime(model_of(graph, 23, **weights), x)
    weights |= {"b": normal(*bias)} if bias else {}
    node = f"y, mean, inverse = LayerNormalization<axis = {axis}>(x, {', '.join(weights)})"
    graph = f"(float[A, B, C] x) => (y, mean, inverse) {{ {node} }}"
    assert_as_in_runtime(model_of(graph, **weights), x)


@pytest.mark.parametrize(("kind", "tolerance"), [("float16", 1e-2), ("float64", 1e-6)])
def test_layer_norm_keeps_its_inputs_type_and_gives_float32_statistics(kind, tolerance):
    name = {"float64": "double"}.get(kind, kind)
    graph = f"({name}[A, B] x) => (y, mean) {{ y, mean = LayerNormalization(x, w, w) }}"
    model = model_of(graph, w=normal(7, kind=kind))
    assert_as_in_runtime(model, normal(3, 7, kind=kind), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("shape", [(2, 6, 5), (1, 6, 7, 9), (3, 6, 2, 2, 2)])
def test_channels_are_normalised_alone_or_in_groups(shape):
    inputs = normal(*shape), normal(6), normal(6)
    assert_node_as_in_runtime("InstanceNormalization", *inputs, epsilon=0.1)
    assert_node_as_in_runtime("GroupNormalization", *inputs, num_groups=2)


@pytest.mark.parametrize("kind", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 4, 5)])
def test_batch_norm_serves_and_trains(kind, shape):
    inputs = normal(*shape, kind=kind), *normal(4, 3, kind=kind) ** 2
    assert_node_as_in_runtime("BatchNormalization", *inputs, opset=9, epsilon=0.0)
    if kind == "float32":
        training = {"outputs": 3, "training_mode": 1, "momentum": 0.7}
        assert_node_as_in_runtime("BatchNormalization", *inputs, **training)


@pytest.mark.parametrize("p", [1, 2])
def test_a_vector_of_zeros_stays_so_when_it_is_normalised(p):
    x = normal(3, 4) * np.float32([[1], [0], [-1]])
    assert_node_as_in_runtime("LpNormalization", x, p=p)
    assert_node_as_in_runtime("LpNormalization", x, p=p, axis=0)


def test_lrn_has_the_defaults_of_onnx():
    assert_node_as_in_runtime("LRN", 30 * normal(2, 7, 3, 3), size=5)


def test_a_large_mean_does_not_drown_the_variance():
    assert_node_as_in_runtime("MeanVarianceNormalization", normal(3, 2, 4, 5))
    x = normal(3, 50, kind="float64") + 1e8
    (y,) = predictor_of(model_of_node("MeanVarianceNormalization", [x], axes=[-1])).predict(x)
    np.testing.assert_allclose(y.std(1), 1, 1e-6)
