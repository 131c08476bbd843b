import numpy as np
import pytest

import blobnet
from blobnet.runtime import GradientSlice
from support.running import run

IDS, LENGTHS = np.int32([4, 0, 4, 2, 1]), np.int32([2, 0, 3])
ONE = np.float32([1])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found, np.float32(expected), rtol=1e-4, atol=1e-4, strict=True)


def sums_by_id(rows, ids, values):
    sums = np.zeros((rows, *values.shape[ids.ndim :]), values.dtype)
    np.add.at(sums, ids, values)
    return sums


def bags(reduce, rows, lengths):
    parts = np.split(rows, np.cumsum(lengths)[:-1])
    return [reduce(part, axis=0) if len(part) else np.zeros(rows.shape[1:]) for part in parts]


def gradient_of(name, net, blobs, above):
    """Run `net` with the gradients `above`, which are keyed by the names of its outputs."""
    workspace = blobnet.Workspace(blobs | {f"{y}_above": value for y, value in above.items()})
    found = net.AddGradientOperators({y: f"{y}_above" for y in above})[name]
    workspace.run(net)
    if isinstance(found, GradientSlice):
        return workspace[found.indices], workspace[found.values]
    return workspace[found]


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i8", "u1", "?"])
@pytest.mark.parametrize("ids", [IDS, np.int64([[0, 3], [3, 1]]), np.int32([]), np.array(2)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_takes_any_type_along_any_axis(dtype, ids, axis):
    x = np.arange(210).reshape(5, 6, 7).astype(dtype)
    found = run("Gather", {"x": x, "ids": ids}, axis=axis)
    np.testing.assert_array_equal(found, x.take(ids, axis), strict=True)


def test_gather_takes_strings():
    x = np.array([b"a", b"bc"], object)
    assert run("Gather", {"x": x, "ids": np.int32([1, 0, 1])}).tolist() == [b"bc", b"a", b"bc"]


@pytest.mark.parametrize("shape", [(5, 0), (0, 5, 2), (2, 5, 0)])
def test_gather_takes_empty_slices(shape):
    x, axis = normal(*shape), shape.index(5)
    assert run("Gather", {"x": x, "ids": IDS[:3]}, axis=axis).shape == x.take(IDS[:3], axis).shape


def test_gather_wraps_negative_ids_by_default_only_on_the_first_axis():
    inputs = {"x": normal(3, 3), "ids": np.int32([-1, -3])}
    assert_close(run("Gather", inputs), inputs["x"][[2, 0]])
    assert_close(run("Gather", inputs, axis=1, wrap_indices=True), inputs["x"][:, [2, 0]])
    for arguments in {"axis": 1}, {"wrap_indices": False}:
        with pytest.raises(blobnet.Error, match="id -1 at position 0"):
            run("Gather", inputs, **arguments)


def test_gather_can_give_each_outer_position_its_own_ids():
    x, ids = normal(2, 4), np.int32([[3, 3, 0], [1, 2, 0]])
    found = run("Gather", {"x": x, "ids": ids}, axis=1, match_outer=True)
    assert_close(found, np.take_along_axis(x, ids, 1))


@pytest.mark.parametrize(("name", "reduce"), [("Sum", np.sum), ("Mean", np.mean), ("Max", np.max)])
@pytest.mark.parametrize("row", [(), (0,), (3, 23)])
def test_bags_of_rows_are_reduced_and_empty_ones_give_zeros(name, reduce, row):
    x = normal(5, *row) - 3
    assert_close(run(f"Lengths{name}", {"x": x, "lengths": LENGTHS}), bags(reduce, x, LENGTHS))


@pytest.mark.parametrize(("name", "reduce"), [("Sum", np.sum), ("Mean", np.mean)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_bags_of_ids_are_reduced_in_float32(name, reduce, dtype):
    rng = np.random.default_rng(0)
    table, lengths = normal(100, 70).astype(dtype), rng.integers(0, 30, 400, np.int32)
    ids = rng.integers(0, 100, lengths.sum())
    found = run(f"SparseLengths{name}", {"table": table, "ids": ids, "lengths": lengths})
    assert_close(found, bags(reduce, np.float32(table[ids]), lengths))


def test_weights_scale_their_ids_rows_and_get_no_gradient_unasked():
    inputs = {"table": normal(5, 3), "weights": normal(5), "ids": IDS, "lengths": LENGTHS}
    rows = inputs["table"][IDS] * inputs["weights"][:, None]
    assert_close(run("SparseLengthsWeightedSum", inputs), bags(np.sum, rows, LENGTHS))
    net = blobnet.Net()
    assert "weights" not in net.AddGradientOperators([net.SparseLengthsWeightedSum(list(inputs))])


def test_tied_maxima_each_get_the_whole_gradient():
    net, blobs = blobnet.Net(), {"x": np.float32([2, 2, 1]), "lengths": np.int32([3])}
    net.LengthsMax(list(blobs), "y")
    assert gradient_of("x", net, blobs, {"y": np.float32([5])}).tolist() == [5, 5, 0]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"ids": np.int32([0, 0, 0, 5, 0])}, "id 5 at position 3 is out of range for 5 rows"),
        ({"ids": np.int32([0, -1, 0, 0, 0])}, "id -1 at position 1"),
        ({"ids": IDS[:, None]}, "`ids` must have one dimension"),
        ({"lengths": np.int32([2, 4])}, "add up to 6, but there are 5"),
        ({"lengths": np.int32([2, 2])}, "add up to 4, but there are 5"),
        ({"lengths": np.int32([2**31 - 1, 2**31 - 1, 7])}, "add up to 4294967301"),
        ({"lengths": np.int32([6, -1])}, "negative"),
        ({"lengths": np.int64([5])}, "must be int32"),
        ({"table": normal()}, "no rows"),
    ],
)
def test_bad_bags_are_refused(wrong, message):
    with pytest.raises(blobnet.Error, match=message):
        run("SparseLengthsSum", {"table": normal(5, 2), "ids": IDS, "lengths": LENGTHS} | wrong)


