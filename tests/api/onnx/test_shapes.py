"""ONNX's operators that change shapes and move elements, beside ONNX Runtime's."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import blobnet
from support.onnx_models import (
    assert_as_in_runtime,
    assert_node_as_in_runtime,
    model_of,
    model_of_node,
    predictor_of,
    runtime_answers,
)

CUBE = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)
EMPTY, SCALAR = CUBE[:0], np.array(7, np.float32)
FAR = np.iinfo(np.int64)


def longs(*values):
    return np.array(values, np.int64)


NODES = [
    ("Shape", [SCALAR], {}),
    ("Shape", [CUBE], {"start": -2}),
    ("Shape", [CUBE], {"start": 2, "end": 1}),
    ("Size", [EMPTY], {}),
    ("Reshape", [CUBE, longs(0, -1, 2)], {}),
    ("Reshape", [EMPTY, longs(0, 0, 2, 2)], {}),
    ("Reshape", [EMPTY, longs(-1, 6)], {}),
    ("Reshape", [EMPTY, longs(3, 0)], {"allowzero": 1}),
    ("Reshape", [CUBE[:1, :1, :1], longs()], {}),
    ("Flatten", [CUBE], {"axis": -1}),
    ("Flatten", [SCALAR], {"axis": 0}),
    ("Squeeze", [CUBE[:1, :, :1]], {}),
    ("Squeeze", [CUBE[:1, :, :1], longs(-1)], {}),
    ("Squeeze", [CUBE[:1, :, :1]], {"axes": [0], "opset": 9}),
    ("Unsqueeze", [SCALAR, longs(0)], {}),
    ("Unsqueeze", [CUBE, longs(-1, 1)], {}),
    ("Unsqueeze", [CUBE], {"axes": [3, 0], "opset": 11}),
    ("Transpose", [CUBE], {}),
    ("Transpose", [EMPTY], {"perm": [2, 0, 1]}),
    ("Concat", [CUBE, EMPTY, CUBE], {"axis": -3}),
    ("Split", [CUBE, longs(1, 0, 3)], {"axis": -1, "outputs": 3}),
    ("Split", [CUBE], {"axis": 1, "num_outputs": 2, "outputs": 2}),
    ("Split", [CUBE], {"axis": 2, "outputs": 2, "opset": 13}),
    ("Split", [CUBE], {"axis": 1, "split": [2, 1], "outputs": 2, "opset": 9}),
    ("Slice", [CUBE], {"starts": [1, -2], "ends": [9, -1], "opset": 9}),
    ("Slice", [CUBE, longs(-1), longs(FAR.min), longs(-1), longs(-1)], {}),
    ("Slice", [CUBE, longs(-9), longs(FAR.min), longs(1), longs(-2)], {}),
    ("Slice", [CUBE, longs(0, 1), longs(FAR.max, FAR.max), None, longs(1, 2)], {}),
    ("Slice", [CUBE, np.int32([3]), np.int32([1]), np.int32([2])], {}),
    ("Expand", [CUBE[:, :1], longs(2, 1, 5, 1)], {}),
    ("Expand", [SCALAR, longs(2, 0)], {}),
    ("Expand", [SCALAR, longs()], {}),
    ("Tile", [CUBE, longs(2, 1, 3)], {}),
    ("Tile", [CUBE, longs(2, 0, 1)], {}),
    ("Pad", [CUBE, longs(0, 1, -1, 2, -2, 3)], {}),
    ("Pad", [CUBE, longs(1, 2), SCALAR, longs(-2)], {}),
    ("Pad", [EMPTY, longs(1, 2), None, longs(0)], {}),
    ("Pad", [CUBE, longs(0, 2, -1, 1, 1, 2)], {"mode": "reflect"}),
    ("Pad", [CUBE, longs(0, 5, -1, 1, 1, 2)], {"mode": "edge"}),
    ("Pad", [CUBE, longs(0, 2, 1, 1, 1, 3)], {"mode": "wrap"}),
    ("DepthToSpace", [CUBE.reshape(1, 8, 1, 3)], {"blocksize": 2, "opset": 9}),
    ("DepthToSpace", [CUBE.reshape(1, 8, 1, 3)], {"blocksize": 2, "mode": "CRD"}),
    ("SpaceToDepth", [CUBE.reshape(1, 3, 2, 4)], {"blocksize": 2}),
    ("ReverseSequence", [CUBE, longs(2, 3)], {"batch_axis": 0, "time_axis": 1}),
    ("CenterCropPad", [CUBE, longs(6, 1)], {"axes": [1, -1]}),
]


def with_fixed_sizes(model, inputs):
    """Make weights of all the model's inputs but the first."""
    given = [x for x in inputs if x is not None]
    for port, x in zip(model.graph.input[1:], given[1:], strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(x, port.name))
    del model.graph.input[1:]
    return model


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), NODES)
def test_sizes_may_be_inputs_or_fixed_by_the_file(op_type, inputs, attributes):
    assert_node_as_in_runtime(op_type, *inputs, **attributes)
    model = with_fixed_sizes(model_of_node(op_type, inputs, **attributes), inputs)
    assert_as_in_runtime(model, inputs[0])


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int64, np.uint8, bool])
def test_moving_elements_does_not_depend_on_their_type(dtype):
    for op_type, inputs, attributes in NODES:
        model = model_of_node(op_type, inputs, **attributes)
        wanted = runtime_answers(model, *(x for x in inputs if x is not None))
        typed = [x if x is None or x.dtype.kind == "i" else x.astype(dtype) for x in inputs]
        predictor = predictor_of(model_of_node(op_type, typed, **attributes))
        answers = predictor.predict(*(x for x in typed if x is not None))
        for got, y in zip(answers, wanted, strict=True):
            assert_array_equal(got, y if y.dtype.kind == "i" else y.astype(dtype), strict=True)


