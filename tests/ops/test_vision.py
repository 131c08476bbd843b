"""Convolutions and pools, against loops over windows in float64."""

import dataclasses

import numpy as np
import pytest

import blobnet
from blobnet.base import threads
from blobnet.ops.vision import winograd
from support.running import run

LOWEST = np.finfo(np.float32).min


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(found, wanted):
    assert (found.shape, found.dtype) == (np.shape(wanted), np.float32)
    np.testing.assert_allclose(found, wanted, atol=1e-5 * np.abs(wanted).max(initial=1))


@dataclasses.dataclass
class Case:
    """A window on images. Its methods take and give tensors with their channels first."""

    sizes: list
    kernels: list
    strides: list
    dilations: list
    pads: list
    order: str

    @classmethod
    def random(cls, rng):
        rank = rng.choice([1, 2, 2, 3])
        kernels, strides = rng.integers(1, 4, (2, rank))
        dilations = rng.choice([1, 1, 2], rank)
        pads = rng.integers(0, 4, 2 * rank) * (rng.random() < 0.6)
        sizes = (kernels - 1) * dilations + rng.integers(1, [70, 24, 7][rank - 1], rank)
        if rng.random() < 0.2:
            sizes, strides, dilations, pads = sizes * kernels, kernels, kernels**0, pads * 0
        lists = (values.tolist() for values in (sizes, kernels, strides, dilations, pads))
        return cls(*lists, rng.choice(["NCHW", "NHWC"]))

    def run(self, op_type, inputs, outputs="y", **arguments):
        def moved(x, source, target):
            return np.moveaxis(x, source, target) if self.order == "NHWC" and x.ndim > 1 else x

        window = {name: value for name, value in vars(self).items() if name != "sizes"}
        inputs = {name: np.float32(moved(x, 1, -1)) for name, x in inputs.items()}
        found = run(op_type, inputs, outputs, **window, **arguments)
        return [moved(y, -1, 1) for y in found] if " " in outputs else moved(found, -1, 1)

    def windows(self, x, fill):
        """Give `[image, channel, element of the window, *place]`."""
        rank = len(self.sizes)
        pads = [(0, 0), (0, 0), *zip(self.pads[:rank], self.pads[rank:], strict=True)]
        padded = np.pad(x.astype(np.float64), pads, constant_values=fill)
        spans = (np.array(self.kernels) - 1) * self.dilations
        taps = []
        for tap in np.ndindex(*self.kernels):
            starts = np.multiply(tap, self.dilations)
            taps.append(
                padded[..., *map(slice, starts, starts + padded.shape[2:] - spans, self.strides)]
            )
        return np.stack(taps, axis=2)

    def unwindowed(self, windows):
        """Add each element of each window to the pixel that it stands for."""
        shape = (*windows.shape[:2], *self.sizes)
        pixels = self.windows(np.arange(np.prod(shape)).reshape(shape), fill=-1).astype(int)
        inside = pixels >= 0
        total = np.bincount(
            pixels[inside], np.broadcast_to(windows, pixels.shape)[inside], np.prod(shape)
        )
        return total.reshape(shape)

    def convolve(self, x, w, dy_of):
        """Give the output without a bias, a gradient for it, and those of `x` and `w`."""
        groups, windows = x.shape[1] // w.shape[1], self.windows(x, fill=0)
        places = windows.shape[3:]
        grouped = windows.reshape(len(x), groups, w[0].size, -1)
        filters = w.reshape(groups, -1, w[0].size)
        y = filters @ grouped
        dy = dy_of(*y.shape).astype(np.float64)
        dx = self.unwindowed((filters.swapaxes(1, 2) @ dy).reshape(windows.shape))
        dw = (dy @ grouped.swapaxes(2, 3)).sum(axis=0).reshape(w.shape)
        return y.reshape(len(x), -1, *places), dy.reshape(len(x), -1, *places), dx, dw


def random_convolution(seed):
    rng = np.random.default_rng(seed)
    case, groups = Case.random(rng), int(rng.choice([1, 1, 3]))
    channels, filters = (1, 1) if rng.random() < 0.3 else rng.choice([1, 2, 7, 19, 40], 2)
    x = normal(rng.integers(1, 4), groups * channels, *case.sizes)
    return case, groups, x, normal(groups * filters, channels, *case.kernels, seed=1)


def per_channel(b, like):
    return b.reshape(-1, *[1] * (like.ndim - 2))


def channel_sums(x):
    return x.sum(axis=(0, *range(2, x.ndim)), dtype=np.float64)


