import math
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet import Checkpointer
from blobnet.db import drivers
from blobnet.db.drivers import filesystem
from support.processes import python, started
from support.storage import damage


def state(step=0):
    return {"w": np.full(3000, float(step))}


def save_steps(steps, location="run", **options):
    """`steps` may map each to its score."""
    with Checkpointer(location, **options) as run:
        for step in steps:
            run.save(step, state(step), score=steps[step] if isinstance(steps, dict) else None)
    return run


@pytest.fixture
def disk(monkeypatch):
    """A disk whose syncs wait for `ready`, and fail while it `is_full`."""

    class Disk(filesystem.FileSystem):
        ready, is_full = threading.Event(), False

        def sync(self, path):
            if threading.current_thread() is not threading.main_thread():
                assert self.ready.wait(60)
            if self.is_full:
                raise OSError(28, os.strerror(28))
            super().sync(path)

    monkeypatch.setattr(filesystem, "current", Disk())
    filesystem.current.ready.set()
    yield filesystem.current
    filesystem.current.ready.set()


def test_a_fresh_start_finds_nothing_and_makes_nothing():
    with Checkpointer("run") as run:
        assert (run.restore(state()), run.steps(), run.best) == (None, [], None)
    assert os.listdir() == []


def test_restore_gives_the_newest_step_and_what_was_said_of_it(db_type):
    with Checkpointer("runs/a", every=2, db_type=db_type) as run:
        due = [run.save(n, state(n), epoch=n // 2, score=-abs(n - 2)) for n in range(1, 6)]
    assert due == [False, True, False, True, False]
    assert sorted(os.listdir("runs/a")) == [f"step_0000000{n}.{db_type}" for n in (2, 4)]
    found = Checkpointer("runs/a").restore(target := state())
    assert (found.step, found.epoch, found.score, found.best_score) == (4, 2, -2, 0)
    assert found.state is target
    assert target["w"][0] == 4


def test_a_run_goes_on_with_its_own_driver():
    save_steps([1], db_type="lmdb")
    save_steps([2])
    assert sorted(os.listdir("run")) == ["step_00000001.lmdb", "step_00000002.lmdb"]


def test_a_pattern_names_the_steps_and_a_percent_sign_alone_is_no_pattern():
    assert save_steps([7, 123456], "at_%05d.db").steps() == [7, 123456]
    save_steps([1], "top 5%/100%done/x")
    assert sorted(os.listdir()) == ["at_00007.db", "at_123456.db", "top 5%"]


def test_steps_are_also_due_by_time_by_force_and_by_a_new_best():
    with Checkpointer("run", every_seconds=0.3, keep_best=1) as run:
        assert run.save(1, state(), force=True)
        assert run.save(2, state(), score=0.5)
        time.sleep(0.3)
        assert run.save(3, state(), score=0.4)
    with Checkpointer("run", every_seconds=3600, keep_best=1) as run:
        assert [run.save(n, state(), score=s) for n, s in [(4, 0.5), (5, math.nan), (6, 0.6)]] == [
            False,
            False,
            True,
        ]


def test_without_keep_nothing_is_deleted():
    assert save_steps({1: 1, 2: 2, 3: 3}, keep_best=1, keep_every=2).steps() == [1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*score is NaN")
@pytest.mark.parametrize(("higher", "best"), [(None, 3), (False, 2)])
def test_the_newest_the_best_and_the_milestones_stay(db_type, higher, best):
    scores = {1: math.nan, 2: 0.1, 3: 0.9, 4: 0.9, 5: 0.5, 6: math.nan, 7: None, 8: 0.5}
    run = save_steps(
        scores, keep=2, keep_best=1, keep_every=5, higher_is_better=higher, db_type=db_type
    )
    assert (run.steps(), run.best) == ([best, 5, 7, 8], best)
    shutil.move("run", "moved")
    run = save_steps({9: 0.5}, "moved", keep=1, keep_best=1)
    assert (run.steps(), run.best, run.restore().best_score) == ([best, 9], best, scores[best])


def test_pruning_spares_whatever_is_not_a_step_of_this_run():
    save_steps([1, 2], "run/other_%d")
    strangers = ["notes.txt", "step_1.minidb", "step_00000001.minidb.bak", "step_00000000.minidb"]
    for name in strangers:
        Path("run", name).write_text("Not a db")
    save_steps([3, 4], keep=1)
    assert set(os.listdir("run")) == {*strangers, "other_1", "other_2", "step_00000004.minidb"}


def test_restore_passes_over_damage_with_a_warning_and_keeps_the_file(db_type):
    save_steps([1, 2, 3], db_type=db_type)
    damage(f"run/step_00000003.{db_type}")
    with Checkpointer("run", keep=1) as run:
        with pytest.warns(UserWarning, match="step_00000003"):
            assert run.restore(state()).step == 2
        with pytest.raises(blobnet.CorruptDBError):
            run.restore(step=3)
        run.save(3, state(3))
    assert sorted(os.listdir("run")) == [
        f"step_00000003.{db_type}{end}" for end in ("", ".abandoned")
    ]


@pytest.mark.filterwarnings("ignore:Passing over")
def test_restore_never_starts_afresh_over_lost_work():
    save_steps([1, 2])
    for name in os.listdir("run"):
        damage(f"run/{name}")
    with pytest.raises(blobnet.CorruptDBError, match=r"(?s)No step.*00002.*00001"):
        Checkpointer("run").restore()


def test_a_state_that_does_not_fit_is_an_error_and_no_reason_to_fall_back():
    with Checkpointer("run") as run:
        run.save(1, state())
        run.save(2, {"other": np.ones(1)})
        with pytest.raises(blobnet.Error, match="does not fit"):
            run.restore(state())
        with pytest.raises(blobnet.Error, match=r"no step 5.*\[1, 2\]"):
            run.restore(step=5)


def test_after_a_rollback_the_old_line_is_set_aside_with_its_scores():
    save_steps({10: 0.1, 20: 0.8, 30: 0.9})
    for _ in range(2):
        with Checkpointer("run", keep=2, keep_best=1) as run:
            run.restore(step=10)
            assert run.save(20, state(-20), score=0.2)
    found = run.restore()
    assert (run.steps(), run.best, found.best_score, found.state["w"][0]) == (
        [10, 20],
        20,
        0.2,
        -20,
    )
    assert sorted(path.name[11:] for path in Path("run").glob("*.abandoned")) == [
        "20.minidb.2.abandoned",
        "20.minidb.abandoned",
        "30.minidb.abandoned",
    ]


def test_a_rollback_is_seen_even_if_the_next_due_step_is_past_the_old_line():
    save_steps({10: 0.1, 13: 0.9})
    with Checkpointer("run", every=10, keep=1) as run:
        run.restore(state(), step=10)
        for step in range(11, 21):
            run.save(step, state(step))
        assert run.restore().best_score == 0.1
    assert sorted(os.listdir("run")) == ["step_00000013.minidb.abandoned", "step_00000020.minidb"]


def test_saving_the_restored_step_again_abandons_only_later_ones():
    save_steps({1: 0.5, 2: 0.9})
    with Checkpointer("run") as run:
        run.restore(state(), step=1)
        run.save(1, state())
        assert run.restore().score == 0.5
    assert sorted(os.listdir("run")) == ["step_00000001.minidb", "step_00000002.minidb.abandoned"]


def test_the_best_step_stays_the_best_when_it_is_saved_again_without_a_score():
    with Checkpointer("run", keep=1, keep_best=1) as run:
        run.save(1, state(), score=0.9)
        run.save(1, state(), force=True)
        run.save(2, state(), score=0.1)
        assert (run.steps(), run.best) == ([1, 2], 1)


def test_side_files_do_not_each_cost_a_search_for_drivers(monkeypatch):
    save_steps([0])
    for step in range(20):
        Path(f"run/step_{step:08d}.json").touch()
    searches, search = [], drivers.names
    monkeypatch.setattr(drivers, "names", lambda: searches.append(1) or search())
    assert save_steps([1, 2], keep=1).steps() == [2]
    assert len(searches) == 1


def test_a_run_finds_the_steps_of_a_driver_with_capitals_in_its_name(monkeypatch):
    monkeypatch.setitem(drivers.registered(), "MyDB", drivers.named("minidb"))
    assert save_steps([1], db_type="MyDB").steps() == [1]


def test_looking_at_an_old_step_or_saving_one_twice_is_no_rollback():
    with Checkpointer("run") as run:
        for step in (1, 2):
            run.save(step, state(step), score=step)
        run.restore(step=1)
        run.save(3, state(3), score=0)
        run.save(3, state(3), force=True)
        assert run.restore().best_score == 2
    assert len(os.listdir("run")) == len(run.steps()) == 3


def test_a_background_save_returns_early_and_later_changes_cannot_reach_it(disk):
    live = {"w": np.ones((900, 900)).T, "history": [1]}
    with Checkpointer("run") as run:
        disk.ready.clear()
        run.save(1, live)
        live["w"][:] = 2
        live["history"].append(2)
        assert Checkpointer("run").steps() == []
        disk.ready.set()
        run.save(2, live)
        first, second = (run.restore(step=step).state for step in (1, 2))
    assert (first["w"].max(), first["history"], second["w"].min()) == (1, [1], 2)


@pytest.mark.parametrize(
    "then", [Checkpointer.wait, Checkpointer.close, lambda run: run.save(3, state())]
)
def test_a_failure_is_raised_once_and_is_no_step(disk, then):
    with Checkpointer("run", keep=1) as run:
        run.save(1, state(), score=1)
        run.wait()
        disk.is_full = True
        run.save(2, state(), score=9)
        with pytest.raises(blobnet.Error, match=r"step_00000002.*No space"):
            then(run)
        disk.is_full = False
        assert os.listdir("run") == ["step_00000001.minidb"]
        run.save(3, state(), score=2)
        assert run.restore().best_score == 2


def test_the_interpreter_waits_for_a_pending_save_and_reports_its_failure():
    script = "import blobnet, numpy; blobnet.Checkpointer('run').save(1, {'w': numpy.ones(9**7)})"
    python(script)
    assert Checkpointer("run").restore().step == 1
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9**5, 9**5)); "
    assert "Cannot save to" in python(limit + script, check=False).stderr


def test_a_second_writer_is_refused_until_the_first_dies_and_readers_never_are():
    script = """
        import os, sys, time, blobnet
        run = blobnet.Checkpointer("run", background=False)
        run.save(1, {})
        if os.fork() == 0:  # A worker that outlives its parent.
            print(flush=True)
        sys.stdin.read()
    """
    with started(script) as writer:
        writer.stdout.readline()
        with pytest.raises(blobnet.Error, match="another writer"):
            save_steps([2])
        assert Checkpointer("run").restore().step == 1
        save_steps([2], "run/other_%d")
        writer.kill()
        writer.wait()
        assert save_steps([2]).steps() == [1, 2]
    assert len(os.listdir("run")) == 3


def test_a_reader_keeps_up_with_a_writer_that_prunes(db_type):
    script = """
        import itertools, sys, blobnet
        with blobnet.Checkpointer("run", keep=1, db_type=sys.argv[1], background=False) as run:
            for step in itertools.count():
                run.save(step, {"step": step})
                print(flush=True) if step == 0 else None
    """
    with started(script, db_type) as writer:
        writer.stdout.readline()
        for _ in range(60):
            found = Checkpointer("run").restore()
            assert found.state == {"step": found.step}


def test_sigterm_forces_one_more_save_and_then_asks_the_loop_to_stop():
    script = """
        import itertools, signal, blobnet
        with blobnet.Checkpointer("run", every=10**9, preemptible=True) as run:
            print(flush=True)
            for step in itertools.count(1):
                run.save(step, {"step": step})
                if run.should_stop:
                    break
        print(step, signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
    """
    with started(script) as trainer:
        trainer.stdout.readline()
        trainer.send_signal(signal.SIGTERM)
        step, handler_is_back = trainer.stdout.readline().split()
        assert (trainer.wait(), handler_is_back) == (0, "True")
    assert Checkpointer("run").steps() == [int(step)]


@pytest.mark.parametrize(
    "options",
    [
        {"every": 0},
        {"keep": 0},
        {"keep": 1.5},
        {"every_seconds": -1},
        {"every_seconds": "soon"},
        {"db_type": "x"},
    ],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(blobnet.Error, match=next(iter(options))):
        Checkpointer("run", **options)
