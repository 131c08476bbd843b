import numpy as np
import pytest

import blobnet
from blobnet.base import threads
from support.running import run

LR, N = np.float32([-0.1]), np.int64([3])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_close(found, expected):
    for ours, plain in zip(found, expected, strict=False):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-5)


def momentum_sgd(g, m, w, momentum=0.0, nesterov=False):
    moved = momentum * m + LR[0] * g
    step = (1 + momentum) * moved - momentum * m if nesterov else moved
    return step, moved, w - step


def adam(w, m, v, g, beta1=0.9, beta2=0.999, epsilon=1e-5, enableRAdam=False, t=N[0] + 1):
    m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
    step = np.sqrt(1 - beta2**t) / (1 - beta1**t) * m / (np.sqrt(v) + epsilon)
    if enableRAdam:
        most = 2 / (1 - beta2) - 1
        span = most - 2 * t * beta2**t / (1 - beta2**t)
        damping = (span - 4) * (span - 2) * most / ((most - 4) * (most - 2) * span)
        step = step * np.sqrt(damping) if span >= 5 else m / (1 - beta1**t)
    return w + LR[0] * step, m, v, step


def adagrad(w, h, g, epsilon=1e-5, decay=1.0, weight_decay=0.0, squares=np.square):
    g = g + weight_decay * w
    h = decay * h + squares(g)
    rate = LR[0] / (np.sqrt(h) + epsilon)
    return w + rate * g, h, rate, rate * g


def row_wise_adagrad(w, h, g, **arguments):
    return adagrad(w, h, g, squares=lambda g: np.mean(g * g), **arguments)


def rms_prop(g, ms, m, decay=0.9, momentum=0.0, epsilon=1e-5):
    ms = decay * ms + (1 - decay) * g * g
    m = momentum * m + LR[0] * g / np.sqrt(ms + epsilon)
    return m, ms, m


def blobs(names, shape, ids=None):
    """Inputs by their usual names: `v` holds squares, and `r` one square for each row."""
    made = {
        "w": normal(*shape, seed=1),
        "m": normal(*shape, seed=2),
        "v": normal(*shape, seed=3) ** 2,
        "r": normal(*shape[:1], seed=4) ** 2,
        "g": normal(*(shape if ids is None else ids.shape + shape[1:]), seed=5),
    }
    made |= {"lr": LR, "n": N, "ids": ids}
    return {name: made[name] for name in names.split()}


def tensors(inputs):
    return {name: x for name, x in inputs.items() if name not in ("lr", "n", "ids")}


DENSE = [
    ("MomentumSGDUpdate", "g m lr w", "g m w", momentum_sgd, {"momentum": 0.9}),
    ("MomentumSGDUpdate", "g m lr w", "a b c", momentum_sgd, {"momentum": 0.5, "nesterov": True}),
    ("MomentumSGD", "g m lr", "g m", lambda g, m: momentum_sgd(g, m, 0), {}),
    ("Adam", "w m v g lr n", "w m v", adam, {}),
    ("Adam", "w m v g lr n", "a b c d", adam, {"beta1": 0.5, "beta2": 0.75, "epsilon": 0.1}),
    ("Adagrad", "w v g lr", "w v", adagrad, {}),
    ("Adagrad", "w v g lr", "w v c", adagrad, {"epsilon": 0.1}),
    ("Adagrad", "w v g lr", "a b c d", adagrad, {"decay": 0.5, "weight_decay": 0.25}),
    ("RmsProp", "g v m lr", "g v m", rms_prop, {}),
    ("RmsProp", "g v m lr", "a b c", rms_prop, {"decay": 0.5, "momentum": 0.5, "epsilon": 0.1}),
]
SPARSE = [
    ("SparseAdagrad", "w v ids g lr", "w v", adagrad, {"weight_decay": 0.25}),
    ("RowWiseSparseAdagrad", "w r ids g lr", "w r", row_wise_adagrad, {"weight_decay": 0.25}),
    ("SparseAdam", "w m v ids g lr n", "w m v", adam, {}),
    ("SparseAdam", "w m v ids g lr n", "w m v g2", adam, {"beta1": 0.5, "epsilon": 0.1}),
    ("SparseMomentumSGDUpdate", "g m lr w ids", "g m w", momentum_sgd, {"momentum": 0.9}),
    ("SparseMomentumSGDUpdate", "g m lr w ids", "g2 m w", momentum_sgd, {"nesterov": True}),
]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: f"{case[0]}: {case[2]}")


@each(DENSE)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7), (301, 499)], ids=str)
def test_dense_updates_follow_their_formulas(case, shape):
    op_type, names, outputs, formula, arguments = case
    inputs = blobs(names, shape)
    expected = formula(*tensors(inputs).values(), **arguments)
    assert_close(run(op_type, inputs, outputs, **arguments), expected)


@each(DENSE)
@pytest.mark.parametrize("wrong", ["g", "lr"])
def test_dense_updates_refuse_an_input_of_another_size(case, wrong):
    op_type, names, outputs, *_ = case
    with pytest.raises(blobnet.Error, match=f"`{wrong}`.* has 2"):
        run(op_type, blobs(names, (3,)) | {wrong: normal(2)}, outputs)


@each([DENSE[0], DENSE[3], DENSE[9], ("Adagrad", "w v g lr", "w v", adagrad, {"decay": 0.5})])
def test_idle_moments_reach_zero_rather_than_stay_denormal(case):
    op_type, names, outputs, _, arguments = case
    inputs = blobs(names, (40,))
    tiny = np.full(40, np.finfo(np.float32).smallest_normal)
    inputs |= {name: tiny * (name in "mv") for name in tensors(inputs)}
    assert not np.any(run(op_type, inputs, outputs, **arguments))


