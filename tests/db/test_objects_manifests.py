"""A db in a store that has lost its manifest is damage. What a killed writer left is litter."""

import itertools
import os
import shutil
import threading

import numpy as np
import pytest

import blobnet
from blobnet.db import drivers
from blobnet.db.drivers.objects import store
from support.storage import DATA, assert_same
from support.stores import delete, keys, put

pytestmark = pytest.mark.slow


@pytest.fixture(params=["minidb", "shards"])
def db_type(request):
    return request.param


def at(step):
    return {"w": np.full(10, step)}


def save_steps(url, db_type, *steps, **options):
    with blobnet.Checkpointer(url, db_type=db_type, background=False, **options) as run:
        for step in steps:
            run.save(step, at(step))


def lose_manifest(db):
    for key in keys(db):
        if key == "manifest.json" or key.startswith("manifest.blobnet"):
            delete(f"{db}/{key}")


def test_a_step_without_its_manifest_is_passed_over_with_a_warning_and_kept(url, db_type):
    save_steps(url, db_type, 1, 2)
    lose_manifest(step := f"{url}/step_00000002.{db_type}")
    left = keys(step)
    with blobnet.Checkpointer(url, keep=1) as run:
        with pytest.warns(UserWarning, match="Passing over step 2.*manifest is missing"):
            assert run.restore().step == 1
        run.save(2, at(20))
        assert_same(run.restore().state, at(20))
    assert keys(f"{step}.abandoned") == left


def test_a_run_whose_only_step_lost_its_manifest_is_no_fresh_start(url, db_type):
    save_steps(url, db_type, 1)
    lose_manifest(step := f"{url}/step_00000001.{db_type}")
    left = keys(step)
    with pytest.raises(blobnet.CorruptDBError, match="manifest is missing"):
        blobnet.Checkpointer(url).restore()
    drivers.at(url, "minidb").clear_unfinished(url, lambda name: True)
    assert keys(step) == left != []


def test_a_db_without_its_manifest_is_not_added_to_but_can_be_replaced(url):
    blobnet.save(db := f"{url}/db", at(1))
    lose_manifest(db)
    with pytest.raises(blobnet.CorruptDBError, match="manifest is missing"):
        drivers.at(db, "minidb").append(db)
    blobnet.save(db, at(2))
    assert_same(blobnet.load(db), at(2))
    assert len(keys(db)) == 2


def test_what_the_first_release_stored_is_damaged_without_its_manifest(tmp_path, db_type):
    shutil.copytree(DATA / f"format_1/store/nested.{db_type}", "db")
    lose_manifest(db := f"file://{tmp_path}/db")
    with pytest.raises(blobnet.CorruptDBError, match="manifest is missing"):
        blobnet.load(db, db_type=db_type)


def test_a_folder_of_other_things_is_no_db(url):
    put(f"{url}/db/notes.txt", b"mine")
    with pytest.raises(FileNotFoundError):
        blobnet.load(f"{url}/db")


@pytest.mark.filterwarnings("error")
def test_a_kill_after_any_request_leaves_whole_steps_and_litter_that_is_cleared(
    tmp_path, db_type, monkeypatch
):
    """Each change that a save, a rollback and pruning make is followed by a copy of the store."""
    copies = (f"copy{n}" for n in itertools.count())
    one_at_a_time = threading.Lock()

    def copying(method):
        def call(*arguments):
            with one_at_a_time:
                method(*arguments)
                if os.path.exists("run"):
                    shutil.copytree("run", next(copies))

        return call

    with monkeypatch.context() as patch:
        for name in ("put", "put_over", "copy", "delete"):
            patch.setattr(store.Store, name, copying(getattr(store.Store, name)))
        save_steps(url := f"file://{tmp_path}/run", db_type, 1, 2, 3, keep=2)
        with blobnet.Checkpointer(url, background=False) as run:
            run.restore(step=2)
            run.save(3, at(3))
    left = list(tmp_path.glob("copy*"))
    assert len(left) > 20
    for url in (f"file://{folder}" for folder in left):
        run = blobnet.Checkpointer(url)
        for step in run.steps():
            assert_same(run.restore(step=step).state, at(step))
        save_steps(url, db_type, 9, keep=1)
        names = {key.partition("/")[0] for key in keys(url) if ".abandoned" not in key}
        assert names == {f"step_00000009.{db_type}"}
