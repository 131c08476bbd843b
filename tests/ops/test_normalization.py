import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blobnet
from blobnet.base import threads
from support.running import run

TRAINING = "y mean var batch_mean inverse_std"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def close(actual, expected):
    assert_allclose(actual, np.float32(expected), rtol=1e-4, atol=1e-5, strict=True)


def batch_inputs(x, order="NCHW"):
    scale, bias, mean, var = normal(4, x.shape[1 if order == "NCHW" else -1], seed=1)
    return {"x": x, "scale": scale, "bias": bias, "mean": mean, "var": var**2}


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 37), (2, 3, 4, 5), (2, 3, 2, 2, 19)])
@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("y", ["y", "x"])
def test_batch_norm_follows_its_definition(shape, order, y):
    inputs = batch_inputs(normal(*shape), order)
    x, scale, bias, mean, var = inputs.values()
    axis = 1 if order == "NCHW" else -1
    last = np.moveaxis(x, axis, -1)
    rows = last.reshape(-1, len(scale))

    def normalised(mean, var):
        return np.moveaxis((last - mean) / np.sqrt(var + 0.01) * scale + bias, -1, axis)

    arguments = {"order": order, "epsilon": 0.01, "momentum": 0.75}
    close(run("SpatialBN", inputs, y, is_test=True, **arguments), normalised(mean, var))
    found = run("SpatialBN", inputs, TRAINING.replace("y", y), is_test=False, **arguments)
    close(found[0], normalised(rows.mean(0), rows.var(0)))
    close(found[1], 0.75 * mean + 0.25 * rows.mean(0))
    close(found[2], 0.75 * var + 0.25 * rows.var(0, ddof=1))
    close(found[3], rows.mean(0))
    close(found[4], 1 / np.sqrt(rows.var(0) + 0.01))


def test_a_large_mean_does_not_drown_the_variance():
    x = normal(8, 2, 50) + 10_000
    inverse_std = run("SpatialBN", batch_inputs(x), TRAINING, is_test=False)[4]
    close(inverse_std, 1 / x.std((0, 2), np.float64))
    close(run("LayerNorm", {"x": x}, "y mean std")[2][:, 0], x.std((1, 2), np.float64))


def test_tiny_batches_do_not_poison_the_running_statistics():
    inputs = batch_inputs(normal(0, 3, 2))
    close(run("SpatialBN", inputs, TRAINING, is_test=False)[2], inputs["var"])
    inputs = batch_inputs(normal(1, 3))
    close(run("SpatialBN", inputs, TRAINING, is_test=False)[2], 0.9 * inputs["var"])


def test_batch_norm_takes_statistics_summed_over_several_batches():
    x = normal(4, 3, 5)
    whole = run("SpatialBN", batch_inputs(x), TRAINING, is_test=False)
    inputs = batch_inputs(x[:2]) | {"sums": x.sum((0, 2)), "sumsq": (x * x).sum((0, 2))}
    half = run("SpatialBN", inputs, TRAINING, is_test=False, num_batches=2)
    for actual, expected in zip(half, [whole[0][:2], *whole[1:]], strict=True):
        close(actual, expected)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_layer_norm_follows_its_definition(axis):
    x = normal(2, 3, 21)
    rows = x.reshape(*x.shape[:axis], -1)
    mean, std = rows.mean(-1, keepdims=True), np.sqrt(rows.var(-1, keepdims=True) + 1e-5)
    gamma, beta = normal(2, *x.shape[axis:], seed=1)
    inputs = {"x": x, "gamma": gamma, "beta": beta}
    found = run("LayerNorm", inputs, "y mean std", axis=axis, elementwise_affine=True)
    close(found[0], ((rows - mean) / std).reshape(x.shape) * gamma + beta)
    close(found[1], mean)
    close(found[2], std)


