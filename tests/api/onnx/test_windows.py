"""ONNX's convolutions and pools, against ONNX Runtime."""

import numpy as np
import pytest

import blobnet
from support.onnx_models import (
    assert_as_in_runtime,
    assert_node_as_in_runtime,
    model_of,
    model_of_node,
    predictor_of,
    runtime_answers,
)

AUTO_PADS = ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def random_window(seed):
    """Give a generator, sizes in which the window fits, and its attributes."""
    rng = np.random.default_rng(seed)
    rank, auto_pad = 1 + seed % 3, AUTO_PADS[seed % 5]
    kernel, strides = rng.integers(2, 5, rank), rng.integers(1, 3, rank)
    window = {"kernel_shape": kernel.tolist(), "strides": strides.tolist(), "auto_pad": auto_pad}
    if auto_pad == "NOTSET":
        window["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
        window["dilations"] = rng.integers(1, 3, rank).tolist()
    return rng, (2 * kernel + rng.integers(0, 5, rank)).tolist(), window


@pytest.mark.parametrize("seed", range(30))
def test_conv_gives_the_runtimes_answer(seed):
    rng, sizes, window = random_window(seed)
    group, kernel = int(rng.choice([1, 2, 4])), window["kernel_shape"]
    if seed % 2:
        del window["kernel_shape"]
    inputs = normal(2, 4, *sizes), normal(4, 4 // group, *kernel), normal(4)
    assert_node_as_in_runtime("Conv", *inputs, group=group, **window)


@pytest.mark.parametrize("seed", range(45))
def test_conv_transpose_gives_the_runtimes_answer(seed):
    rng, sizes, window = random_window(seed)
    group, kernel = int(rng.choice([1, 2, 4])), window["kernel_shape"]
    if seed >= 30:
        window.pop("pads", None)
        whole = (np.array(sizes) - 1) * window["strides"] + kernel
        window["output_shape"] = (whole - rng.integers(0, 2, len(sizes))).tolist()
    elif seed >= 15:
        window["output_padding"] = rng.integers(0, window["strides"]).tolist()
    inputs = normal(2, 4, *sizes), normal(4, 3, *kernel), normal(3 * group)
    assert_node_as_in_runtime("ConvTranspose", *inputs, group=group, **window)


@pytest.mark.parametrize("seed", range(30))
def test_pools_give_the_runtimes_answers(seed):
    _, sizes, window = random_window(seed)
    x, window["ceil_mode"] = normal(2, 3, *sizes), seed % 2
    # Rounded, so that maxima tie.
    indexed = {"outputs": 2, "storage_order": seed // 2 % 2}
    assert_node_as_in_runtime("MaxPool", x.round(), **indexed, **window)
    assert_node_as_in_runtime("AveragePool", x, count_include_pad=0, **window)
    assert_node_as_in_runtime("LpPool", x, p=1 + seed % 3, **window)
    if window["ceil_mode"]:
        window.pop("dilations", None)
    assert_node_as_in_runtime("AveragePool", x, count_include_pad=1, **window)


@pytest.mark.parametrize("op_type", ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
@pytest.mark.parametrize("sizes", [(7,), (3, 4), (2, 3, 4)])
def test_global_pools_give_the_runtimes_answers(op_type, sizes):
    assert_node_as_in_runtime(op_type, normal(2, 3, *sizes))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float16])
def test_max_pool_keeps_the_element_type(dtype):
    x = (20 * abs(normal(1, 2, 5, 5))).astype(dtype)
    assert_node_as_in_runtime("MaxPool", x, kernel_shape=[3, 3], pads=[1, 1, 1, 1])


def test_automatic_padding_follows_the_sizes_of_each_call():
    model = model_of(
        """(float[N, 2, L] x) => (y) {
            a = Conv<auto_pad = "SAME_LOWER", strides = [3]>(x, w)
            y = MaxPool<auto_pad = "SAME_UPPER", strides = [2], kernel_shape = [3]>(a)
        }""",
        w=normal(3, 2, 4),
    )
    predictor = predictor_of(model)
    for length in (9, 10, 11, 9, 9):
        x = normal(2, 2, length)
        np.testing.assert_allclose(predictor.predict(x)[0], runtime_answers(model, x)[0], atol=1e-5)
    assert_as_in_runtime(model, normal(0, 2, 7))


def test_four_spatial_dimensions_are_refused_at_load():
    model = model_of_node("MaxPool", [normal(1, 1, 2, 2, 2, 2)], kernel_shape=[2] * 4)
    with pytest.raises(blobnet.Error, match="more than three spatial dimensions"):
        predictor_of(model)


def test_a_mean_on_which_implementations_differ_is_refused_at_load():
    window = {"kernel_shape": [2], "dilations": [2], "ceil_mode": 1, "count_include_pad": 1}
    with pytest.raises(blobnet.Error, match="not settled"):
        predictor_of(model_of_node("AveragePool", [normal(1, 1, 6)], **window))


@pytest.mark.parametrize("seed", [0, 1, 5, 6, 10, 11])
def test_columns_are_folded_as_in_the_runtime(seed):
    _, sizes, window = random_window(seed)
    if len(sizes) != 2:
        # There ONNX Runtime mistakes dilations, and disagrees with its own answer for an image.
        window["dilations"] = [1] * len(sizes)
    kernel, pads = np.int64(window.pop("kernel_shape")), np.reshape(window["pads"], (2, -1))
    counts = (sizes + pads.sum(0) - (kernel - 1) * window["dilations"] - 1) // window["strides"] + 1
    del window["auto_pad"]
    columns = normal(2, 3 * kernel.prod(), counts.prod())
    assert_node_as_in_runtime("Col2Im", columns, np.int64(sizes), kernel, **window)


@pytest.mark.parametrize(("sizes", "shape"), [((6, 7), ""), ((7, 8), ", shape")])
def test_maxima_are_put_back_where_they_were(sizes, shape):
    window = "kernel_shape = [2, 3], strides = [2, 2], pads = [0, 1, 0, 1]"
    model = model_of(
        f"""(float[N, C, H, W] x) => (y) {{
            maxima, ids = MaxPool<{window}>(x)
            shape = Shape(x)
            y = MaxUnpool<{window}>(maxima, ids{shape})
        }}"""
    )
    assert_as_in_runtime(model, normal(2, 3, *sizes))
