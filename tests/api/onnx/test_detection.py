"""The operators of detectors, against ONNX Runtime and PyTorch."""

import numpy as np
import onnx
import pytest

import blobnet
from support.onnx_models import assert_node_as_in_runtime, model_of_node, predictor_of

PADDINGS = ["zeros", "border", "reflection"]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(
    ("mode", "rank"), [("nearest", 2), ("linear", 2), ("cubic", 2), ("nearest", 3), ("linear", 3)]
)
def test_a_grid_is_sampled_and_differentiated_as_in_pytorch(
    mode, rank, padding, align_corners, tmp_path
):
    torch = pytest.importorskip("torch")
    inputs = normal(2, 3, *(4, 5, 1)[:rank]), 1.5 * normal(2, *(6, 3, 2)[:rank], rank)
    how = {"padding_mode": padding, "align_corners": align_corners}
    onnx.save(model_of_node("GridSample", inputs, mode=mode, **how), tmp_path / "model.onnx")
    x, grid = (torch.tensor(each, requires_grad=True) for each in inputs)
    theirs = mode if mode == "nearest" else f"bi{mode}"
    y = torch.nn.functional.grid_sample(x, grid, theirs, padding, bool(align_corners))
    y.backward(torch.tensor(dy := normal(*y.shape)))

    net, _ = blobnet.onnx.load(tmp_path / "model.onnx")
    gradients = net.AddGradientOperators({"y0": "dy"})
    workspace = blobnet.Workspace({"x0": inputs[0], "x1": inputs[1], "dy": dy})
    workspace.run(net)
    for name, wanted in {"y0": y, gradients["x0"]: x.grad, gradients["x1"]: grid.grad}.items():
        np.testing.assert_allclose(workspace[name], wanted.detach(), 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_opset_16_has_other_names_for_the_modes(mode):
    assert_node_as_in_runtime(
        "GridSample", normal(2, 3, 4, 5), normal(2, 3, 6, 2), opset=16, mode=mode
    )


def test_a_place_that_is_not_finite_lies_outside():
    inputs = normal(1, 1, 2, 2), np.float32([[[[np.nan, 0], [np.inf, 0], [0, -1e30]]]])
    (y,) = predictor_of(model_of_node("GridSample", inputs)).predict(*inputs)
    assert y.tolist() == [[[[0, 0, 0]]]]


@pytest.mark.parametrize("seed", range(8))
def test_a_deformed_convolution_gives_the_runtimes_answer(seed):
    rng = np.random.default_rng(seed)
    group, offset_group = (int(count) for count in rng.choice([1, 2], 2))
    kernel, strides, dilations, pads = *rng.integers(1, 4, (3, 2)), rng.integers(0, 3, 4)
    counts = (pads[:2] + pads[2:] - (kernel - 1) * dilations + (7, 8)) // strides + 1
    taps = offset_group * kernel.prod()
    inputs = [normal(2, 4, 8, 9), normal(6, 4 // group, *kernel), normal(2, 2 * taps, *counts)]
    inputs += [normal(6), normal(2, taps, *counts)][: seed % 3]
    window = {"strides": strides, "dilations": dilations, "pads": pads, "kernel_shape": kernel}
    assert_node_as_in_runtime(
        "DeformConv", *inputs, group=group, offset_group=offset_group, **window
    )


@pytest.mark.parametrize("seed", range(18))
def test_regions_are_pooled_as_in_the_runtime(seed):
    rng = np.random.default_rng(seed)
    corners = np.sort(rng.uniform(-6, 26, (5, 2, 2)), axis=1).astype(np.float32)
    corners[0, 1] = corners[0, 0]
    how = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": seed % 3}
    how["mode"] = ["avg", "max"][seed % 2]
    if transform := [None, "half_pixel", "output_half_pixel"][seed // 6 % 3]:
        how["coordinate_transformation_mode"] = transform
    inputs = normal(2, 3, 9, 11), corners.reshape(5, 4), rng.integers(0, 2, 5)
    assert_node_as_in_runtime("RoiAlign", *inputs, opset=16 if transform else 11, **how)


def test_no_regions_give_no_bins():
    inputs = normal(1, 3, 4, 4), normal(0, 4), np.int64([])
    assert_node_as_in_runtime("RoiAlign", *inputs, output_height=2)


@pytest.mark.parametrize(
    ("box", "image", "cause"),
    [([0, 0, 1, 1], 1, "id 1 is out of range"), ([0, 0, 1, np.inf], 0, "samples a bin")],
)
def test_a_bad_region_is_refused(box, image, cause):
    inputs = normal(1, 1, 4, 4), np.float32([box]), np.int64([image])
    with pytest.raises(blobnet.Error, match=cause):
        predictor_of(model_of_node("RoiAlign", inputs)).predict(*inputs)


@pytest.mark.parametrize("seed", range(16))
def test_the_runtimes_boxes_survive_suppression(seed):
    rng = np.random.default_rng(seed)
    # Coarse, so that scores tie, boxes are empty, and overlaps meet the threshold.
    boxes, scores = rng.integers(0, 7, (2, 40, 4)), rng.integers(-2, 9, (2, 3, 40)) / 8
    limits = np.int64([rng.choice([3, 2**62])]), np.float32([0.25]), np.float32([0.5])
    inputs = np.float32(boxes), np.float32(scores), *limits[: seed % 4]
    assert_node_as_in_runtime("NonMaxSuppression", *inputs, center_point_box=seed // 4 % 2)
