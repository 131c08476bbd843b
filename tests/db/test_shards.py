"""Sharded checkpoints, as one process sees them."""

import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blobnet
from blobnet.base.boxes import Box, tiling_fault
from blobnet.db.drivers.minidb import MiniDB
from blobnet.db.shards.table import Table
from support.processes import python
from support.storage import assert_same

LARGE = {f"w{n}": np.full(400_000, n, np.float32) for n in range(3)}


def test_one_process_needs_no_mpi():
    script = """
        import sys, blobnet, numpy as np
        blobnet.save("db", {"w": np.ones(3), "own": blobnet.PerRank(1)}, "shards")
        print(blobnet.load("db", into={"w": np.zeros(3), "own": blobnet.PerRank(0)})["own"])
        print("mpi4py" in sys.modules)
    """
    assert python(script).stdout.split() == ["PerRank(1)", "False"]


@pytest.mark.parametrize("compress", [False, True])
def test_a_state_comes_back_with_its_ties_and_by_name(compress):
    tied = np.arange(5)
    state = {
        "large": LARGE,
        "a": tied,
        "b": [tied, b"x", np.zeros((0, 2))],
        "text": np.array(["é"]),
    }
    blobnet.save("db", state, "shards", compress=compress)
    loaded = blobnet.load("db")
    assert_same(loaded, state)
    assert loaded["a"] is loaded["b"][0]
    assert_same(blobnet.load("db", names=["b/0"]), {"b": {0: tied}})
    with pytest.raises(blobnet.Error, match="Did you mean 'large/w1'"):
        blobnet.load("db", names=["larg/w1"])


@given(st.data(), st.sampled_from(["shards", "minidb"]), st.booleans())
def test_any_slice_of_a_saved_array_can_be_restored(data, db_type, is_nested):
    whole = np.arange(6 * 5 * 4).reshape(6, 5, 4)
    bounds = [sorted(data.draw(st.tuples(*[st.integers(0, n)] * 2))) for n in whole.shape]
    wanted = whole[tuple(itertools.starmap(slice, bounds))]
    more = {"step": 1} if is_nested else {}
    blobnet.save("db", {"w": whole, **more}, db_type)
    part = blobnet.Slice(np.zeros_like(wanted), [low for low, _ in bounds], whole.shape)
    blobnet.load("db", into={"w": part, **more})
    assert_same(part.array, wanted.copy())


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 4), max_size=4))
def test_the_check_of_a_tiling_agrees_with_counting(drawn):
    boxes = [Box((row, column), (height, width)) for row, column, height, width in drawn]
    counts = np.zeros((4, 4), int)
    for box in boxes:
        counts[box.within(Box.whole((4, 4)))] += 1
    is_tiling = counts.sum() == 4 and (counts[:2, :2] == 1).all()
    assert (tiling_fault(boxes, (2, 2)) is None) == is_tiling


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: blobnet.Slice(np.ones(3), 2, 4), "cannot start at"),
        (lambda: blobnet.Slice([1], 0, 4), "not a list"),
        (lambda: blobnet.save("db", {"w": blobnet.PerRank(1)}), "needs db_type='shards'"),
        (lambda: blobnet.save("db", {"w": blobnet.Slice(np.ones(3), 0, 4)}, "shards"), "in none"),
        (lambda: blobnet.save("db", {}, "shards", group=3), "cannot be a group"),
        (lambda: blobnet.Checkpointer("run", db_type="lmdb", reuse_unchanged=True), "hard links"),
    ],
)
def test_mistakes_are_named_and_write_nothing(call, cause):
    with pytest.raises(blobnet.Error, match=cause):
        call()
    assert os.listdir() == []


@pytest.mark.parametrize("victim", ["manifest.blobnet", "part-*"])
@pytest.mark.parametrize("fault", ["lost", "cut", "emptied", "flipped", "from another save"])
def test_damage_to_any_file_is_noticed(victim, fault):
    for location in ("db", "other"):
        blobnet.save(location, LARGE, "shards")
    file, other = (next(Path(location).glob(victim)) for location in ("db", "other"))
    data = file.read_bytes()
    file.unlink()
    if fault != "lost":
        flipped = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
        faulty = {"cut": data[:-1], "emptied": b"", "flipped": flipped}
        file.write_bytes(faulty.get(fault, other.read_bytes()))
    for call in (blobnet.load, blobnet.verify):
        with pytest.raises(blobnet.CorruptDBError, match="db"):
            call("db")


def test_a_templates_own_failure_is_not_taken_for_damage():
    class Unready:
        def state_dict(self):
            return self.weights

        def load_state_dict(self, state):
            self.weights = state

    (run := blobnet.Checkpointer("run", db_type="shards")).save(1, {"model": LARGE})
    with pytest.raises(blobnet.Error, match=r"state\['model'\] cannot give") as raised:
        run.restore({"model": Unready()})
    assert not isinstance(raised.value, blobnet.CorruptDBError)


def test_a_slice_of_strings_is_a_mismatch_and_not_damage():
    blobnet.save("db", {"w": np.array([b"a", b"b"], object)}, "shards")
    with pytest.raises(blobnet.Error, match="does not fit"):
        blobnet.load("db", into={"w": blobnet.Slice(np.zeros(1), 0, 2)})


def test_a_load_follows_a_folder_that_a_commit_moves_aside(monkeypatch):
    blobnet.save("db", LARGE, "shards")
    opening = MiniDB.open

    def open_after_the_move(driver, location):
        if "part-" in location and os.path.exists("db"):
            os.rename("db", ".db.blobnet-old")
        return opening(driver, location)

    monkeypatch.setattr(MiniDB, "open", open_after_the_move)
    assert_same(blobnet.load("db", names=["w0"]), {"w0": LARGE["w0"]})


def test_a_part_does_not_pass_for_the_checkpoint():
    blobnet.save("db", LARGE, "shards")
    for file in Path("db").iterdir():
        with pytest.raises(blobnet.Error, match="Load its folder"):
            blobnet.load(file)


@pytest.mark.parametrize("shape", [[4, 0, 2**63], [0, 2**31, 2**31], [1] * 65])
def test_a_table_with_a_shape_that_no_array_can_have_is_damage(shape):
    table = {"parts": {f"part-{0:016}.minidb": 0}, "entries": {"w": ["float32", shape, [0, ""]]}}
    with pytest.raises(blobnet.CorruptDBError, match="no array can have"):
        Table.from_bytes(json.dumps(table), "db")
