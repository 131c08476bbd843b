"""Paddle's operators, against their plain definitions."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import blobnet
from blobnet._paddle.programs import as_program
from blobnet._paddle.translation import histories, translate
from blobnet.runtime.passes import optimize
from support.paddle import combined, op, program

XY = {"X": "x", "Y": "w"}
FILTERED = {"Input": "x", "Filter": "w"}
TO_OUTPUT = {"Output": "y"}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def predict(ops, x, parameters=None, lod=None, **how):
    data = program(ops, {"x": x}, parameters, **how).SerializeToString()
    predictor = blobnet.Predictor.from_bytes(data, combined(parameters or {}))
    return predictor.predict(blobnet.LoDTensor(x, lod) if lod else x)[0]


def close(got, want):
    assert got.shape == np.shape(want)
    assert_allclose(got, want, rtol=1e-5, atol=1e-5)


X = 4 * normal(2, 3, 4)
ROW = np.float32([1, 2, 3, 4]).reshape(1, 1, 1, 4)


@pytest.mark.parametrize(
    ("operator", "want"),
    [
        (op("relu6", "x"), X.clip(0, 6)),
        (op("hard_swish", "x", offset=1.0), X * (X + 3).clip(0, 6) / 6),
        (op("hard_sigmoid", "x", slope=0.3, offset=0.4), (0.3 * X + 0.4).clip(0, 1)),
        (op("scale", "x", scale=2.0, bias=1.0), 2 * X + 1),
        (op("scale", "x", scale=2.0, bias=1.0, bias_after_scale=False), 2 * (X + 1)),
        (op("dropout", "x", dropout_prob=0.25), 0.75 * X),
        (op("dropout", "x", dropout_implementation="upscale_in_train"), X),
        (op("softmax", "x", axis=1), np.exp(X) / np.exp(X).sum(1, keepdims=True)),
        (op("reshape2", "x", shape=[0, -1, 2]), X.reshape(2, 6, 2)),
        (op("flatten_contiguous_range", "x", start_axis=0, stop_axis=-2), X.reshape(6, 4)),
        (op("squeeze2", "x"), X),
        (op("unsqueeze", "x", axes=[1, 4]), X[:, None, ..., None]),
        (op("transpose2", "x", axis=[1, 2, 0]), X.transpose(1, 2, 0)),
        (op("concat", "x x", axis=-1), np.concatenate([X, X], -1)),
        (op("shape", {"Input": "x"}), [2, 3, 4]),
        (
            op(
                "slice",
                {"Input": "x"},
                axes=[2, 0],
                starts=[-9, 1],
                ends=[-1, 9],
                decrease_axis=[0],
            ),
            X[1, :, :-1],
        ),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_an_operator_of_one_input_follows_its_definition(operator, want):
    close(predict([operator], X), want)


@pytest.mark.parametrize(
    ("kind", "attributes", "want"),
    [
        ("max", {"ksize": [2, 2], "strides": [2, 2]}, [2, 4]),
        ("max", {"ksize": [1, 3], "strides": [1, 2], "ceil_mode": True}, [3, 4]),
        ("max", {"ksize": [1, 1], "strides": [1, 4], "padding_algorithm": "SAME"}, [1]),
        ("max", {"ksize": [1, 2], "padding_algorithm": "SAME"}, [2, 3, 4, 4]),
        ("avg", {"ksize": [1, 2], "strides": [1, 3], "paddings": [0, 0, 1, 0]}, [1, 3.5]),
        (
            "avg",
            {"ksize": [1, 3], "strides": [1, 2], "paddings": [0, 1]}
            | {"ceil_mode": True, "exclusive": False},
            [1, 3, 2],
        ),
        ("avg", {"ksize": [1, 3], "adaptive": True}, [1.5, 2.5, 3.5]),
        ("avg", {"ksize": [9, 9], "paddings": [1, 1], "global_pooling": True}, [2.5]),
    ],
)
def test_pooling_places_its_windows_as_paddle_does(kind, attributes, want):
    close(predict([op("pool2d", "x", pooling_type=kind, **attributes)], ROW), [[[want]]])


@pytest.mark.parametrize(
    ("attributes", "want"),
    [
        ({"scale": [2.0, 1.5], "align_corners": False}, [[1, 1, 2, 3, 3, 4]] * 2),
        ({"out_h": 1, "out_w": 3, "align_corners": False}, [[1, 2, 3]]),
        ({"out_h": 1, "out_w": 3, "align_corners": True}, [[1, 3, 4]]),
    ],
)
def test_resizing_picks_the_nearest_pixels(attributes, want):
    close(predict([op("nearest_interp_v2", "x", **attributes)], ROW), [[want]])


@pytest.mark.parametrize(
    ("op_type", "attributes", "want"),
    [
        ("conv2d", {"padding_algorithm": "SAME", "dilations": [2, 2]}, [3, 5, 7, 4]),
        ("conv2d", {"paddings": [0, 0, 1, 0]}, [1, 3, 5, 7]),
        (
            "conv2d_transpose",
            {"strides": [1, 2], "output_size": [1, 9]},
            [1, 1, 2, 2, 3, 3, 4, 4, 0],
        ),
        ("conv2d_transpose", {"paddings": [0, 1]}, [3, 5, 7]),
    ],
)
def test_convolutions_pad_as_paddle_does(op_type, attributes, want):
    ones = {"w": np.ones((1, 1, 1, 2), np.float32)}
    close(predict([op(op_type, FILTERED, TO_OUTPUT, **attributes)], ROW, ones), [[[want]]])


@pytest.mark.parametrize("slots", [XY, {"X": "w", "Y": "x"}])
def test_either_operand_may_broadcast_from_an_axis(slots):
    w = normal(3)
    close(predict([op("elementwise_mul", slots, axis=1)], X, {"w": w}), X * w[:, None])


def test_mul_keeps_the_axes_that_it_does_not_sum_over():
    w = normal(2, 2, 5, 3)
    y = predict([op("mul", XY, x_num_col_dims=2, y_num_col_dims=2)], X, {"w": w})
    close(y, np.tensordot(X, w.reshape(4, 5, 3), 1))


def test_a_bias_along_another_axis_is_not_folded_into_a_product():
    w, b = normal(4, 3), normal(3)
    ops = [op("matmul_v2", XY), op("elementwise_add", {"X": "y", "Y": "b"}, axis=1)]
    close(predict(ops, X, {"w": w, "b": b}), X @ w + b[:, None])


def test_an_operator_may_overwrite_its_input():
    ops = [op("relu", "x"), op("transpose2", "y", axis=[2, 1, 0]), op("concat", "y y")]
    close(predict(ops, X), np.concatenate([X.clip(0).T] * 2))


@pytest.mark.parametrize(
    ("pooltype", "want"),
    {
        "SUM": [5, 9, 2],
        "AVERAGE": [1.25, 9, 2],
        "SQRT": [2.5, 9, 2],
        "MAX": [3, 9, 2],
        "FIRST": [2, 9, 2],
        "LAST": [0, 9, 2],
    }.items(),
)
def test_words_are_looked_up_and_pooled_by_sequence(pooltype, want):
    ops = [
        op("lookup_table", {"Ids": "x", "W": "w"}, padding_idx=0),
        op("sequence_pool", "y", pooltype=pooltype, pad_value=9.0),
    ]
    ids, table = np.int64([[1], [2], [0], [0], [1]]), np.float32([[7], [2], [3]])
    close(predict(ops, ids, {"w": table}, lod=[[0, 4, 4, 5]]), np.reshape(want, (3, 1)))


def test_a_negative_id_is_an_error_that_names_the_operator():
    with pytest.raises(blobnet.Error, match=r"operator 1 \(lookup_table_v2\)"):
        predict([op("lookup_table_v2", {"Ids": "x", "W": "w"})], np.int64([-1]), {"w": X[0]})


def layer(first):
    return [first, op("elementwise_add", {"X": "y", "Y": "b"}, axis=1)]


NORM = op(
    "batch_norm", {"X": "y"} | dict.fromkeys(["Scale", "Bias", "Mean", "Variance"], "b"), {"Y": "y"}
)


@pytest.mark.parametrize(
    ("ops", "w", "fused"),
    [
        ([*layer(op("conv2d", FILTERED, TO_OUTPUT)), NORM], normal(3, 1, 1, 1), "ConvRelu"),
        (layer(op("mul", XY)), normal(4, 3), "FCRelu"),
    ],
)
def test_a_layer_becomes_one_operator(ops, w, fused):
    parameters = {"w": w, "b": np.ones(3, np.float32)}
    ending = [op("relu", "y"), op("scale", "y", scale=1.0)]
    model = translate(program(ops + ending, {"x": ROW}, parameters), "model")
    net, _ = optimize(model.net, parameters, keep=model.outputs)
    assert [made.type for made in net.op] == [fused]


def test_leaky_relu_keeps_the_behaviour_of_the_version_that_saved_it():
    ops = [op("leaky_relu", "x", alpha=2.0)]
    close(predict(ops, X), np.maximum(X, 2 * X))
    close(predict(ops, X, versions={"leaky_relu": 1}), np.where(X > 0, X, 2 * X))
    assert histories()["leaky_relu"].version_id() == 1


def test_a_newer_version_is_refused_only_if_the_operator_is_used():
    predict([op("relu", "x")], X, versions={"conv2d": 99})
    with pytest.raises(blobnet.Error, match=r"relu.*version 99.*version 0"):
        predict([op("relu", "x")], X, versions={"relu": 99})


def test_the_versions_that_public_programs_carry_are_known():
    """Paddle 2.6 itself has dropped some of these histories."""
    names = "arg_max arg_min elementwise_floordiv elementwise_max elementwise_mod equal mish"
    assert {histories()[name].version_id() for name in names.split()} == {1}


def by_variable():
    made = op("concat", "x")
    made.attrs.add(name="axis", type=13, var_name="x")
    return made


@pytest.mark.parametrize(
    ("ops", "cause"),
    [
        ([op("gru", "x"), op("lstm", "y")], "'gru', 'lstm'"),
        ([op("conv2d", FILTERED, TO_OUTPUT, data_format="NHWC")], "NHWC"),
        ([op("scale", {"X": "x", "ScaleTensor": "x"})], "ScaleTensor"),
        ([by_variable()], "given by a variable"),
        ([op("pool2d", "x", pooling_type="max", ksize=[2, 2], adaptive=True)], "adaptive max"),
        ([op("pool2d", "x", pooling_type="max")], "lacks the attribute 'ksize'"),
        ([op("pool2d", "x", pooling_type="max", ksize=[2])], "must be two numbers"),
        ([op("softmax", "x", axis="last")], "must be int"),
        ([op("mul", "x")], "slot 'Y'"),
        ([op("relu", "z")], "reads 'z'"),
        ([op("relu", "x"), op("fetch", "y", "fetch", col=2)], "`col`"),
        ([op("sequence_pool", "w")], "no sequences"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(ops, cause):
    with pytest.raises(blobnet.Error, match=f"Cannot load my.pdmodel: .*{cause}"):
        translate(program(ops, {"x": ROW}, {"w": ROW}), "my.pdmodel")


def test_control_flow_is_refused():
    made = program([op("relu", "x")], {"x": X})
    made.blocks.add(idx=1, parent_idx=0)
    with pytest.raises(blobnet.Error, match="control flow"):
        translate(made, "model")


def test_a_flipped_program_is_translated_or_refused():
    ops = [
        *layer(op("conv2d", FILTERED, TO_OUTPUT, paddings=[1, 1], padding_algorithm="EXPLICIT")),
        op("nearest_interp_v2", "y", scale=[2.0, 2.0]),
    ]
    data = program(ops, {"x": ROW}, {"w": ROW, "b": X}, versions={"conv2d": 1}).SerializeToString()
    for at in range(len(data)):
        for bit in (1, 4, 128):
            if flipped := as_program(data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :]):
                with contextlib.suppress(blobnet.Error):
                    translate(flipped, "model")
