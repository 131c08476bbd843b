"""Rollbacks, divergence, and runs in odd folders."""

import math
import os
import stat
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import blobnet
from blobnet import Checkpointer
from blobnet.db import drivers
from blobnet.db.runs import nans
from support.storage import DATA


def save_steps(steps, location="run", **options):
    with Checkpointer(location, **options) as run:
        for step in steps:
            run.save(step, {"w": np.full(2, float(step))})
    return run


def abandoned(folder="run"):
    return sorted(int(path.name[5:13]) for path in Path(folder).glob("*.abandoned"))


# Lines


def test_a_rollback_outlasts_the_process_once_the_new_line_has_begun():
    save_steps([2, 4, 6, 8])
    with Checkpointer("run", every=2) as run:
        run.restore(step=4)
        assert run.steps() == [2, 4, 6, 8]
        assert not run.save(5, {})
        assert (Checkpointer("run").restore().step, abandoned()) == (4, [6, 8])


def test_a_rollback_lists_the_folder_no_more_often_for_being_long(monkeypatch):
    def listings(count):
        save_steps(range(count), folder := f"run{count}")
        calls, listdir = [], os.listdir
        with Checkpointer(folder, every=1000) as run, monkeypatch.context() as patch:
            run.restore(step=0)
            patch.setattr(os, "listdir", lambda path: calls.append(path) or listdir(path))
            run.save(1, {})
        assert len(abandoned(folder)) == count - 1
        return len(calls)

    assert listings(30) == listings(3)


def test_a_look_between_a_step_and_its_last_save_is_no_rollback():
    state = {"w": np.ones(2)}
    with Checkpointer("run") as run:
        for step in (1, 2, 3):
            run.save(step, state)
        run.restore({"w": np.ones(2)}, step=1)
        run.save(3, state, force=True)
        assert (run.steps(), abandoned()) == ([1, 2, 3], [])
        run.restore({"w": state["w"]}, step=1)
        run.save(3, state, force=True)
        assert (run.steps(), abandoned()) == ([1, 3], [2, 3])


def test_a_fresh_start_leaves_the_old_run_until_it_has_a_step_of_its_own():
    with Checkpointer("run", higher_is_better=False) as run:
        run.save(50, {}, score=0.0)
    with Checkpointer("run", every=100, keep=1, keep_best=1) as run:
        run.save(1, {})
        assert run.steps() == [50]
        for step, score in {100: 0.5, 200: 0.1}.items():
            run.save(step, {}, score=score)
        assert (run.best, run.restore().best_score, abandoned()) == (100, 0.5, [50])


def test_steps_that_another_job_added_meanwhile_do_not_join_this_line():
    save_steps([10])
    with Checkpointer("run", every=30) as late:
        late.restore()
        late.save(11, {})
        save_steps([20])
        late.save(30, {})
    assert (late.steps(), abandoned()) == ([10, 30], [20])


def test_scores_are_ranked_anew_when_the_direction_changes():
    with Checkpointer("run") as run:
        run.save(1, {}, score=0.2)
        run.save(2, {}, score=0.9)
    with Checkpointer("run", every=99, keep_best=1, higher_is_better=False) as run:
        run.restore()
        assert [run.save(3, {}, score=0.5), run.save(4, {}, score=0.1)] == [False, True]


def test_best_is_found_while_the_writer_prunes(monkeypatch):
    listdir = os.listdir

    def list_and_let_the_writer_go_on(path):
        monkeypatch.setattr(os, "listdir", listdir)
        names = listdir(path)
        writer.save(3, {}, score=2.0)
        return names

    with Checkpointer("run", keep=2, keep_best=1, background=False) as writer:
        writer.save(1, {}, score=1.0)
        writer.save(2, {}, score=0.0)
        reader = Checkpointer("run")
        reader.steps()
        monkeypatch.setattr(os, "listdir", list_and_let_the_writer_go_on)
        assert reader.best == 3


def test_the_first_save_names_all_that_cannot_be_saved_and_changes_nothing():
    save_steps([1, 2])
    bad = {"first": lambda: 0, "inner": [{"second": object()}], "third": np.array([None])}
    with Checkpointer("run", every=1000) as run:
        run.restore(step=1)
        with pytest.raises(blobnet.Error, match=r"(?s)first.*second.*third"):
            run.save(2, bad)
        assert run.steps() == [1, 2]


def test_an_object_need_give_its_state_only_when_a_step_is_due():
    class Sharded:
        is_ready = False

        def state_dict(self):
            assert self.is_ready
            return {}

        load_state_dict = print

    with Checkpointer("run", every=2) as run:
        run.save(1, state := Sharded())
        state.is_ready = True
        assert run.save(2, state)


