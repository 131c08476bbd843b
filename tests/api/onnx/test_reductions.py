"""Reductions, scans, rankings and softmax, against ONNX Runtime."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import blobnet
from support.onnx_models import (
    assert_as_in_runtime,
    assert_node_as_in_runtime,
    model_of,
    model_of_node,
    predictor_of,
)

RNG = np.random.default_rng(0)
CUBE = RNG.uniform(0.5, 2, (2, 3, 4)).astype(np.float32)
TIED = RNG.integers(-3, 3, (5, 4, 9))
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare"]


def answer(op_type, *inputs, **options):
    return predictor_of(model_of_node(op_type, inputs, **options)).predict(*inputs)[0]


@pytest.mark.parametrize("name", REDUCTIONS)
def test_axes_may_be_an_attribute_a_constant_or_absent(name):
    assert_node_as_in_runtime(f"Reduce{name}", CUBE, opset=11, axes=[-1, 0], keepdims=0)
    assert_node_as_in_runtime(f"Reduce{name}", CUBE.astype(np.float16).astype(np.float64))
    for axes in ([1], []):
        graph = f"(float[A, B, C] x) => (y) {{ y = Reduce{name}<noop_with_empty_axes = 1>(x, a) }}"
        assert_as_in_runtime(model_of(graph, a=np.int64(axes)), CUBE)


@pytest.mark.parametrize("name", ["Sum", "Max", "L2"])
def test_axes_may_change_from_call_to_call(name):
    predictor = predictor_of(model_of_node(f"Reduce{name}", [CUBE, np.int64([0])], keepdims=0))
    reduce = {"Sum": np.sum, "Max": np.max, "L2": np.linalg.vector_norm}[name]
    for axes in [(0,), (0,), (0,), (-1,), (1, 2), ()]:
        (y,) = predictor.predict(CUBE, np.int64(axes))
        np.testing.assert_allclose(y, reduce(CUBE, axis=axes or None), 1e-6, strict=True)
    with pytest.raises(blobnet.Error, match="axis 3 is out of range"):
        predictor.predict(CUBE, np.int64([3]))


@pytest.mark.parametrize("name", ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare"])
@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_integers_are_reduced_as_integers(name, kind):
    assert_node_as_in_runtime(f"Reduce{name}", TIED.astype(kind), np.int64([1]))


@pytest.mark.parametrize(
    ("name", "kind", "nothing"),
    [
        *[("Sum", "f4", 0), ("Prod", "i8", 1), ("L2", "f4", 0), ("LogSumExp", "f4", -np.inf)],
        *[("Max", "f2", -np.inf), ("Min", "f8", np.inf), ("Max", "i1", -128), ("Min", "?", True)],
    ],
)
def test_reducing_nothing_gives_the_identity(name, kind, nothing):
    y = answer(f"Reduce{name}", np.zeros((2, 0), kind), np.int64([1]))
    assert_array_equal(y, np.full((2, 1), nothing, kind), strict=True)


def test_norms_and_sums_of_exponentials_do_not_overflow():
    assert answer("ReduceL2", np.float32([3e30, 4e30])) == pytest.approx(5e30)
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    y = answer("ReduceLogSumExp", x, np.int64([1]), keepdims=0)
    assert y.tolist() == pytest.approx([1000 + np.log(2), -np.inf, np.inf])


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("kind", ["float32", "int32"])
def test_the_first_or_the_last_extreme_is_found(op_type, last, kind):
    assert_node_as_in_runtime(op_type, TIED.astype(kind), select_last_index=last)
    assert_node_as_in_runtime(
        op_type, TIED.astype(kind), select_last_index=last, axis=-1, keepdims=0
    )


@pytest.mark.parametrize("kind", ["float32", "float64", "int64"])
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("axis", "k"), [(-1, 4), (0, 5), (1, 0)])
def test_top_k_takes_the_first_of_equals(kind, largest, axis, k):
    inputs = TIED.astype(kind), np.int64([k])
    assert_node_as_in_runtime("TopK", *inputs, outputs=2, axis=axis, largest=largest)


def test_top_k_takes_k_as_an_attribute_and_refuses_too_many():
    assert_node_as_in_runtime("TopK", CUBE, outputs=2, opset=9, k=2)
    with pytest.raises(blobnet.Error, match="k must be from 0 to 4"):
        answer("TopK", CUBE, np.int64([5]), outputs=2)


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("x", [CUBE, TIED, TIED[:, :0]], ids=["floats", "integers", "empty"])
def test_sums_run_from_either_end(x, exclusive, reverse):
    assert_node_as_in_runtime("CumSum", x, np.array(-2), exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [None, 0, -2, 2])
def test_softmax_and_its_kin_read_axis_as_their_opset_does(op_type, opset, axis):
    assert_node_as_in_runtime(op_type, np.float32(40 * TIED), opset=opset, axis=axis)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_softmax_keeps_the_precision_of_doubles_and_of_large_scores(op_type):
    x = RNG.standard_normal((3, 5))
    assert_as_in_runtime(model_of_node(op_type, [x]), x, rtol=1e-6, atol=0)
    assert_node_as_in_runtime(op_type, np.float32(TIED + 1e7))
    assert_node_as_in_runtime(op_type, CUBE[:, :0])