@pytest.mark.parametrize("seed", range(100))
def test_conv_and_its_gradients_follow_their_definitions(seed):
    case, group, x, w = random_convolution(seed)
    y, dy, dx, dw = case.convolve(x, w, normal)
    b = normal(len(w))
    assert_close(case.run("Conv", {"x": x, "w": w}, group=group), y)
    fused = case.run("ConvRelu", {"x": x, "w": w, "b": b}, group=group)
    assert_close(fused, np.maximum(y + per_channel(b, y), 0))
    found = case.run("ConvGradient", {"x": x, "w": w, "dy": dy}, "dw db dx", group=group)
    for gradient, wanted in zip(found, (dw, channel_sums(dy), dx), strict=True):
        assert_close(gradient, wanted)


@pytest.fixture
def by_winograd(monkeypatch):
    """Lists the shapes of the images that were convolved that way."""
    shapes, convolve = [], winograd.convolve

    def watched(x, *rest, **options):
        shapes.append(x.shape)
        return convolve(x, *rest, **options)

    monkeypatch.setattr(winograd, "convolve", watched)
    return shapes


@pytest.mark.parametrize(
    ("images", "filters", "pads"),
    [
        ((1, 32, 24, 32), 34, [1, 1, 1, 1]),
        ((3, 33, 25, 27), 32, [1, 1, 1, 1]),
        ((2, 40, 15, 67), 39, [0, 0, 0, 0]),
        ((1, 256, 9, 91), 35, [5, 0, 2, 3]),
        ((2, 35, 30, 1), 47, [0, 40, 1, 20]),
    ],
)
def test_winograds_method_follows_the_definition(by_winograd, images, filters, pads):
    case = Case(images[2:], [3, 3], [1, 1], [1, 1], pads, "NCHW")
    x, w, b = normal(*images), normal(filters, images[1], 3, 3), normal(filters)
    y = case.convolve(x, w, normal)[0]
    assert_close(case.run("Conv", {"x": x, "w": w}), y)
    fused = case.run("ConvRelu", {"x": x, "w": w, "b": b})
    assert_close(fused, np.maximum(y + per_channel(b, y), 0))
    assert set(by_winograd) == {images}


def test_winograds_method_keeps_a_nan_to_the_windows_that_hold_it(by_winograd):
    x, w = normal(1, 32, 30, 30), normal(32, 32, 3, 3)
    x[0, 3, 0, 29] = x[0, 7, 12, 0] = x[0, 15, 21, 14] = np.nan
    case = Case([30, 30], [3, 3], [1, 1], [1, 1], [1] * 4, "NCHW")
    found, wanted = case.run("Conv", {"x": x, "w": w}), case.convolve(x, w, normal)[0]
    np.testing.assert_array_equal(np.isnan(found), np.isnan(wanted))
    assert by_winograd


def test_winograds_method_sees_filters_that_change_between_runs(by_winograd):
    workspace = blobnet.Workspace({"x": normal(1, 32, 30, 30), "w": normal(32, 32, 3, 3)})
    net = blobnet.Net()
    net.Conv(["x", "w"], "y", kernel=3)
    workspace.run(net, iterations=3)
    before = workspace["y"]
    workspace["w"] *= 2
    workspace.run(net)
    np.testing.assert_array_equal(workspace["y"], 2 * before)
    assert len(by_winograd) == 1


@pytest.mark.parametrize("seed", range(100, 160))
def test_conv_transpose_is_the_adjoint_of_conv(seed):
    case, group, x, w = random_convolution(seed)
    y, dy, dx, dw = case.convolve(x, w, normal)
    b, rank = normal(x.shape[1]), len(case.sizes)
    room = np.add(case.pads[:rank], case.pads[rank:]) + case.sizes - 1
    adjs = (room - (np.array(case.kernels) - 1) * case.dilations) % case.strides
    spread = case.run("ConvTranspose", {"x": dy, "w": w, "b": b}, group=group, adjs=adjs)
    assert_close(spread, dx + per_channel(b, dx))
    inputs = {"x": dy, "w": w, "dy": x}
    found = case.run("ConvTransposeGradient", inputs, "dw db dx", group=group, adjs=adjs)
    for gradient, wanted in zip(found, (dw, channel_sums(x), y), strict=True):
        assert_close(gradient, wanted)


