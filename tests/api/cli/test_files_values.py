"""`show` and `diff`."""

import ml_dtypes
import numpy as np
import pytest

import blobnet
from support.cli import report, run

NAN, INF = np.nan, np.inf


def shown(value, *options):
    blobnet.save("db", {"x": value})
    run("show", "db", "x", *options)
    return report("show", "db", "x", *options)


def changes(a, b, *options):
    blobnet.save("a", {"x": a})
    blobnet.save("b", {"x": b})
    status = run("diff", "a", "b", *options, status=None).status
    found = report("diff", "a", "b", *options, status=status)["changed"]
    assert status == len(found)
    return [(change["differing"], change["largest"]) for change in found]


@pytest.mark.parametrize("dtype", ["f2", "f8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_statistics_count_what_is_not_finite_and_leave_it_out(dtype):
    found = shown(np.array([NAN, INF, -INF, 0, 1, 5], dtype))
    assert [found[key] for key in ("nan", "inf", "zeros", "min", "max", "mean")] == [
        1,
        2,
        1,
        0,
        5,
        2,
    ]
    assert found["values"] == ["NaN", "Infinity", "-Infinity", 0, 1, 5]
    assert [row["count"] for row in found["histogram"]] == [1, 0, 1, 0, 0, 0, 0, 0, 0, 1]


def test_statistics_of_many_blocks_are_numpys():
    x = np.random.default_rng(0).normal(3, 2, 600_000)
    found = shown(x)
    assert (found["mean"], found["std"]) == pytest.approx((x.mean(), x.std()))
    assert [row["count"] for row in found["histogram"]] == np.histogram(x)[0].tolist()
    assert (len(found["values"]), found["truncated"]) == (1000, True)
    assert len(shown(x[:1500], "--all")["values"]) == 1500


def test_statistics_hold_at_the_ends_of_a_types_range():
    found = shown(np.array([2**62 + 1, 2**62 + 3]))
    assert (found["min"], found["max"], found["std"]) == (2**62 + 1, 2**62 + 3, 1)
    largest = np.finfo("f8").max
    assert shown(np.array([largest, largest]))["mean"] == largest
    for ends in ([-largest, largest], [0, 5e-324], [-(2**63), 2**63 - 1], [True, False], [1j, 2]):
        assert sum(row["count"] for row in shown(np.array(ends))["histogram"]) == 2


def test_what_has_no_statistics_is_still_shown():
    assert shown(np.zeros((0, 3)))["min"] is shown(np.array(NAN))["mean"] is None
    assert shown(np.array(["é", "b"]))["values"] == ["é", "b"]
    assert [shown(x)["value"] for x in (b"a\xff", 0.5, None)] == ["a\\xff", 0.5, None]
    assert int(shown(1 << 20_000)["value"], 16) == 1 << 20_000


def test_a_wrong_name_gets_a_hint():
    blobnet.save("db", {"model": {"weight": np.ones(1)}})
    for name in ("model", "model/wieght"):
        assert "'model/weight'" in run("show", "db", name, status=2).stderr


def test_added_removed_and_changed_entries_are_named():
    w = np.ones(2, "f4")
    blobnet.save("a", {"gone": w, "tied": w, "lr": 0.5, "n": {"same": w + 1, "size": w + 2}})
    blobnet.save("b", {"new": w, "tied": w * 3, "lr": 0.25, "n": {"same": w + 1, "size": w[:1]}})
    found = report("diff", "a", "b", status=1)
    assert (found["added"], found["removed"], found["unchanged"]) == (["new"], ["gone"], 1)
    assert [(c["name"], c["b"], c["largest"]) for c in found["changed"]] == [
        ("tied", "float32[2]", 2),
        ("n/size", "float32[1]", None),
        ("lr", "float", 0.25),
    ]


@pytest.mark.parametrize(
    ("a", "b", "options", "expected"),
    [
        ([NAN, INF, -INF, 0.0], [NAN, INF, -INF, -0.0], [], []),
        ([1.0, 2.0], [1.5, 2.25], ["--tolerance", 0.25], [(1, 0.5)]),
        ([1.0, 100.0], [1.5, 101.0], ["--rtol", 0.01], [(1, 1.0)]),
        ([NAN, 1.0], [1.0, 1.0], ["--tolerance", 1e300], [(1, None)]),
        ([1.0, -INF], [INF, INF], ["--rtol", 1], [(2, "Infinity")]),
        ([2**62], [2**62 + 1], [], [(1, 1)]),
        ([2**62], [2**62 + 1], ["--tolerance", 1], []),
        ([-(2**63)], [2**63 - 1], [], [(1, 2**64 - 1)]),
        (np.uint8([0]), np.uint8([255]), [], [(1, 255)]),
        ([True, False], [True, True], ["--tolerance", 5], [(1, None)]),
        (["a", "b"], ["a", "c"], [], [(1, None)]),
        ([1j], [3 + 5j], [], [(1, 5)]),
        (np.float32([1]), np.float64([1]), ["--tolerance", 1], [(0, 0)]),
        (np.float32([1.25]), np.ones(1, ml_dtypes.bfloat16), [], [(1, 0.25)]),
        (*(np.array([n], ml_dtypes.float8_e4m3fn) for n in (-448, 448)), [], [(1, 896)]),
        (["a"], [1.0], [], [(0, None)]),
        (np.zeros((0, 2)), np.zeros((0, 2)), [], []),
    ],
)
def test_tensors_are_compared_exactly_or_within_a_tolerance(a, b, options, expected):
    assert changes(np.asarray(a), np.asarray(b), *options) == expected


def test_scalars_and_bytes_are_compared_too():
    assert changes(NAN, NAN) == changes((0.9, NAN), (0.9, NAN)) == changes(b"a", b"a") == []
    assert changes(10**400, 10**400 + 1) == [(1, 1)]
    assert changes((0.5, 1), (0.75, 1), "--tolerance", 0.25) == []
    for pair in [(b"a", b"b"), ("a", "b"), (1, True), (None, 0), ([1], [1, 2]), (b"", np.ones(1))]:
        assert changes(*pair)


def test_two_npy_files_are_compared_whatever_their_names():
    np.save("a.npy", [1.0, 2.0])
    np.save("b.npy", [1.0, 2.5])
    assert report("diff", "a.npy", "b.npy", status=1)["largest"] == 0.5


@pytest.mark.parametrize("tolerance", ["-1", "nan", "inf"])
def test_an_impossible_tolerance_is_a_mistake(tolerance):
    blobnet.save("a", {"x": np.ones(1)})
    assert "tolerance" in run("diff", "a", "a", f"--tolerance={tolerance}", status=2).stderr