def test_ids_are_checked_on_every_run_of_a_bound_net():
    workspace, net = blobnet.Workspace({"x": normal(5, 2), "ids": IDS}), blobnet.Net()
    net.Gather(["x", "ids"], "y")
    workspace.run(net)
    workspace["ids"] = IDS + 1
    with pytest.raises(blobnet.Error, match="id 5"):
        workspace.run(net)


def test_lengths_become_segment_ids_and_ranges():
    assert run("LengthsToSegmentIds", {"lengths": LENGTHS}).tolist() == [0, 0, 2, 2, 2]
    assert run("LengthsToRanges", {"lengths": LENGTHS}).tolist() == [[0, 2], [2, 0], [2, 3]]


@pytest.mark.parametrize("op_type", ["LengthsToSegmentIds", "LengthsToRanges"])
def test_a_negative_length_is_refused(op_type):
    with pytest.raises(blobnet.Error, match="length -1 is negative"):
        run(op_type, {"lengths": np.int32([2, -1])})


def test_unique_sorts_ids_and_says_where_each_went():
    distinct, places = run("Unique", {"ids": IDS}, "distinct places")
    assert (distinct.tolist(), places.tolist()) == ([0, 1, 2, 4], [3, 0, 3, 2, 1])


@pytest.mark.parametrize(("stated", "rows"), [(None, 5), (7, 7)])
def test_rows_with_one_id_are_added(stated, rows):
    x = normal(5, 2)
    expected = sums_by_id(rows, IDS, x)
    assert_close(run("SparseToDense", {"ids": IDS, "x": x}, output_first_dim=stated), expected)
    assert_close(run("UnsortedSegmentSum", {"x": x, "ids": IDS}, num_segments=stated), expected)


