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


@pytest.mark.parametrize("kind", ["float32", "float64", "int32"])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bhkd -> bhqk", [(2, 3, 17, 8), (2, 3, 20, 8)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ba,Ab", [(2, 3), (4, 2)]),
        ("i...i->...i", [(3, 2, 3)]),
        ("ij,jk,kl,l->i", [(2, 3), (3, 4), (4, 5), (5,)]),
        ("ij,ij->j", [(3, 1), (1, 4)]),
        ("i,j->ji", [(3,), (4,)]),
        ("ijk->", [(2, 3, 4)]),
        (",i->i", [(), (3,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("ij,k->k", [(2, 0), (3,)]),
    ],
)
def test_einsum_is_numpys(equation, shapes, kind):
    xs = [numbers(shape, kind) for shape in shapes]
    y = answer("Einsum", *xs, equation=equation)
    np.testing.assert_allclose(y, np.einsum(equation, *xs), 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize(
    ("equation", "cause"),
    [
        ("ij->i", "not an equation for 2 inputs"),
        ("ij,j1", "not an equation"),
        ("ij,jk->iz", "must come once, from an input"),
        ("i,jk", "does not fit the 2 axes of input 0"),
        ("ij,jk", "pairs axes of the sizes 3 and 2"),
    ],
)
def test_an_equation_that_does_not_fit_is_refused(equation, cause):
    with pytest.raises(blobnet.Error, match=cause):
        answer("Einsum", numbers((2, 3)), numbers((2, 3)), equation=equation)


@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 7, 7), (0, 2, 2), (2, 0, 0)])
def test_determinants_are_numpys(shape):
    x = numbers(shape, "float64")
    np.testing.assert_allclose(answer("Det", x), np.linalg.det(x), 1e-10, strict=True)


def test_a_determinant_survives_zeros_on_the_diagonal():
    assert answer("Det", np.float32([[[0, 1], [2, 0]], [[0, 1], [0, 1]]])).tolist() == [-2, 0]


def any_bytes(shape, kind):
    return np.asarray(RNG.integers(0, 256, shape)).astype(kind)


# The last two cross each limit of a block: its rows, its columns and its depth.
@pytest.mark.parametrize(("a", "b"), [*BROADCASTS, ((400, 9), (9, 130)), ((7, 1031), (1031, 17))])
@pytest.mark.parametrize("kinds", [("u1", "i1"), ("i1", "u1")])
def test_products_of_bytes_are_exact(a, b, kinds):
    (a, b), (a_zero, b_zero) = (map(any_bytes, shapes, kinds) for shapes in [(a, b), ((), ())])
    wanted = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    np.testing.assert_array_equal(
        answer("MatMulInteger", a, b, a_zero, b_zero), wanted, strict=True
    )


def test_the_largest_products_of_bytes_neither_saturate_nor_round():
    a, b = np.full((1, 9001), 255, np.uint8), np.full((9001, 1), -128, np.int8)
    assert answer("MatMulInteger", a, b, np.array(0, "u1"), np.array(127, "i1")) == -9001 * 255**2


@pytest.mark.parametrize(("rows", "columns"), [((3,), (4,)), ((2, 3, 1), (2, 1, 4))])
def test_each_row_and_column_may_have_its_own_zero_point(rows, columns):
    a, b, a_zero, b_zero = (any_bytes(x, "u1") for x in [(2, 3, 5), (2, 5, 4), rows, columns])
    wanted = (a.astype(int) - a_zero.reshape(-1, 3, 1)) @ (b.astype(int) - b_zero)
    np.testing.assert_array_equal(answer("MatMulInteger", a, b, a_zero, b_zero), wanted)
    assert_node_as_in_runtime("MatMulInteger", a, b, None, b_zero.ravel()[:1])
    with pytest.raises(blobnet.Error, match="one for each row"):
        answer("MatMulInteger", a, b, b_zero)
