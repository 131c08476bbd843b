import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import blobnet
from support.running import run


@pytest.mark.parametrize("kind", ["EQ", "NE", "LT", "LE", "GT", "GE"])
def test_comparisons_broadcast_and_give_bools(kind):
    a, b = np.float32([[0], [1], [np.nan]]), np.float32([0, 1, 2])
    expected = getattr(operator, kind.lower())(a, b)
    assert_array_equal(run(kind, {"a": a, "b": b}), expected, strict=True)


def test_connectives_follow_their_truth_tables():
    inputs = {"a": np.bool_([0, 0, 1, 1]), "b": np.bool_([0, 1, 0, 1])}
    assert run("And", inputs, "a").tolist() == [False, False, False, True]
    assert run("Or", inputs).tolist() == [False, True, True, True]
    assert run("Not", {"x": inputs["a"]}).tolist() == [True, True, False, False]


def test_where_chooses_elements_of_any_type():
    inputs = {"condition": np.bool_([1, 0]), "a": np.array(["a", "b"]), "b": np.array(["c", "d"])}
    assert run("Where", inputs).tolist() == [b"a", b"d"]


def test_where_chooses_whole_rows_only_when_asked():
    inputs = {"condition": np.bool_([1, 0]), "a": np.ones((2, 2)), "b": np.zeros((2, 2))}
    assert run("Where", inputs, broadcast_on_rows=True).tolist() == [[1, 1], [0, 0]]
    assert run("Where", inputs).tolist() == [[1, 0], [1, 0]]
    with pytest.raises(blobnet.Error, match="do not broadcast"):
        run("Where", inputs | {"condition": np.bool_([1, 0, 1])})


def test_comparing_different_types_is_refused():
    with pytest.raises(blobnet.Error, match="same type"):
        run("LT", {"a": np.int32([1]), "b": np.int64([1])})