def test_many_repeats_are_added_in_their_order():
    ids, x = np.random.default_rng(0).integers(0, 9, (90, 100)), normal(90, 100, 40)
    found = run("SparseToDense", {"ids": ids, "x": x, "like": normal(11)})
    np.testing.assert_array_equal(found, sums_by_id(11, ids, x), strict=True)


def test_scatter_assign_keeps_the_last_of_repeats():
    inputs = {"x": np.full(6, -1), "ids": IDS, "values": np.arange(5)}
    assert run("ScatterAssign", inputs, "x").tolist() == [1, 4, 3, -1, 2, -1]


def test_scatter_weighted_sum_scales_once_for_each_repeat_and_then_adds():
    x, a, b = normal(6, 2), normal(5, 2, seed=1), normal(5, 2, seed=2)
    inputs = {"x": x, "half": ONE / 2, "ids": IDS, "a": a, "two": ONE * 2, "b": b, "one": ONE}
    scaled = x * 0.5 ** np.bincount(IDS, minlength=6)[:, None]
    assert_close(run("ScatterWeightedSum", inputs, "x"), scaled + sums_by_id(6, IDS, 2 * a + b))


@pytest.mark.parametrize(
    ("op_type", "inputs"), [("ScatterAssign", "x ids a"), ("ScatterWeightedSum", "x k ids a k")]
)
@pytest.mark.parametrize(
    "wrong", [{"ids": IDS + 1}, {"a": normal(4, 2)}, {"a": np.zeros((5, 2))}], ids=str
)
def test_a_refused_scatter_changes_nothing(op_type, inputs, wrong):
    blobs = {"x": normal(5, 2), "ids": IDS, "a": normal(5, 2, seed=1), "k": ONE * 2} | wrong
    workspace, net = blobnet.Workspace(blobs), blobnet.Net()
    net.add(op_type, inputs.split(), "x")
    with pytest.raises(blobnet.Error, match=r"out of range|need 10 values|same type"):
        workspace.run(net)
    np.testing.assert_array_equal(workspace["x"], blobs["x"])


def test_a_table_read_twice_gets_one_sparse_gradient():
    nested, net = np.int64([[1, 5], [5, 4]]), blobnet.Net()
    net.Gather(["table", "nested"], "rows")
    net.SparseLengthsSum(["table", "ids", "lengths"], "bags")
    blobs = {"table": normal(6, 3), "nested": nested, "ids": IDS, "lengths": LENGTHS}
    above = {"rows": normal(2, 2, 3, seed=1), "bags": normal(3, 3, seed=2)}
    ids, values = gradient_of("table", net, blobs, above)
    assert (ids.shape, ids.dtype, values.shape) == ((9,), np.int64, (9, 3))
    assert_close(
        sums_by_id(6, ids, values),
        sums_by_id(6, nested, above["rows"]) + sums_by_id(6, IDS, above["bags"].repeat(LENGTHS, 0)),
    )


def test_a_sparse_and_a_dense_gradient_add_up_to_a_dense_one():
    nested, net = np.int32([[1, 3], [3, 4]]), blobnet.Net()
    net.Gather(["table", "nested"], "rows")
    net.Relu("table", "positive")
    blobs = {"table": normal(6, 3), "nested": nested}
    above = {"rows": normal(2, 2, 3, seed=1), "positive": normal(6, 3, seed=2)}
    expected = sums_by_id(6, nested, above["rows"]) + above["positive"] * (blobs["table"] > 0)
    assert_close(gradient_of("table", net, blobs, above), expected)


def test_a_sparse_gradient_flows_on_through_the_operator_that_made_the_table():
    net, x, above = blobnet.Net(), normal(6, 3), normal(5, 3, seed=1)
    net.Gather([net.Relu("x", "table"), "ids"], "rows")
    found = gradient_of("x", net, {"x": x, "ids": IDS}, {"rows": above})
    assert_close(found, sums_by_id(6, IDS, above) * (x > 0))
