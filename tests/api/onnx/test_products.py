"""Products of matrices and of tensors, against ONNX Runtime and NumPy."""

import numpy as np
import pytest

import blobnet
from support.onnx_models import (
    assert_as_in_runtime,
    assert_node_as_in_runtime,
    model_of,
    model_of_node,
    predictor_of,
)

RNG = np.random.default_rng(0)
BROADCASTS = [
    ((5,), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 3, 5), (5,)),
    ((2, 1, 7, 5), (3, 5, 18)),
    ((2, 7, 5), (5, 4)),
    ((0, 5), (5, 4)),
    ((3, 0), (0, 4)),
]


def numbers(shape, kind="float32"):
    return np.asarray(RNG.uniform(-4, 4, shape)).astype(kind)


def answer(op_type, *inputs, **options):
    return predictor_of(model_of_node(op_type, inputs, **options)).predict(*inputs)[0]


@pytest.mark.parametrize(("a", "b"), BROADCASTS)
@pytest.mark.parametrize("kind", ["float32", "float64", "int64"])
def test_matmul_is_numpys(a, b, kind):
    a, b = numbers(a, kind), numbers(b, kind)
    np.testing.assert_allclose(answer("MatMul", a, b), a @ b, atol=1e-5, strict=True)


@pytest.mark.parametrize("c", [None, (), (4,), (3, 1), (3, 4)])
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0)])
def test_gemm_scales_and_broadcasts(c, trans_a, trans_b):
    a, b, c = numbers((3, 5)), numbers((5, 4)), [] if c is None else [numbers(c)]
    inputs = a.T if trans_a else a, b.T if trans_b else b, *c
    assert_node_as_in_runtime("Gemm", *inputs, transA=trans_a, transB=trans_b, alpha=0.5, beta=2.0)


@pytest.mark.parametrize("bias", [(4,), (1,), (1, 4)])
def test_gemm_of_stored_weights_is_a_layer(bias):
    graph = "(float[N, 5] x) => (y) { y = Gemm<transB = 1>(x, w, b) }"
    assert_as_in_runtime(model_of(graph, w=numbers((4, 5)), b=numbers(bias)), numbers((3, 5)))


def test_integers_are_scaled_only_by_integers():
    a = numbers((3, 3), "int32")
    np.testing.assert_array_equal(answer("Gemm", a, a, a, alpha=2.0), 2 * a @ a + a, strict=True)
    with pytest.raises(blobnet.Error, match=r"cannot scale integers by 0\.5"):
        answer("Gemm", a, a, alpha=0.5)