def test_a_fresh_start_beside_another_librarys_checkpoints_says_so():
    Path("run/100").mkdir(parents=True)
    Path("run/100/_CHECKPOINT_METADATA").write_text("{}")
    with pytest.warns(UserWarning, match="Orbax.*afresh"):
        assert Checkpointer("run").restore() is None


@pytest.mark.parametrize("junk", [b"Killed by the scheduler\n", bytes(range(7, 250))])
def test_junk_in_place_of_a_step_is_passed_over_whatever_its_name(junk):
    save_steps([1], "at_%d.ckpt")
    Path("at_2.ckpt").write_bytes(junk)
    with pytest.warns(UserWarning, match="Passing over step 2"):
        assert Checkpointer("at_%d.ckpt").restore().step == 1


# Divergence


@pytest.mark.parametrize("db_type", ["minidb", "shards"])
@pytest.mark.parametrize("background", [False, True])
def test_a_diverging_run_keeps_its_last_sound_step_and_warns_once(db_type, background):
    state = {"w": np.ones(3), "mask": np.array([np.nan, -np.inf, 0])}
    options = {"keep": 2, "db_type": db_type, "background": background}
    for first in (1, 8):
        with pytest.warns(RuntimeWarning, match="NaN has appeared in 'w'. Step 3") as heard:  # noqa: PT031, SIM117
            with Checkpointer("run", **options) as run:
                run.restore(state)
                for step in range(first, first + 7):
                    state["w"][0] = step if step < 4 else np.nan
                    run.save(step, state)
        assert (len(heard), heard[0].filename) == (1, __file__)
        assert run.steps() == [3, first + 5, first + 6]
    with Checkpointer("run", **options) as run:
        run.restore(state, step=3)
        for step in (4, 5):
            run.save(step, state)
    assert run.steps() == [4, 5]


def test_a_score_of_nan_is_unsound_and_a_diverged_best_does_not_push_out_the_sound_one():
    steps = [(0.5, 0), (0.1, 0), (math.nan, 0), (0.9, math.nan), (0.2, math.nan)]
    with (  # noqa: PT031
        pytest.warns(RuntimeWarning, match="score is NaN"),
        Checkpointer("run", keep=1, keep_best=1) as run,
    ):
        for step, (score, value) in enumerate(steps, 1):
            run.save(step, {"w": np.float32([value])}, score=score)
    assert run.steps() == [1, 2, 4, 5]


def test_nans_that_dwindle_and_infinities_are_sound():
    losses = np.full(5, np.nan)
    with Checkpointer("run", keep=1) as run:
        for step in range(5):
            losses[step] = np.inf
            run.save(step, {"losses": losses})
    assert run.steps() == [4]


def test_a_step_that_did_not_count_its_nans_is_read_to_tell_which_are_new():
    os.mkdir("run")
    state = {"mask": np.array([np.nan]), "w": np.ones(1)}
    blobnet.save("run/step_00000001.minidb", state)
    with Checkpointer("run", keep=1, background=False) as run:
        state["w"][0] = np.nan
        with pytest.warns(RuntimeWarning, match=r"appeared in 'w'\. Step 1"):
            run.save(2, state)


def test_the_checkpoint_operator_keeps_a_sound_step_too():
    ws, net = blobnet.Workspace({"n": np.int64([0]), "w": np.float32([5])}), blobnet.Net()
    net.Log("w", "w")
    net.Checkpoint([net.Iter("n", "n"), "w"], db="at_%d", db_type="minidb", keep=1)
    with pytest.warns(RuntimeWarning, match="NaN"):
        ws.run(net, 9)
    assert sorted(os.listdir()) == ["at_3", "at_9"]