@pytest.mark.parametrize("seed", range(60))
def test_max_pool_ignores_padding_and_rewards_every_tie(seed):
    case = Case.random(np.random.default_rng(seed))
    x = normal(2, 1 + seed % 19, *case.sizes).round() - 2
    windows = case.windows(x, fill=LOWEST)
    y = windows.max(axis=2)
    dy = normal(*y.shape)
    np.testing.assert_array_equal(case.run("MaxPool", {"x": x}), y)
    dx = case.unwindowed((windows == y[:, :, None]) * dy[:, :, None])
    assert_close(case.run("MaxPoolGradient", {"x": x, "y": y, "dy": dy}, "dx"), dx)


@pytest.mark.parametrize("seed", range(60))
def test_average_pool_counts_padding_only_when_asked(seed):
    case, counted = Case.random(np.random.default_rng(seed)), seed % 2
    x = normal(2, 1 + seed % 19, *case.sizes)
    divisors = np.maximum(case.windows(np.ones_like(x), fill=counted).sum(axis=2), 1)
    y = case.windows(x, fill=0).sum(axis=2) / divisors
    dy = normal(*y.shape)
    assert_close(case.run("AveragePool", {"x": x}, count_include_pad=counted), y)
    dx = case.run(
        "AveragePoolGradient", {"x": x, "y": y, "dy": dy}, "dx", count_include_pad=counted
    )
    assert_close(dx, case.unwindowed((dy / divisors)[:, :, None]))


@pytest.mark.parametrize(("order", "axes"), [("NCHW", (2, 3)), ("NHWC", (1, 2))])
def test_global_pooling_keeps_dimensions_of_one(order, axes):
    x, arguments = normal(2, 5, 6, 7), {"global_pooling": 1, "kernel": 0, "order": order}
    assert_close(run("MaxPool", {"x": x}, **arguments), x.max(axes, keepdims=True))
    assert_close(run("AveragePool", {"x": x}, **arguments), x.mean(axes, keepdims=True))


@pytest.mark.parametrize("place", range(3))
def test_max_pool_passes_a_nan_on(place):
    x = np.float32([[[1, 2, 3, 4, 5, 6]]])
    x[..., place] = np.nan
    np.testing.assert_array_equal(run("MaxPool", {"x": x}, kernel=3, stride=3), [[[np.nan, 6]]])
    assert np.isnan(run("MaxPool", {"x": x}, global_pooling=1))


@pytest.mark.parametrize(
    ("size", "arguments", "maxima"),
    [
        (6, {"kernel": 3, "stride": 2, "legacy_pad": 1}, [2, 4]),
        (6, {"kernel": 3, "stride": 2, "legacy_pad": 2}, [2, 4, 5]),
        (5, {"kernel": 3, "stride": 2, "legacy_pad": 2}, [1, 3, 4]),
        (8, {"kernel": 1, "stride": 4, "legacy_pad": 2}, [1, 5]),
        (6, {"kernel": 3, "stride": 2, "legacy_pad": 3}, [2, 4, 5]),
        (5, {"kernel": 2, "stride": 2, "pad": 1, "legacy_pad": 3}, [0, 2, 4]),
        (2, {"kernel": 3, "stride": 2, "legacy_pad": 3}, [1]),
        (6, {"kernel": 2, "pad": -1}, [2, 3, 4]),
    ],
)
def test_legacy_and_negative_padding_place_the_windows(size, arguments, maxima):
    x = np.arange(size, dtype=np.float32).reshape(1, 1, size)
    assert run("MaxPool", {"x": x}, **arguments).ravel().tolist() == maxima


