import numpy as np
import pytest
from numpy.testing import assert_allclose

import blobnet
from support.running import run


def test_cross_entropy_floors_the_probability():
    inputs = {"p": np.float32([[0, 1], [0.75, 0.25]]), "labels": np.int32([[0], [1]])}
    assert_allclose(run("LabelCrossEntropy", inputs), -np.log([1e-20, 0.25]), rtol=1e-6)


@pytest.mark.parametrize("top_k", [1, 2, 9])
def test_accuracy_breaks_ties_toward_the_lower_class(top_k):
    rng = np.random.default_rng(0)
    scores, labels = rng.integers(0, 3, (50, 5)).astype("f4"), rng.integers(0, 5, 50, np.int32)
    best = np.argsort(-scores, kind="stable")[:, :top_k]
    found = run("Accuracy", {"scores": scores, "labels": labels}, top_k=top_k)
    assert found == pytest.approx((best == labels[:, None]).any(1).mean())


def test_a_diverged_model_is_not_accurate():
    assert run("Accuracy", {"scores": np.float32([[np.nan] * 2]), "labels": np.int32([0])}) == 0


@pytest.mark.parametrize("kind", ["LabelCrossEntropy", "Accuracy"])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.int32([0, 3]), "row 1 has the label 3, but there are 3 classes"),
        (np.int32([-1, 0]), "label -1"),
        (np.int32([0, 1, 2]), "one label for each of 2 rows"),
        (np.float32([0, 1]), "must be int32"),
    ],
)
def test_bad_labels_are_refused(kind, labels, message):
    with pytest.raises(blobnet.Error, match=message):
        run(kind, {"p": np.ones((2, 3), np.float32), "labels": labels})


@pytest.mark.parametrize(
    ("arguments", "definition"),
    [
        ({}, lambda x, t: np.logaddexp(0, x) - x * t),
        ({"log_D_trick": True}, lambda x, t: (2 * t - 1) * np.logaddexp(0, -x)),
        ({"unjoined_lr_loss": True}, lambda x, t: (1 - t) * np.logaddexp(0, x) - x * t),
    ],
)
def test_sigmoid_cross_entropy_averages_the_last_axis_without_overflow(arguments, definition):
    x = np.linspace(-200, 200, 24, dtype=np.float32).reshape(2, 3, 4) ** 3 / 40_000
    targets = np.random.default_rng(0).random(x.shape, np.float32)
    y = run("SigmoidCrossEntropyWithLogits", {"x": x, "targets": targets}, **arguments)
    assert_allclose(y, definition(x.astype(np.float64), targets).mean(-1), rtol=1e-5, atol=1e-6)


def test_the_squared_distance_is_halved():
    a, b = np.random.default_rng(0).standard_normal((2, 4, 3, 21), np.float32)
    y = run("SquaredL2Distance", {"a": a, "b": b})
    assert_allclose(y, ((a - b) ** 2).sum((1, 2)) / 2, rtol=1e-6)


def test_the_average_of_many_losses_does_not_drift():
    assert run("AveragedLoss", {"x": np.full(1 << 20, 0.1, np.float32)}) == np.float32(0.1)


def test_the_average_of_no_losses_is_zero():
    assert run("AveragedLoss", {"x": np.float32([])}) == 0
