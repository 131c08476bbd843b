"""ONNX's Resize and Upsample, against ONNX Runtime."""

import numpy as np
import onnx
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

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
SCALES = [0.3, 0.5, 0.6, 1, 1.05, 1.5, 1.7, 2, 3]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_resized_as_in_runtime(x, *others, **how):
    """The other inputs are stored in the file, as exporters leave them."""
    model = model_of_node("Resize", [x, *others], **how)
    del model.graph.input[1:]
    stored = {f"x{n}": each for n, each in enumerate(others, 1) if each is not None}
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, stored.values(), stored))
    assert_as_in_runtime(model, x)


def random_resizing(seed):
    """Give a generator, and the inputs that resize images by scales or to sizes."""
    rng = np.random.default_rng(seed)
    x = normal(2, 2, *rng.integers(4, 15, 2))
    if rng.integers(2):
        return rng, [x, None, np.float32([1, 1, *rng.choice(SCALES, 2)])]
    return rng, [x, None, None, np.int64([2, 2, *rng.integers(1, 25, 2)])]


@pytest.mark.parametrize("seed", range(40))
def test_the_nearest_elements_are_the_runtimes(seed):
    rng, inputs = random_resizing(seed)
    how = {"coordinate_transformation_mode": TRANSFORMS[seed % 5]}
    assert_resized_as_in_runtime(*inputs, nearest_mode=str(rng.choice(ROUNDINGS)), **how)


@pytest.mark.parametrize("seed", range(40))
def test_interpolation_gives_the_runtimes_answer(seed):
    rng, inputs = random_resizing(seed)
    how = {"coordinate_transformation_mode": TRANSFORMS[seed % 5], "antialias": seed // 2 % 2}
    if seed % 2:
        how |= {"cubic_coeff_a": rng.choice([-0.5, -0.75]), "exclude_outside": rng.integers(2)}
    assert_resized_as_in_runtime(*inputs, mode=["linear", "cubic"][seed % 2], **how)


@pytest.mark.parametrize("seed", range(12))
def test_a_crop_is_filled_where_it_leaves_the_image(seed):
    rng, x = np.random.default_rng(seed), normal(2, 2, 7, 9)
    target = [np.float32([1, 1, 0.6, 1.7])] if seed % 2 else [None, np.int64([2, 2, 1, 12])]
    roi = np.float32([0, 0, *rng.uniform(-0.3, 0.5, 2), 1, 1, *rng.uniform(0.5, 1.3, 2)])
    how = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    mode = ["nearest", "linear", "cubic"][seed % 3]
    assert_resized_as_in_runtime(x, roi, *target, mode=mode, **how)


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
@pytest.mark.parametrize("seed", range(3))
def test_sizes_may_keep_the_aspect_ratio(policy, seed):
    rng, (x, *_) = random_resizing(seed)
    how = {"mode": "linear", "axes": [3, 2], "keep_aspect_ratio_policy": policy}
    assert_resized_as_in_runtime(x, None, None, rng.integers(3, 25, 2), **how)


@pytest.mark.parametrize(("op_type", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("seed", range(3))
def test_old_opsets_measure_from_the_corner(op_type, opset, mode, seed):
    rng, (x, *_) = random_resizing(seed)
    scales = rng.choice([scale for scale in SCALES if scale >= 1 or opset > 9], 2)
    assert_node_as_in_runtime(op_type, x, np.float32([1, 1, *scales]), opset=opset, mode=mode)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16])
def test_the_nearest_elements_may_be_of_any_type(dtype):
    x = abs(30 * normal(3, 4, 5)).astype(dtype)
    assert_node_as_in_runtime("Resize", x, None, np.float32([2, 0.5, 1.5]))


@pytest.mark.parametrize("scales", [[1, 2, 1.5, 1], [1, 1, 2, 0.5, 1.5], [0.5, 3]])
def test_any_axes_may_be_interpolated(scales):
    x = normal(*range(2, 2 + len(scales)))
    assert_node_as_in_runtime("Resize", x, None, np.float32(scales), mode="linear")


def test_opset_11_gives_empty_inputs_for_absent_ones():
    graph = """(float[N, 2, H, W] x) => (y, z) {
        y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, none, none, sizes)
        z = Resize<mode = "linear">(x, none, scales)
    }"""
    stored = {"sizes": np.int64([1, 2, 7, 3]), "scales": np.float32([1, 1, 2, 2])}
    assert_as_in_runtime(model_of(graph, 11, none=np.float32([]), **stored), normal(1, 2, 3, 4))


def test_each_call_may_bring_other_scales():
    x, scales = normal(1, 1, 4, 4), np.float32([1, 1, 2, 2])
    model = model_of_node("Resize", [x, None, scales], mode="linear")
    predictor = predictor_of(model)
    for scales[3] in (2, 2, 2, 2.2, 0.5):
        (got,), (wanted,) = predictor.predict(x, scales), runtime_answers(model, x, scales)
        np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("scales", "cause"),
    [([1, 0], "positive"), ([1, np.nan], "positive"), ([2], "needs 2 sizes or scales")],
)
def test_bad_scales_are_refused(scales, cause):
    inputs = normal(2, 2), np.float32(scales)
    with pytest.raises(blobnet.Error, match=cause):
        predictor_of(model_of_node("Resize", [inputs[0], None, inputs[1]])).predict(*inputs)


def test_interpolated_integers_are_refused_at_load():
    model = model_of_node("Resize", [np.uint8([[1]]), None, np.float32([2, 2])], mode="linear")
    with pytest.raises(blobnet.Error, match="rounding of interpolated uint8"):
        predictor_of(model)
