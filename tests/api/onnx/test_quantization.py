"""Quantised operators and models, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import blobnet
from support.onnx_models import assert_node_as_in_runtime, model_of, runtime_answers

rng = np.random.default_rng(0)


def floats(*shape, scale=1):
    return np.asarray(scale * rng.standard_normal(shape), np.float32)


def scales(*shape, size=1.0):
    return np.asarray(size * rng.uniform(0.5, 2, shape), np.float32)


def integers(dtype, *shape):
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16])
@pytest.mark.parametrize(
    ("shape", "how"),
    [((), {}), ((1,), {}), ((7,), {}), ((3,), {"axis": -3}), ((3, 2, 5), {"block_size": 4})],
)
def test_a_scale_is_for_all_for_an_axis_or_for_blocks(dtype, shape, how):
    parameters = scales(*shape), integers(dtype, *shape)
    assert_node_as_in_runtime("QuantizeLinear", floats(3, 7, 5, scale=99), *parameters, **how)
    assert_node_as_in_runtime("DequantizeLinear", integers(dtype, 3, 7, 5), *parameters, **how)


def test_ties_round_to_even_before_the_zero_point_is_added():
    x = np.float32([-np.inf, -3, -1, 1, 3, 5, 1e30])
    assert_node_as_in_runtime("QuantizeLinear", x, np.array(2, "f4"), np.array(9, "u1"))


@pytest.mark.parametrize("x", [floats(999), scales(9), -scales(9), np.zeros(4, "f4")])
def test_a_dynamic_range_holds_the_values_and_zero(x):
    assert_node_as_in_runtime("DynamicQuantizeLinear", x, outputs=3)


@pytest.mark.parametrize(
    ("x", "w", "how"),
    [
        ((2, 4, 9, 8), (6, 4, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ((1, 4, 9, 9), (4, 1, 3, 3), {"group": 4, "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ((2, 6, 5, 5), (8, 3, 1, 1), {"group": 2}),
        ((1, 90, 20), (5, 90, 7), {"dilations": [2], "pads": [3, 3]}),
    ],
)
def test_convolutions_of_bytes_are_exact(x, w, how):
    x, x_zero, filters = integers(np.uint8, *x), integers(np.uint8), w[0]
    w, w_zero = integers(np.uint8, *w), integers(np.uint8)
    assert_node_as_in_runtime("ConvInteger", x, w, x_zero, w_zero, **how)
    operands = x, scales(), x_zero, w, scales(filters), w_zero, scales(size=999), integers(np.uint8)
    assert_node_as_in_runtime("QLinearConv", *operands, np.int32(floats(filters, scale=999)), **how)


@pytest.mark.parametrize("columns", [(), (5,)])
def test_a_quantised_product_has_one_scale_or_one_for_each_column(columns):
    a = integers(np.uint8, 2, 3, 9), scales(), integers(np.uint8)
    b = integers(np.uint8, 9, 5), scales(*columns), integers(np.uint8, *columns)
    assert_node_as_in_runtime("QLinearMatMul", *a, *b, scales(size=400), np.array(128, "u1"))


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_model_that_onnx_runtime_has_quantised_gives_its_answers(per_channel):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    graph = """(float[N, 3, 8, 8] x, int64[N] ids) => (float[N, 5] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, filters, bias)  r = Relu(c)  f = Flatten(r)
        e = Gather(table, ids)  s = Add(f, e)  y = MatMul(s, w)
    }"""
    weights = {"filters": floats(4, 3, 3, 3), "bias": floats(4), "table": floats(9, 256)}
    onnx.save(model_of(graph, w=floats(256, 5), **weights), "float.onnx")
    quantize_dynamic("float.onnx", "q.onnx", per_channel=per_channel, weight_type=QuantType.QUInt8)
    kinds = {node.op_type for node in onnx.load("q.onnx").graph.node}
    assert kinds >= {"ConvInteger", "MatMulInteger", "DequantizeLinear"}
    predictor = blobnet.Predictor.load("q.onnx")
    for size in 1, 3, 9:
        inputs = floats(2, 3, 8, 8, scale=size), np.int64([8, size - 1])
        wanted = runtime_answers("q.onnx", *inputs)
        np.testing.assert_allclose(predictor.predict(*inputs), wanted, rtol=1e-4, atol=1e-3)
