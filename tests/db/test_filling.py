"""Live arrays are filled from the file, with no second copy, and only once all is checked."""

import os
import tracemalloc

import numpy as np
import pytest

import blobnet
from blobnet.db.records import catalog
from support.storage import assert_same, files_of

KINDS = ["minidb", "lmdb", "shards"]


@pytest.fixture(autouse=True)
def _even_for_small_dbs(monkeypatch):
    monkeypatch.setattr(catalog, "_WORTH_AN_INDEX", 0)
    monkeypatch.setattr("blobnet.db.state.saved._MOST_HELD", 0)


def state(value, rows=1500):
    shape = (rows, 1000)
    return {
        "first": np.full(shape, value, "f4"),
        "layers": [np.full(shape, value, "f4").T, np.full((rows, 2000), value, ">f4")[:, ::2]],
        "ids": np.full(5, value),
        "step": value,
    }


def flip_the_last_value(location, value):
    for file in reversed(files_of(location)):
        data = bytearray(file.read_bytes())
        if (at := data.rfind(np.full(9, value, "f4").tobytes())) >= 0:
            data[at] ^= 1
            file.write_bytes(data)
            return


@pytest.mark.parametrize("db_type", KINDS)
@pytest.mark.parametrize("into", ["state", "workspace"])
def test_no_second_copy_is_made(db_type, into):
    saved = {str(n): np.full((3000, 1000), n + 1, "f4") for n in range(6)}
    blobnet.save("db", saved, db_type)
    live = {name: np.zeros((1000, 3000), "f4").T for name in saved}
    live = blobnet.Workspace(live) if into == "workspace" else live
    blobnet.set_num_threads(2)
    tracemalloc.start()
    try:
        blobnet.load("db", into=live)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        blobnet.set_num_threads(None)
    assert peak < saved["0"].nbytes
    assert all(np.array_equal(live[name], array) for name, array in saved.items())


@pytest.mark.parametrize("db_type", KINDS)
def test_arrays_of_any_layout_are_filled_where_they_are(db_type):
    saved, live = state(1), state(0)
    saved["layers"][0][:] = np.arange(1500)
    arrays = [live["first"], *live["layers"], live["ids"]]
    blobnet.save("db", saved, db_type, compress=db_type == "lmdb")
    blobnet.load("db", into=live)
    wanted = [saved["first"], *saved["layers"], saved["ids"]]
    assert all(map(np.array_equal, arrays, wanted))


@pytest.mark.parametrize("db_type", KINDS)
def test_damage_in_the_last_chunk_changes_nothing_and_a_run_falls_back(db_type):
    with blobnet.Checkpointer("run", db_type=db_type) as run:
        for step in (1, 2):
            run.save(step, state(step) | {"data": blobnet.batches(9, 1, seed=step)})
    flip_the_last_value(newest := f"run/step_00000002.{db_type}", 2)
    live = state(0) | {"data": blobnet.batches(9, 1)}
    with pytest.raises(blobnet.CorruptDBError):
        blobnet.load(newest, into=live)
    assert live.pop("data").state_dict()["seed"] == 0
    assert_same(live, state(0))
    with pytest.warns(UserWarning, match="Passing over step 2"):
        assert run.restore(live | {"data": None}).step == 1
    assert live["first"].min() == live["layers"][1].max() == 1


def test_a_models_hooks_are_undone_when_damage_shows_later():
    torch = pytest.importorskip("torch")

    def build(value):
        model = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(300, 300))
        for parameter in model.parameters():
            torch.nn.init.constant_(parameter, value if parameter.ndim > 1 else -value)
        return model

    blobnet.save("db", build(2))
    flip_the_last_value("db", 2)
    with pytest.raises(blobnet.CorruptDBError, match=r"1\.weight"):
        blobnet.load("db", into=(live := build(1)))
    torch.testing.assert_close(live.state_dict(), build(1).state_dict())


class Meddler:
    """Objects take their state after the check, and before arrays are filled."""

    def __init__(self, meddle=None):
        self.meddle = meddle

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        meddle, self.meddle = self.meddle, None
        meddle and meddle()


@pytest.mark.parametrize("db_type", ["minidb", "shards"])
@pytest.mark.parametrize("how", ["cut", "overwritten"])
def test_a_file_that_changes_in_mid_fill_gives_an_error_that_says_what_is_left(db_type, how):
    with blobnet.Checkpointer("run", db_type=db_type) as run:
        for step in (1, 2):
            run.save(step, state(step) | {"object": Meddler()})
    newest = f"run/step_00000002.{db_type}"

    def meddle():
        if how == "cut":
            os.truncate(max(files_of(newest), key=os.path.getsize), 5 << 20)
        else:
            flip_the_last_value(newest, 2)

    with pytest.raises(blobnet.CorruptDBError, match="now hold a mix of values"):
        run.restore(state(0) | {"object": Meddler(meddle)})


@pytest.mark.parametrize("db_type", KINDS)
def test_a_save_over_the_db_in_mid_fill_does_no_harm(db_type):
    blobnet.save("db", state(1) | {"object": Meddler()}, db_type)
    live = state(0) | {"object": Meddler(lambda: blobnet.save("db", state(2), db_type))}
    assert blobnet.load("db", into=live)["first"].max() == 1


def test_from_a_store_what_fits_in_memory_is_downloaded_once(s3, proxy):
    blobnet.save(f"{s3}/db", {"w": (w := np.ones(1 << 20, "f4"))})
    proxy.seen.clear()
    assert blobnet.load(f"{s3}/db", into={"w": np.zeros_like(w)})["w"].all()
    assert sum(size for _, size in proxy.seen) < 1.1 * w.nbytes


def test_a_container_or_an_object_in_two_places_never_takes_the_last_value_for_both():
    blobnet.save("db", {"params": {"w": np.ones(2)}, "average": {"w": np.full(2, 2.0)}})
    shared = {"w": np.zeros(2)}
    assert_same(blobnet.load("db", into={"params": shared, "average": shared}), blobnet.load("db"))
    blobnet.save("db", [np.random.default_rng(1), np.random.default_rng(2)])
    with pytest.raises(blobnet.Error, match="is tied, but not in the db"):
        blobnet.load("db", into=[np.random.default_rng()] * 2)


def test_training_on_without_the_replacement_of_an_immutable_state_is_warned_of():
    with blobnet.Checkpointer("run") as run:
        run.save(1, (1.5,))
        assert run.restore((0.0,)).state == (1.5,)
        run.save(2, (2.5,))
        run.restore((0.0,))
        with pytest.warns(UserWarning, match=r"tuple cannot be filled in place.*found\.state"):
            run.save(3, (1.0,))
