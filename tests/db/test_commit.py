import contextlib
import os
import random
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet.db import drivers
from blobnet.db.drivers import filesystem
from support.power import power_cuts
from support.processes import python, started

pytestmark = pytest.mark.slow

TYPES = ["minidb", "lmdb", "leveldb", "shards"]

SAVE_FOR_EVER = """
    import itertools, sys, blobnet, numpy as np
    for n in itertools.count(1):
        blobnet.save("db", {"a": np.full(400_000, n, "f4"), "b": np.full(9, n, "f4")}, sys.argv[1])
        print(n, flush=True)
"""


def version_in(location):
    (version,) = np.unique(np.concatenate(list(blobnet.load(location).values())))
    return version


@pytest.mark.parametrize("db_type", TYPES)
def test_a_kill_leaves_the_last_save_whole_and_the_next_save_tidies_up(db_type):
    chance = random.Random(0)
    for _ in range(6):
        with started(SAVE_FOR_EVER, db_type) as saver:
            saver.stdout.readline()
            time.sleep(chance.uniform(0, 0.03))
            saver.kill()
            acknowledged = 1 + len(saver.stdout.readlines())
        assert version_in("db") in (acknowledged, acknowledged + 1)
    blobnet.save("db", {"a": np.ones(1)}, db_type)
    assert os.listdir() == ["db"]


@pytest.mark.parametrize("db_type", TYPES)
def test_a_load_during_saves_gets_one_whole_state(db_type):
    with started(SAVE_FOR_EVER, db_type) as saver:
        saver.stdout.readline()
        seen = set()
        while len(seen) < 25:
            seen.add(version_in("db"))
        assert saver.poll() is None


def test_a_save_leaves_a_live_writers_files_alone(db_type):
    with drivers.named(db_type).create("slow") as writer:
        writer.write([(b"key", [b"value"])])
        python("import blobnet; blobnet.save('other', {'x': 1})")
        blobnet.save("other", {"x": 2})
        writer.commit()
    assert sorted(os.listdir()) == ["other", "slow"]


def test_a_failed_write_keeps_the_old_db_and_leaves_nothing_behind(db_type):
    blobnet.save("db", {"a": np.ones(3)}, db_type)
    script = """
        import resource, sys, blobnet, numpy as np
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            blobnet.save("db", {"a": np.zeros(3_000_000)}, sys.argv[1])
        except blobnet.Error as error:
            print(error)
    """
    assert python(script, db_type).stdout.startswith("Cannot save to db")
    assert os.listdir() == ["db"]
    assert version_in("db") == 1


def test_a_folder_that_holds_anything_else_is_refused_untouched(db_type):
    blobnet.save("db", {"a": np.ones(3)}, "lmdb")
    Path("db/thesis.tex").write_text("Years of work")
    with pytest.raises(blobnet.Error, match=r"thesis\.tex"):
        blobnet.save("db", {"a": np.zeros(3)}, db_type)
    assert sorted(os.listdir("db")) == ["data.mdb", "thesis.tex"]


def test_a_db_of_one_driver_replaces_that_of_another():
    for n, db_type in enumerate(["minidb", "lmdb", "leveldb", "minidb", "leveldb", "lmdb"]):
        blobnet.save("db", {"a": np.full(2, n)}, db_type)
        assert (version_in("db"), os.listdir()) == (n, ["db"])


def test_a_link_keeps_pointing_at_the_db(db_type):
    os.symlink("real", "link")
    for n in range(2):
        blobnet.save("link", {"a": np.full(2, n)}, db_type)
    assert os.path.islink("link")
    assert version_in("real") == 1


def test_missing_places_get_clear_errors(db_type):
    with pytest.raises(blobnet.Error, match="Create its folder"):
        blobnet.save("no/db", {"a": 1}, db_type)
    with pytest.raises(blobnet.Error, match=r"nowhere.*Check the path"):
        blobnet.load("nowhere")
    assert os.listdir() == []


@pytest.mark.parametrize("db_type", TYPES)
def test_an_array_that_changes_during_its_save_is_never_committed_broken(db_type):
    array, stop = np.zeros(4_000_000, np.float32), threading.Event()
    blobnet.save("db", {"a": array}, db_type)

    def scribble():
        while not stop.is_set():
            np.add(array, 1, out=array)

    thread = threading.Thread(target=scribble)
    thread.start()
    try:
        for _ in range(5):
            with contextlib.suppress(blobnet.Error):
                blobnet.save("db", {"a": array}, db_type)
            assert blobnet.verify("db").blobs == 1
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.parametrize("db_type", TYPES)
def test_a_power_cut_leaves_the_old_db_or_the_acknowledged_new_one(db_type, can_exchange):
    def save(version):
        return lambda: blobnet.save("disk/db", {"a": np.full(3, version)}, db_type)

    for returned in power_cuts(save(1), save(2), can_exchange):
        assert version_in("after/db") in ([2] if returned else [1, 2])


@pytest.mark.parametrize(
    "earlier", [[], [1, 2], [1, 2, 8, 9]], ids=["first", "pruning", "rollback"]
)
@pytest.mark.parametrize("db_type", TYPES)
def test_a_power_cut_never_loses_an_acknowledged_step(db_type, earlier):
    def save(steps, **options):
        with blobnet.Checkpointer(
            "disk/a/run", db_type=db_type, background=False, **options
        ) as run:
            for step in steps:
                run.save(step, {"a": np.full(3, step)})

    for returned in power_cuts(lambda: save(earlier), lambda: save([3], keep=1)):
        run = blobnet.Checkpointer("after/a/run")
        assert all(run.restore(step=step).state["a"][0] == step for step in run.steps())
        newest = max(run.steps(), default=None)
        assert newest in ([3] if returned else [3, *(earlier[1:] or [None])])
        if len(earlier) > 2:
            assert len(list(Path("after/a/run").glob("step_0000000[89]*"))) == 2


def test_the_power_cut_would_notice_a_missing_sync(monkeypatch):
    monkeypatch.setattr(filesystem, "sync_tree", lambda path: None)
    cuts = power_cuts(lambda: None, lambda: blobnet.save("disk/db", {"a": np.ones(3)}))
    assert any(cuts)
    with pytest.raises(blobnet.CorruptDBError):
        blobnet.load("after/db")