def test_a_window_may_be_given_side_by_side():
    inputs = {"x": normal(1, 2, 9, 8), "w": normal(3, 2, 2, 3)}
    sides = {"kernel_h": 2, "kernel_w": 3, "stride_h": 2, "stride_w": 1}
    sides |= {"dilation_h": 1, "dilation_w": 2, "pad_t": 1, "pad_l": 0, "pad_b": 3, "pad_r": 2}
    lists = {"kernels": [2, 3], "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 3, 2]}
    np.testing.assert_array_equal(run("Conv", inputs, **sides), run("Conv", inputs, **lists))


def test_one_side_alone_is_ignored_with_a_warning():
    with pytest.warns(UserWarning, match="stride_h, stride_w are ignored"):
        assert run("MaxPool", {"x": normal(1, 1, 4, 4)}, kernel=2, stride_h=2).shape == (1, 1, 3, 3)


@pytest.mark.parametrize("group", [1, 4])
def test_an_empty_batch_gives_empty_outputs_and_zero_gradients(group):
    x, w = normal(0, 4, 5, 5), normal(4, 4 // group, 3, 3)
    window = {"kernel": 3, "pad": 1}
    assert run("Conv", {"x": x, "w": w}, group=group, **window).shape == x.shape
    assert run("MaxPool", {"x": x}, **window).shape == x.shape
    assert run("AveragePoolGradient", {"x": x, "y": x, "dy": x}, "dx", **window).shape == x.shape
    dw, db, dx = run("ConvGradient", {"x": x, "w": w, "dy": x}, "dw db dx", group=group, **window)
    assert (dw.any(), db.any(), dx.shape) == (False, False, x.shape)


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_images_without_channels_pool_to_nothing_and_convolve_to_the_bias(order):
    case = Case([4, 4], [3, 3], [1, 1], [1, 1], [1, 1, 1, 1], order)
    x, w, b = normal(2, 0, 4, 4), normal(3, 0, 3, 3), normal(3)
    assert case.run("MaxPool", {"x": x}).shape == case.run("AveragePool", {"x": x}).shape == x.shape
    assert case.run("MaxPoolGradient", {"x": x, "y": x, "dy": x}, "dx").shape == x.shape
    y = case.run("Conv", {"x": x, "w": w, "b": b})
    assert_close(y, np.broadcast_to(per_channel(b, y), (2, 3, 4, 4)))


def test_no_gradient_to_input_leaves_the_input_out():
    net = blobnet.Net()
    net.Conv(["x", "w", "b"], "y", kernel=3, no_gradient_to_input=1)
    assert sorted(net.AddGradientOperators(["y"])) == ["b", "w", "y"]


@pytest.mark.parametrize("dilation", [1, 2])
def test_the_number_of_threads_changes_no_bit(monkeypatch, dilation):
    x, w = normal(3, 32, 30, 30), normal(32, 32, 3, 3)
    window = {"kernel": 3, "pad": 1, "dilation": dilation}
    results = set()
    for count in (1, 2, 3, 8):
        monkeypatch.setattr(threads, "available", lambda count=count: count)
        y = run("Conv", {"x": x, "w": w}, **window)
        gradients = run("ConvGradient", {"x": x, "w": w, "dy": y}, "dw db dx", **window)
        results.add(b"".join(result.tobytes() for result in (y, *gradients)))
    assert len(results) == 1


@pytest.mark.parametrize(
    ("op_type", "shapes", "arguments", "message"),
    [
        ("Conv", [(1, 3, 4, 4), (3, 2, 3, 3)], {"kernel": 3}, "3 channels, but the weights take 2"),
        ("Conv", [(1, 2, 4, 4), (3, 2, 3, 3)], {"kernel": 2}, "does not match the kernel"),
        ("Conv", [(1, 2, 4, 4), (3, 2, 3, 3)], {}, "`kernel` or `kernels` must be given"),
        ("Conv", [(1, 2, 2, 2), (3, 2, 3, 3)], {"kernel": 3}, "does not fit"),
        ("Conv", [(1, 2, 4, 4), (3, 1, 3, 3)], {"kernel": 3, "group": 2}, "into 2 groups"),
        ("Conv", [(1, 2, 4, 4), (3, 2, 1, 1), (2,)], {"kernel": 1}, "bias must have shape"),
        ("ConvTranspose", [(1, 2, 4, 4), (2, 2, 1, 1)], {"kernel": 1, "adj": 2}, "`adj`"),
        ("ConvTranspose", [(1, 2, 4, 4), (2, 2, 1, 1)], {"kernel": 1, "pad": 3}, "padding"),
        ("MaxPool", [(4, 4)], {"kernel": 2}, "spatial dimensions"),
        ("MaxPool", [(1, 1, 4, 4)], {"kernel": 2, "stride": 0}, "1 or more"),
        ("MaxPool", [(1, 1, 4, 4)], {"kernel": 2, "pads": [1, 1]}, "needs 4 pads"),
        ("MaxPool", [(1, 1, 4, 4)], {"kernel": 2, "pad": 1, "legacy_pad": 2}, "legacy_pad"),
        ("AveragePool", [(1, 1, 4, 4)], {"global_pooling": 1, "stride": 2}, "global pooling"),
        ("MaxPoolGradient", [(1, 1, 4), (1, 1, 3), (1, 1, 2)], {"kernel": 2}, "its gradient"),
    ],
)
def test_windows_that_do_not_fit_are_refused(op_type, shapes, arguments, message):
    with pytest.raises(blobnet.Error, match=message):
        run(op_type, {f"x{n}": normal(*shape) for n, shape in enumerate(shapes)}, **arguments)