@pytest.mark.parametrize("shape", [(2, 7, 3, 3), (1, 5, 47, 47), (2, 3, 0, 3)])
@pytest.mark.parametrize(("size", "beta"), [(1, 1.0), (4, 0.5), (5, 0.75), (99, 0.75)])
@pytest.mark.parametrize(("order", "axis"), [("NCHW", 1), ("NHWC", 3)])
def test_lrn_follows_its_definition(shape, size, beta, order, axis):
    x = normal(*shape)
    squares, scale = np.moveaxis(x * x, axis, 0), np.empty_like(x)
    for c, plane in enumerate(np.moveaxis(scale, axis, 0)):
        first = c - (size - 1) // 2
        plane[...] = 2 + 0.3 / size * squares[max(first, 0) : first + size].sum(0)
    found = run("LRN", {"x": x}, "y scale", size=size, alpha=0.3, beta=beta, bias=2, order=order)
    close(found[0], x * scale**-beta)
    close(found[1], scale)


@pytest.mark.parametrize("y", ["y", "x"])
@pytest.mark.parametrize("ratio", [0, 0.25, 0.9])
def test_dropout_keeps_its_share_and_scales_it(y, ratio):
    x = normal(200, 200)
    found, mask = run("Dropout", {"x": x}, f"{y} mask", ratio=ratio, is_test=False)
    close(found, x * mask / (1 - ratio))
    assert mask.mean() == pytest.approx(1 - ratio, abs=0.01)
    assert (mask[:, 1:] & mask[:, :-1]).mean() == pytest.approx((1 - ratio) ** 2, abs=0.01)


def test_dropout_draws_anew_and_resumes_from_the_random_state():
    net, workspace = blobnet.Net(), blobnet.Workspace({"x": normal(100)})
    net.Dropout("x", ["y", "mask"], is_test=False)

    def draw():
        workspace.run(net)
        return workspace["mask"].tolist()

    first, state, second = draw(), workspace.random_state(), draw()
    workspace.restore_random_state(state)
    assert first != second == draw()


def test_dropout_only_copies_in_test_mode():
    y, mask = run("Dropout", {"x": normal(3, 4)}, "y mask", is_test=True)
    assert_array_equal(y, normal(3, 4))
    assert mask.size == 0


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_results_do_not_depend_on_the_number_of_threads(order):
    inputs = batch_inputs(normal(7, 37, 41, 37), order)
    net = blobnet.Net()
    y = net.SpatialBN(list(inputs), TRAINING.split(), is_test=False, order=order)[0]
    y = net.LRN(y, size=5, alpha=0.1, beta=0.75, order=order)
    y = net.Dropout(net.LayerNorm(y, 3)[0], 2, is_test=False)[0]
    net.AddGradientOperators({y: "x"})
    alone, together = (blobnet.Workspace(inputs, seed=0) for _ in range(2))
    with threads.limited_to(1):
        alone.run(net)
    together.run(net)
    for name in alone:
        assert_array_equal(alone[name], together[name])


@pytest.mark.parametrize(
    ("op_type", "outputs", "arguments", "cause"),
    [
        ("SpatialBN", "y", {}, "'is_test' is required"),
        ("SpatialBN", "y", {"is_test": 0}, "five without"),
        ("SpatialBN", "y", {"is_test": 1, "order": "NHWC"}, "4 channels"),
        ("SpatialBN", TRAINING, {"is_test": 0, "num_batches": 2}, "sums and sumsq"),
        ("LayerNorm", "y mean std", {"elementwise_affine": 1}, "gamma and beta of 12"),
        ("LRN", "y", {"size": 0}, "at least 1"),
        ("Dropout", "y", {}, "'is_test' is required"),
        ("Dropout", "y", {"is_test": 0, "ratio": 1}, "below 1"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_cause(op_type, outputs, arguments, cause):
    x = normal(2, 3, 4)
    with pytest.raises(blobnet.Error, match=cause):
        run(op_type, batch_inputs(x) if op_type == "SpatialBN" else {"x": x}, outputs, **arguments)
