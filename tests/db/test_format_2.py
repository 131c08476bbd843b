"""Steps with patches, as version 2 wrote them. They are never written again."""

import shutil

import numpy as np
import pytest

import blobnet
from blobnet.db.format import seal
from support.storage import DATA, assert_same, records_of
from support.tables import added_by, save_steps

FILES = DATA / "format_2"


def state_at(step):
    rows, vector = np.arange(1200, dtype="f4").reshape(2, 150, 4), np.arange(2100, dtype="i2")
    for earlier in range(1, step + 1):
        rows[:, earlier::70], vector[earlier::700], vector[0] = -earlier, -earlier, earlier
    return {"rows": rows, "vector": vector, "step": step}


@pytest.mark.parametrize(
    "location",
    [
        FILES / "patched.shards",
        FILES / "patched_compressed.shards",
        f"file://{FILES}/patched_in_a_store.shards",
    ],
    ids=["plain", "compressed", "store"],
)
def test_a_step_with_patches_opens_whole(location):
    assert blobnet.verify(location).has_checksums
    assert_same(blobnet.load(location), state_at(3))


def test_a_run_goes_on_from_it():
    shutil.copytree(FILES / "patched.shards", "run/step_00000003.shards")
    assert_same(save_steps([state_at(4)]).restore(step=4).state, state_at(4))
    assert added_by("run/step_00000004.shards") < 2000


def test_a_run_of_version_1_goes_on_with_patches():
    shutil.copytree(DATA / "format_1/nested.shards", "run/step_00000001.shards")
    run = save_steps([state_at(2), state_at(3)])
    assert_same(run.restore(step=3).state, state_at(3))
    assert "model" in run.restore(step=1).state


def test_only_what_the_first_release_cannot_read_says_that_it_is_of_version_2():
    blobnet.save("plain", {"w": np.ones(3), "as": ["as", 1]})
    blobnet.save("everyday", {"w": np.ones(3), "seen": {1}})
    save_steps([state_at(1), state_at(2)])
    manifests = (f"run/step_0000000{step}.shards/manifest.blobnet" for step in (1, 2))
    versions = [
        {seal.unpack(value)[2] for _, value in records_of(path)}
        for path in ("plain", "everyday", *manifests)
    ]
    assert versions == [{1}, {2}, {1}, {2}]