@each(SPARSE)
@pytest.mark.parametrize("ids", [np.int32([4, 0, 4, 4]), np.int64([[1, 2], [2, 5]]), np.int32([])])
@pytest.mark.parametrize("shape", [(6,), (6, 5, 9)], ids=str)
def test_sparse_updates_apply_each_id_in_turn(case, ids, shape):
    op_type, names, outputs, formula, arguments = case
    inputs = blobs(names, shape, ids)
    state = {name: x.copy() for name, x in tensors(inputs).items()}
    state["g2"] = state["g"].copy()
    for position, row in np.ndenumerate(ids):
        at = {name: position if name[0] == "g" else row for name in state}
        results = formula(*(state[name][at[name]] for name in tensors(inputs)), **arguments)
        for name, result in zip(outputs.split(), results, strict=False):
            state[name][at[name]] = result
    assert_close(run(op_type, inputs, outputs, **arguments), map(state.get, outputs.split()))


@each(SPARSE)
def test_sparse_updates_give_the_same_bits_on_any_number_of_threads(case):
    op_type, names, outputs, _, arguments = case
    inputs = blobs(names, (50, 40), np.random.default_rng(0).integers(0, 50, 8000))
    with threads.limited_to(1):
        alone = run(op_type, inputs, outputs, **arguments)
    np.testing.assert_equal(run(op_type, inputs, outputs, **arguments), alone)


@each(SPARSE)
@pytest.mark.parametrize("bad", [-1, 6, 2**40])
def test_a_bad_id_changes_nothing(case, bad):
    op_type, names, outputs, *_ = case
    inputs = blobs(names, (6, 2), np.int64([0, 1, bad]))
    workspace, net = blobnet.Workspace(inputs), blobnet.Net()
    net.add(op_type, list(inputs), outputs.split())
    with pytest.raises(blobnet.Error, match=f"id {bad} at position 2 is out of range for 6 rows"):
        workspace.run(net)
    np.testing.assert_equal({name: workspace[name] for name in inputs}, inputs)


@each(SPARSE)
def test_sparse_updates_refuse_a_gradient_or_a_moment_that_is_too_small(case):
    op_type, names, outputs, *_ = case
    inputs = blobs(names, (6, 2), np.int32([0, 1, 5]))
    for wrong in tensors(inputs):
        with pytest.raises(blobnet.Error, match=r"elements|values"):
            run(op_type, inputs | {wrong: inputs[wrong][:2]}, outputs)


@pytest.mark.parametrize("t", [1, 5, 6, 100])
def test_rectified_adam_starts_with_momentum_alone(t):
    inputs = blobs("w m v ids g lr n", (3, 2), np.arange(3)) | {"n": np.int64([t - 1])}
    found = run("SparseAdam", inputs, "w m v step", beta2=0.99, enableRAdam=True)
    assert_close(found, adam(*tensors(inputs).values(), beta2=0.99, enableRAdam=True, t=t))


def test_row_wise_weight_decay_is_scaled_by_each_rows_count():
    inputs = blobs("w r ids g lr", (3, 2), np.arange(3)) | {"counts": np.float64([0, 2, 8])}
    found = run("RowWiseSparseAdagrad", inputs, "w r", weight_decay=0.5, counter_halflife=4)
    for row, decay in enumerate([0.5, 1, 0.25]):
        expected = row_wise_adagrad(*(inputs[name][row] for name in "wrg"), weight_decay=decay)
        assert_close([x[row] for x in found], expected)


def test_sparse_adagrad_refuses_decay():
    with pytest.raises(blobnet.Error, match="`decay` must be 1"):
        run("SparseAdagrad", blobs("w v ids g lr", (3, 2), np.arange(3)), "w v", decay=0.5)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64])
@pytest.mark.parametrize("op_type", ["Adagrad", "SparseAdagrad", "RowWiseSparseAdagrad"])
def test_adagrads_sums_may_start_in_another_type(op_type, dtype):
    def trained(kind):
        h = np.full(3 if op_type.startswith("RowWise") else (3, 2), 2, kind)
        ids = {} if op_type == "Adagrad" else {"ids": np.int32([1, 0, 1])}
        inputs = {"w": normal(3, 2), "h": h, **ids, "g": normal(3, 2, seed=1), "lr": LR}
        net, workspace = blobnet.Net(), blobnet.Workspace(inputs)
        net.add(op_type, list(inputs), ["w", "h"])
        for _ in range(4):
            workspace.run(net)
        return workspace["w"], workspace["h"]

    for found, expected in zip(trained(dtype), trained(np.float32), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("w", "g", "most", "arguments", "caffe2s"),
    [
        ([3, 4], [6, 8], 100, {}, 0.1923077),
        ([3, 4], [6, 8], 100, {"offset": 0.4}, 0.2),
        ([0, 0], [6, 8], 100, {}, 1),
        ([0, 0], [6, 8], 0.5, {}, 0.5),
        ([3, 4], [0, 0], 100, {}, 1),
        ([3, 4], [600, 800], 100, {}, 0.02),
        ([3, 4], [6, 8], 0.1, {"lr_min": 0.5}, 0.5),
    ],
)
def test_lars_gives_caffe2s_factor(w, g, most, arguments, caffe2s):
    inputs = {"w": w, "g": g, "decay": [0.1], "trust": [0.5], "most": [most]}
    factor = run("Lars", {name: np.float32(x) for name, x in inputs.items()}, **arguments)
    assert factor.tolist() == pytest.approx([caffe2s])