FLOATS = ["float16", "float32", "float64", "complex64", ">f4", "bfloat16"]
FLOATS += [name for name in dir(ml_dtypes) if name.startswith("float8") and "e5m3" not in name]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [6, 6 << 20])
def test_nans_are_counted_in_every_float_type_and_layout(dtype, size):
    values = np.ones(size, getattr(ml_dtypes, dtype, dtype))
    others = {"ids": np.arange(3), "empty": values[:0], "clean": values.copy()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        values[[0, -2]] = np.array([np.nan, -np.nan]).astype(values.dtype)
    layouts = {"flat": values, "transposed": values.reshape(2, -1).T, "strided": values[::2]}
    assert nans.in_blobs(others | layouts | {"last": values[1:]}) == {
        **dict.fromkeys(layouts, 2),
        "last": 1,
    }


# Folders


@pytest.mark.parametrize("path", ["link", "link/run", "link/at_%d"])
def test_a_run_behind_a_dangling_link_is_no_fresh_start(path):
    os.symlink("unmounted/disk", "link")
    with pytest.raises(blobnet.Error, match="link to unmounted/disk"):
        Checkpointer(path).restore()
    (net := blobnet.Net()).DBExists([], "found", db_name=path)
    with pytest.raises(blobnet.Error, match="link to unmounted/disk"):
        blobnet.Workspace().run(net)


def test_two_dots_after_a_link_lead_to_the_parent_of_its_target():
    os.makedirs("scratch/data")
    os.symlink("scratch/data", "data")
    save_steps([1], "data/../run")
    blobnet.save("data/../db", {}, "shards")
    assert sorted(os.listdir("scratch")) == ["data", "db", "run"]
    assert Checkpointer("scratch/run").steps() == [1]


def test_a_tilde_is_the_home_folder(monkeypatch):
    os.mkdir("home")
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    save_steps([1], Path("~/run"))
    blobnet.save("~/db", {"n": np.int64([1])})
    (net := blobnet.Net()).Load([], "n", db="db", db_type="minidb")
    net.Checkpoint("n", db="at_%d", db_type="minidb")
    net.save("~/net.pb")
    blobnet.Workspace(root="~").run(blobnet.Net.load("~/net.pb"))
    assert (os.listdir(), sorted(os.listdir("home"))) == (["home"], ["at_1", "db", "net.pb", "run"])


@pytest.mark.parametrize(("typed", "stored"), [("~/run", "./~/run"), ("link/../run", "run")])
def test_a_run_is_still_found_where_the_first_release_put_it(monkeypatch, typed, stored):
    os.makedirs("far/away")
    os.symlink("far/away", "link")
    monkeypatch.setenv("HOME", os.path.abspath("far"))
    save_steps([7], stored)
    with pytest.warns(UserWarning, match="far/run"):
        assert Checkpointer(typed).restore().step == 7


@pytest.mark.parametrize("db_type", ["minidb", "lmdb", "shards"])
def test_a_step_that_is_a_link_never_leads_a_write_into_another_run(db_type):
    save_steps([5], "base", db_type=db_type)
    os.mkdir("run")
    name = f"step_00000005.{db_type}"
    for then in ([5], [6]):
        os.symlink(f"../base/{name}", f"run/{name}")
        with Checkpointer("run", keep=1) as run:
            run.restore()
            for step in (*then, 7):
                run.save(step, {"w": np.zeros(2)})
        drivers.named(db_type).delete(f"run/step_00000007.{db_type}")
        assert Checkpointer("base").restore().state["w"].tolist() == [5, 5]


@pytest.mark.parametrize("old", ["minidb", "lmdb", "shards"])
@pytest.mark.parametrize("new", ["minidb", "leveldb", "shards"])
def test_a_save_keeps_a_private_db_private(old, new):
    blobnet.save("db", {"step": 1}, old)
    os.chmod("db", 0o700 if os.path.isdir("db") else 0o600)
    blobnet.save("db", {"step": 2}, new)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (Path("db"), *Path("db").glob("*"))}
    assert modes == ({0o600} if new == "minidb" else {0o600, 0o700})


def test_a_stray_file_does_not_stop_pruning_and_is_not_lost():
    save_steps([1], db_type="lmdb")
    for name in (".DS_Store", "notes.txt"):
        Path("run/step_00000001.lmdb", name).write_text("Mine")
    Path("run/step_00000000.minidb").write_bytes((DATA / "README.md").read_bytes())
    save_steps([2], keep=1)
    assert sorted(str(path) for path in Path("run").rglob("*") if "00002" not in str(path)) == [
        "run/step_00000000.minidb",
        "run/step_00000001.lmdb.kept",
        "run/step_00000001.lmdb.kept/notes.txt",
    ]


@pytest.mark.parametrize("db_type", ["minidb", "lmdb", "shards"])
def test_nans_that_are_saved_over_the_last_sound_step_do_not_destroy_it(db_type):
    with blobnet.Checkpointer("run", keep=1, background=False, db_type=db_type) as run:
        run.save(1, {"w": np.ones(2)})
        with pytest.warns(RuntimeWarning, match="abandoned"):
            run.save(1, {"w": np.full(2, np.nan)})
        run.save(2, {"w": np.full(2, np.nan)})
    assert blobnet.load(f"run/step_00000001.{db_type}.abandoned")["w"].tolist() == [1, 1]
