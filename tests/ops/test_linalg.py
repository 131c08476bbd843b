"""FC and the products of matrices, against NumPy in float64."""

import numpy as np
import pytest

import blobnet
from blobnet.base import threads
from support.running import run


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(found, wanted):
    assert (found.shape, found.dtype) == (np.shape(wanted), np.float32)
    np.testing.assert_allclose(found, wanted, atol=1e-5 * np.abs(wanted).max(initial=1))


# On both sides of each limit: a tile's rows, a vector, a block's columns, a block's depth.
SIZES = [
    (1, 1, 1),
    (1, 40, 70),
    (70, 2, 40),
    (4, 1100, 7),
    (5, 40, 1),
    (5, 15, 7),
    (6, 16, 8),
    (7, 17, 9),
    (13, 257, 300),
    (9, 49, 128),
    (50, 52, 513),
    (100, 800, 33),
    (300, 20, 1100),
    (0, 3, 4),
    (3, 0, 4),
    (5, 6, 0),
]


@pytest.mark.parametrize(("rows", "units", "features"), SIZES)
def test_fc_and_its_gradients_follow_their_definitions(rows, units, features):
    x, w, b = normal(rows, features), normal(units, features, seed=1), normal(units)
    dy = normal(rows, units, seed=2).astype(np.float64)
    y = x.astype(np.float64) @ w.T + b
    assert_close(run("FC", {"x": x, "w": w, "b": b}), y)
    assert_close(run("FCRelu", {"x": x, "w": w, "b": b}), np.maximum(y, 0))
    dw, db, dx = run("FCGradient", {"x": x, "w": w, "dy": np.float32(dy)}, "dw db dx")
    assert_close(dw, dy.T @ x)
    assert_close(db, dy.sum(axis=0))
    assert_close(dx, dy @ w)


def test_fc_flattens_its_input_and_weights_at_their_axes():
    x, w, b = normal(2, 3, 2, 2), normal(1, 5, 4), normal(5)
    y = run("FC", {"x": x, "w": w, "b": b}, axis=-2, axis_w=2)
    assert_close(y, x.reshape(2, 3, 4) @ w[0].T + b)


@pytest.mark.parametrize("op_type", ["FC", "FCRelu"])
def test_a_nan_spoils_its_own_row_and_no_other(op_type):
    x = normal(9, 20)
    x[4, 3] = np.nan
    y = run(op_type, {"x": x, "w": normal(21, 20), "b": normal(21)})
    assert np.isnan(y).sum(axis=1).tolist() == [0, 0, 0, 0, 21, 0, 0, 0, 0]


@pytest.mark.parametrize(("rows", "units"), [(200, 700), (700, 90), (2, 3000)])
def test_the_number_of_threads_changes_no_bit(rows, units, monkeypatch):
    inputs = {"x": normal(rows, 600), "w": normal(units, 600), "b": normal(units)}
    results = set()
    for count in (1, 2, 3, 8):
        monkeypatch.setattr(threads, "available", lambda count=count: count)
        product = run("MatMul", {"a": inputs["x"], "b": inputs["w"].T})
        results.add(run("FC", inputs).tobytes() + product.tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(("depth", "units"), [(1, 1), (30, 17), (1100, 50), (700, 3001)])
@pytest.mark.parametrize("finishes", [False, True])
def test_one_packed_row_has_the_bits_that_it_has_in_a_batch(depth, units, finishes, monkeypatch):
    x, w, addend = normal(9, depth), normal(depth, units), normal(9, units, seed=1)
    weights = {"panels": run("PackMatrix", {"w": w}), "b": normal(units)}

    def first_rows(count):
        extra = {"addend": addend[:count]} if finishes else {}
        return run("PackedFC", {"x": x[:count], **weights, **extra}, relu=finishes)

    batch, wanted = first_rows(9), x.astype(float) @ w + weights["b"]
    assert_close(batch, np.maximum(wanted + addend, 0) if finishes else wanted)
    # A batch takes the last few columns as dot products.
    tiled = units - units % 16
    for count in (1, 2, 3):
        monkeypatch.setattr(threads, "available", lambda count=count: count)
        assert_close(row := first_rows(1), batch[:1])
        np.testing.assert_array_equal(row[:, :tiled], batch[:1, :tiled])


def test_products_of_bytes_do_not_saturate():
    rng = np.random.default_rng(0)
    a, b = rng.integers(200, 256, (3, 50), "u1"), rng.choice(np.int8([-128, 127]), (50, 20))
    np.testing.assert_array_equal(run("MatMulInteger", {"a": a, "b": b}), a.astype(int) @ b)


@pytest.mark.parametrize("trans_a", [False, True])
@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize(("rows", "columns", "depth"), SIZES)
def test_matmul_transposes_either_input(rows, columns, depth, trans_a, trans_b):
    a, b = normal(rows, depth), normal(depth, columns, seed=1)
    inputs = {"a": a.T if trans_a else a, "b": b.T if trans_b else b}
    assert_close(run("MatMul", inputs, trans_a=trans_a, trans_b=trans_b), a.astype(np.float64) @ b)


def test_matmul_takes_the_shape_of_a_third_input():
    a, b = normal(2, 5), normal(5, 6)
    y = run("MatMul", {"a": a, "b": b, "like": normal(2, 3, 2)})
    assert_close(y, (a @ b).reshape(2, 3, 2))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3, 7, 5), (3, 5, 18)),
        ((2, 7, 5), (5, 4)),
        ((3, 1, 9), (3, 9, 40)),
        ((7, 5), (3, 5, 4)),
        ((2, 1, 7, 5), (3, 5, 4)),
        ((5,), (2, 5, 4)),
        ((2, 7, 5), (5,)),
        ((0, 7, 5), (1, 5, 4)),
    ],
)
def test_batch_matmul_broadcasts_as_numpy_does(a, b):
    a, b = normal(*a), normal(*b, seed=1)
    assert_close(run("BatchMatMul", {"a": a, "b": b}, broadcast=1), a @ b)


@pytest.mark.parametrize("shape", [(5,), (4, 33), (2, 3, 4), (0, 3), (3, 0)])
def test_dot_product_sums_all_but_the_first_axis(shape):
    a, b = normal(*shape), normal(*shape, seed=1)
    assert_close(run("DotProduct", {"a": a, "b": b}), (a * b).sum(tuple(range(1, len(shape)))))


@pytest.mark.parametrize(
    ("op_type", "shapes", "message"),
    [
        ("FC", [(4, 6), (3, 5), (3,)], "6 features .* weights take 5"),
        ("FC", [(4, 5), (3, 5), (4,)], r"bias must have shape \[3\]"),
        ("MatMul", [(3, 4), (3, 2)], "rows of 4 by columns of 3"),
        ("BatchMatMul", [(2, 3, 4), (4, 5)], "pass broadcast=1"),
        ("BatchMatMul", [(), (4, 5)], "at least one dimension"),
        ("DotProduct", [(2, 3), (3, 2)], "same shape"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(op_type, shapes, message):
    with pytest.raises(blobnet.Error, match=message):
        run(op_type, {f"x{n}": normal(*shape) for n, shape in enumerate(shapes)})


def test_fc_refuses_float64():
    with pytest.raises(blobnet.Error, match="must be float32"):
        run("FC", {"x": np.ones((2, 2)), "w": normal(2, 2), "b": normal(2)})
