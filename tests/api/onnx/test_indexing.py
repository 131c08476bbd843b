"""ONNX's gathers and scatters, and what makes their indices, beside ONNX Runtime and PyTorch."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blobnet
from support.onnx_models import assert_node_as_in_runtime, model_of, model_of_node, predictor_of

CUBE = np.arange(-11, 13, dtype=np.float32).reshape(2, 3, 4)
PAIRS, NONE = np.int64([[1, -1], [0, 2], [1, 2]]), np.zeros((0, 2), np.int64)
REPEATS = np.float32([[3, 1, 3], [0, 1, 0], [3, 1, 3]])


def scalars(dtype, *values):
    return [np.array(value, dtype) for value in values]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Gather", [CUBE, PAIRS], {"axis": -2}),
        ("Gather", [CUBE > 0, np.array(-1, np.int32)], {"axis": 1, "opset": 11}),
        ("Gather", [CUBE, NONE], {}),
        ("GatherElements", [CUBE.astype("f2"), PAIRS[np.newaxis]], {"axis": -1}),
        ("GatherElements", [CUBE[0], NONE.astype("i4")], {}),
        ("GatherND", [CUBE, PAIRS], {"opset": 11}),
        ("GatherND", [CUBE, np.int64([1, 2, 3])], {}),
        ("GatherND", [CUBE, np.stack([PAIRS, PAIRS[::-1]])], {"batch_dims": 1}),
        ("GatherND", [CUBE, NONE], {}),
        ("Scatter", [CUBE[0], PAIRS[1:2], CUBE[1, :1, :2]], {"axis": 1, "opset": 9}),
        ("ScatterElements", [CUBE[0] > 0, PAIRS, CUBE[1, :, :2] > 0], {"axis": -1}),
        ("ScatterND", [CUBE, PAIRS[:2], CUBE[0, :2]], {"opset": 11}),
        ("ScatterND", [CUBE, NONE, CUBE[0, :0]], {}),
        *[
            (op_type, [x, PAIRS, updates], {"reduction": reduction})
            for op_type, x, updates in [
                ("ScatterElements", CUBE[0].astype(int), CUBE[1, :, :2].astype(int)),
                ("ScatterND", CUBE, CUBE[1]),
            ]
            for reduction in ("add", "mul", "max", "min")
        ],
        ("TensorScatter", [CUBE, -CUBE[:, :2]], {"opset": 24}),
        ("TensorScatter", [CUBE, -CUBE[:, :2], np.int64([1, 0])], {"opset": 24}),
        (
            "TensorScatter",
            [CUBE, -CUBE[..., :3], np.int64([3, 9])],
            {"axis": -1, "mode": "circular", "opset": 24},
        ),
        ("NonZero", [CUBE], {}),
        ("NonZero", [CUBE > 99], {}),
        ("Compress", [CUBE, np.array([False, True])], {"axis": -1}),
        ("Compress", [CUBE, CUBE.ravel() > 3], {"opset": 9}),
        ("Unique", [REPEATS], {"outputs": 4}),
        ("Unique", [REPEATS.astype(int)], {"outputs": 4, "sorted": 0}),
        ("Unique", [REPEATS], {"outputs": 4, "axis": 0}),
        ("Unique", [REPEATS], {"outputs": 3, "axis": -1, "sorted": 0}),
        ("OneHot", [PAIRS * 2, np.array(3), np.float32([-1, 5])], {"axis": 1}),
        ("OneHot", [REPEATS, np.float32([4]), np.float32([0, 1])], {"opset": 9}),
        ("OneHot", [np.array([-1]), np.array(3), np.int64([2, 2**60 + 1])], {}),
        ("Range", scalars("i8", 2**60, 2**60 - 5, -2), {}),
        ("Range", scalars("i2", 3, 3, 1), {}),
        ("Range", scalars("f4", 0, 1, 0.1), {}),
        ("Range", scalars("f4", 0.1, 0.7, 0.1), {}),
        ("Range", scalars("f8", 1, 0, 0.25), {}),
        ("ConstantOfShape", [np.int64([2, 0])], {}),
        ("ConstantOfShape", [np.int64([])], {"value": onnx.numpy_helper.from_array(np.array([5]))}),
        ("EyeLike", [CUBE[0]], {"k": -1, "dtype": onnx.TensorProto.INT64}),
        ("Trilu", [CUBE], {}),
        ("Trilu", [CUBE > 0, np.array(-1)], {"upper": 0}),
        ("Trilu", [CUBE - np.inf, np.array(1)], {}),
    ],
)
def test_a_node_gives_what_the_runtime_does(op_type, inputs, attributes):
    assert_node_as_in_runtime(op_type, *inputs, **attributes)


def test_a_scattered_mean_counts_the_old_value_and_does_not_overflow():
    inputs = np.int8([-127, 100, 9]), np.int64([0, 1, 1]), np.int8([-128, 100, 102])
    model = model_of_node("ScatterElements", inputs, opset=29, reduction="mean")
    assert_array_equal(
        predictor_of(model).predict(*inputs)[0], np.int8([-128, 100, 9]), strict=True
    )


@pytest.mark.parametrize(
    ("op_type", "inputs", "cause"),
    [
        ("Gather", [CUBE, PAIRS], "id 2 at position 3 is out of range"),
        ("GatherElements", [CUBE[0], -2 * PAIRS], "id -4 is out of range for axis 0"),
        ("GatherElements", [CUBE[0, :, :1], PAIRS], "must lie within"),
        ("GatherND", [CUBE[:, :2], PAIRS], "id 2 is out of range for axis 1"),
        ("GatherND", [CUBE.ravel(), PAIRS], "too long"),
        ("ScatterElements", [CUBE[0], PAIRS, CUBE[1]], r"must have shape \[3, 2\]"),
        ("ScatterND", [CUBE[:1], PAIRS, CUBE[0]], "id 1 is out of range for axis 0"),
        ("TensorScatter", [CUBE, CUBE[:, :2], np.int64([0, 2])], "id 3 .* out of range"),
        ("TensorScatter", [CUBE, CUBE[:, :2], np.int64([0, -1])], "id -1 .* out of range"),
        ("Range", scalars("i8", 0, 1, 0), "in steps of 0"),
        ("Range", scalars("f4", 0, np.inf, 1), "cannot count"),
    ],
)
def test_a_bad_index_is_refused_with_its_cause(op_type, inputs, cause):
    predictor = predictor_of(model_of_node(op_type, inputs, opset=24))
    with pytest.raises(blobnet.Error, match=cause):
        predictor.predict(*inputs)


def gradients_of(model, above, **inputs):
    onnx.save(model, "model.onnx")
    net, parameters = blobnet.onnx.load("model.onnx")
    gradients = net.AddGradientOperators({model.graph.output[0].name: "above"})
    workspace = blobnet.Workspace(parameters | inputs | {"above": above})
    workspace.run(net)
    return {name: workspace[gradient] for name, gradient in gradients.items()}


@pytest.mark.parametrize(
    ("reduction", "theirs"),
    [("add", "sum"), ("mul", "prod"), ("max", "amax"), ("min", "amin"), ("mean", "mean")],
)
def test_a_scatters_gradients_are_pytorchs_at_zeros_and_ties(reduction, theirs):
    torch = pytest.importorskip("torch")
    x, ids = np.float32([2, 0, 3, 1, 5]), np.int64([0, 0, 1, 2, 2, 3, 3])
    updates, above = np.float32([2, 2, 4, 0, 0, 0, 6]), np.float32([1, 2, 3, 4, 5])
    model = model_of_node("ScatterElements", [x, ids, updates], opset=29, reduction=reduction)
    found = gradients_of(model, above, x0=x, x1=ids, x2=updates)
    x, updates = (torch.tensor(each, requires_grad=True) for each in (x, updates))
    x.scatter_reduce(0, torch.tensor(ids), updates, theirs).backward(torch.tensor(above))
    assert_allclose(found["x0"], x.grad, 1e-6)
    assert_allclose(found["x2"], updates.grad, 1e-6)


def test_a_table_that_is_gathered_twice_and_tied_gets_one_dense_gradient_and_sizes_get_none():
    graph = """(int64[N, T] ids) => (logits) {
        words = Gather(table, ids)  last = Gather(table, minus_one)  h = Add(words, last)
        sizes = Shape(h)  width = Gather(sizes, minus_one)
        shape = Concat<axis = 0>(minus_one, width)
        rows = Reshape(h, shape)  tied = Transpose(table)  logits = MatMul(rows, tied)
    }"""
    table, ids, above = CUBE[0], np.int64([[0, 2], [0, -1]]), CUBE[1].T
    found = gradients_of(model_of(graph, table=table, minus_one=np.int64([-1])), above, ids=ids)
    wanted = above.T @ (table[ids.ravel()] + table[-1])
    np.add.at(wanted, ids.ravel(), above @ table)
    wanted[-1] += (above @ table).sum(0)
    assert_array_equal(found["table"], wanted)
    assert not found.keys() & {"ids", "minus_one", "sizes", "width", "shape"}