def test_the_oldest_pad_takes_its_widths_and_value_as_attributes():
    assert_node_as_in_runtime("Pad", CUBE, opset=9, pads=[0, 1, 0, 1, 0, 2], value=-1.5)


def test_minus_one_has_its_meaning_in_an_empty_batch():
    predictor = predictor_of(model_of_node("Reshape", [EMPTY, longs(0, -1)]))
    assert predictor.predict(EMPTY, longs(0, -1))[0].shape == (0, 12)


def test_a_predictor_follows_bounds_that_change_while_no_shape_does():
    graph = """(float[N, 3, 4] x, int64[1] at, int64[2] pads) => (y) {
        end = Add(at, two)  cut = Slice(x, at, end, two)
        wide = Pad<mode = "edge">(cut, pads, , two)
        sizes = Shape(wide)  rows = Gather(sizes, two)  shape = Concat<axis = 0>(rows, rest)
        y = Reshape(wide, shape)
    }"""
    model = model_of(graph, two=longs(2), rest=longs(-1))
    predictor = predictor_of(model)
    for count, at, pads in [*[(2, 0, (1, 2))] * 3, (2, 1, (1, 2)), (2, 1, (3, 0)), (1, 3, (0, 1))]:
        inputs = CUBE[:count] + at, longs(at), longs(*pads)
        assert_array_equal(predictor.predict(*inputs), runtime_answers(model, *inputs))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "cause"),
    [
        ("Reshape", [CUBE, longs(0, 12)], {"allowzero": 1}, "do not fit"),
        ("Slice", [CUBE, longs(0), longs(1), longs(0), longs(0)], {}, "step cannot be 0"),
        ("Slice", [CUBE, longs(0), longs(1), longs(3)], {}, "axis 3 is out of range"),
        ("Expand", [CUBE, longs(2, 4)], {}, "does not broadcast"),
        ("Expand", [CUBE, longs(-1, 4)], {}, "does not broadcast"),
        ("Tile", [CUBE, longs(2)], {}, "each of the 3 axes"),
        ("Pad", [CUBE, longs(1, 1)], {}, "two widths for each of 3 axes"),
        ("Pad", [CUBE, longs(-2, 0, 0, -1, 0, 0)], {}, "remove more than axis 0 has"),
        ("Pad", [EMPTY, longs(1, 0, 0, 0, 0, 0)], {"mode": "edge"}, "no elements to repeat"),
        ("DepthToSpace", [CUBE[np.newaxis]], {"blocksize": 2}, "fill squares of 2"),
        ("SpaceToDepth", [CUBE[np.newaxis]], {"blocksize": 2}, "divide into squares of 2"),
        ("ReverseSequence", [CUBE, longs(1, 3, 1)], {}, "length 3 is out of range"),
    ],
)
def test_sizes_that_do_not_fit_are_refused_with_their_cause(op_type, inputs, attributes, cause):
    predictor = predictor_of(model_of_node(op_type, inputs, **attributes))
    with pytest.raises(blobnet.Error, match=cause):
        predictor.predict(*inputs)
