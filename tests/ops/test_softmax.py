import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blobnet
from blobnet.base import threads
from support.running import run


def logits(*shape):
    return 10 * np.random.default_rng(0).standard_normal(shape, np.float32)


def log_softmax(x, axis=1):
    rows = x.astype(np.float64).reshape(*x.shape[:axis], -1)
    return (rows - np.logaddexp.reduce(rows, -1, keepdims=True)).reshape(x.shape)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_softmax_normalises_over_all_later_axes(axis):
    x = logits(2, 3, 41) + 1000
    assert_allclose(run("Softmax", {"x": x}, axis=axis), np.exp(log_softmax(x, axis)), rtol=2e-6)


def test_masked_logits_get_no_probability_and_nan_spreads():
    y = run("Softmax", {"x": np.float32([[-np.inf, 1], [np.nan, 1]])})
    assert_array_equal(y, [[0, 1], [np.nan, np.nan]])


def test_softmax_does_not_depend_on_the_number_of_threads():
    inputs = {"x": logits(301, 333)}
    with threads.limited_to(1):
        alone = run("Softmax", inputs)
    assert_array_equal(run("Softmax", inputs), alone)


@pytest.mark.parametrize("label_prob", [False, True])
@pytest.mark.parametrize(("by_rows", "divisor"), [(False, 6), (True, 3)])
def test_the_loss_is_a_weighted_mean_of_cross_entropies(label_prob, by_rows, divisor):
    x, labels, weights = logits(3, 4), np.int32([3, 0, 1]), np.float32([1, 2, 3])
    one_hot = np.eye(4, dtype=np.float32)[labels]
    inputs = {"x": x, "labels": one_hot if label_prob else labels, "weights": weights}
    arguments = {"scale": 0.5, "label_prob": label_prob, "average_by_batch_size": by_rows}
    p, loss = run("SoftmaxWithLoss", inputs, "p loss", **arguments)
    assert_allclose(p, np.exp(log_softmax(x)), rtol=1e-5)
    assert_allclose(loss, -0.5 * weights @ (one_hot * log_softmax(x)).sum(1) / divisor, rtol=1e-6)


def test_the_loss_stays_exact_when_the_probability_underflows():
    inputs = {"x": np.float32([[0, 200]]), "labels": np.int32([0])}
    assert run("SoftmaxWithLoss", inputs, "p loss")[1] == 200


@pytest.mark.parametrize("rows", [0, 2])
def test_without_any_weight_the_loss_is_zero(rows):
    inputs = {"x": logits(rows, 3), "labels": np.zeros(rows, "i4"), "weights": np.zeros(rows, "f4")}
    assert run("SoftmaxWithLoss", inputs, "p loss")[1] == 0


@pytest.mark.parametrize(
    ("labels", "label_prob", "message"),
    [
        (np.int32([0, 2]), False, "row 1 has the label 2, but there are 2 classes"),
        (np.int32([-1, 0]), False, "row 0 has the label -1"),
        (np.float32([0, 1]), False, "must be int32"),
        (np.int32([0]), False, "one label for each of 2 rows"),
        (np.float32([[1, 1], [0, 1]]), True, "add up to 1"),
        (np.float32([[2, -1], [0, 1]]), True, "add up to 1"),
        (np.float32([1, 0]), True, "2 rows of 2 probabilities"),
    ],
)
def test_bad_labels_are_refused(labels, label_prob, message):
    inputs = {"x": logits(2, 2), "labels": labels}
    with pytest.raises(blobnet.Error, match=message):
        run("SoftmaxWithLoss", inputs, "p loss", label_prob=label_prob)
