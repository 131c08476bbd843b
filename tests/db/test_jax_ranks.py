"""The processes of jax.distributed save one checkpoint, and any number of them restores it."""

import contextlib
import signal
from pathlib import Path

import numpy as np
import pytest

import blobnet
from support.ranks import on_jax

pytestmark = pytest.mark.slow

pytest.importorskip("optax")

START = """
    import shutil, signal
    from jax.experimental.multihost_utils import sync_global_devices as barrier
    from support.jax_states import *

    def note(name, value):
        tell({name: value})

    def restore_assortment(path, mesh, *axes):
        wanted = assortment(mesh, *axes)
        return differences(blobnet.load(path, into=assortment(mesh, *axes, scale=0)), wanted)

    def resume(mesh, folder):
        if rank == 0:
            shutil.copytree("killed", folder)
        barrier("copied")
        with blobnet.Checkpointer(folder, every=4) as run:
            return Training(mesh).run(run, 20)
"""

FIRST = """
    mesh = mesh_of(2)
    state = assortment(mesh)
    blobnet.save("assortment", state)
    note("same mesh", restore_assortment("assortment", mesh))
    note("other axes", restore_assortment("assortment", mesh, "y", "x"))
    note("explicit", restore_assortment("assortment", mesh_of(1, AxisType.Explicit)))
    note("reversed", restore_assortment("assortment", mesh_of(2, devices=jax.devices()[::-1])))
    placed = {name: x for name, x in state.items() if x.committed}
    found = blobnet.load("assortment", names=placed, into=jax.tree.map(outline, placed))
    note("outlines", differences(found, placed))

    own = {"rows": state["rows"], "key": blobnet.PerRank(jax.random.key(rank))}
    own["part"] = blobnet.Slice(
        spread(GRID[6 * rank :][:6], mesh_of(devices=jax.local_devices()), None, "x"), 6 * rank, 12
    )
    blobnet.save("own", own)
    own["key"], part = blobnet.PerRank(jax.random.key(9)), own["part"].array
    own["part"].array = part * 0
    blobnet.load("own", into=own)
    note("own key", numbers(own["key"].value).tolist())
    note("own part", differences([own["part"].array], {0: part}))

    tall = np.arange(1 << 22, dtype=np.float32)
    blobnet.save("tall", {"w": (w := spread(tall, mesh, "x"))})
    read = lambda: int(open("/proc/self/io").read().split()[1])
    blobnet.load("tall", into={"w": w})
    before = read()
    blobnet.load("tall", into={"w": w})
    note("share read", (read() - before) / tall.nbytes)

    with blobnet.Checkpointer("masks") as run, warnings.catch_warnings(record=True) as alarms:
        for step, axis in enumerate("xy"):
            run.save(step, {"mask": spread(GRID * np.nan, mesh, axis)})
        run.wait()
    note("alarms", [str(x.message) for x in alarms if "NaN" in str(x.message)])

    replicated = {"w": state["replicated"]}
    if rank == 0:
        with blobnet.Checkpointer("alone") as run:
            run.save(1, replicated)
    barrier("saved alone")
    found = blobnet.Checkpointer("alone").restore({"w": replicated["w"] * 0})
    note("alone", differences(found.state, replicated))

    note("plain file", failure_of(blobnet.save, "plain", state, "minidb"))
    note("plain run", failure_of(blobnet.Checkpointer("plain run", db_type="lmdb").save, 1, state))
    with blobnet.Checkpointer("rivals") as run:
        note("rival runs", failure_of(run.save, 1, replicated))
    note("rival files", failure_of(blobnet.save, "rival", {"key": jax.random.key(rank)}))
    note("elsewhere", failure_of(blobnet.save, "elsewhere", {"w": state["on two devices"]}))
    for name, device in {"unmarked": None, "unmarked, committed": jax.local_devices()[0]}.items():
        local = jax.device_put(np.float32(rank), device)
        note(name, failure_of(blobnet.save, "unmarked", {"w": state["rows"], "local": local}))
    with blobnet.Checkpointer("forgotten") as run:
        run.save(1, (state["rows"],))
        run.restore((state["rows"],))
        note("forgotten", failure_of(run.save, 2, (state["rows"],)))

    from blobnet.db.ranks import hub
    patience, hub._PATIENCE = hub._PATIENCE, 0.2
    if rank == 0:
        note("lonely file", failure_of(blobnet.save, "lonely", state))
        note("lonely run", failure_of(blobnet.Checkpointer("lonely run").save, 1, state))
    hub._PATIENCE = patience
    barrier("refused")

    training = Training(mesh)
    with blobnet.Checkpointer("unbroken", every=4) as run:
        note("unbroken", training.run(run, 20))

    def preempt(step):
        if (step, rank) == (5, 1):
            signal.raise_signal(signal.SIGTERM)

    with blobnet.Checkpointer("preempted", every=100, preemptible=True) as run:
        note("preempted", training.run(run, 20, preempt))
    with blobnet.Checkpointer("preempted", every=100) as run, compilations() as compiled:
        note("after preemption", training.run(run, 20))
        note("compiled", compiled)

    def die(step):
        # Step 8 is durable, and step 12 is being written.
        if step == 12:
            barrier("dying")
            os.kill(os.getpid(), signal.SIGKILL)

    with blobnet.Checkpointer("killed", every=4) as run:
        training.run(run, 20, die)
"""

ALONE = """
    note("assortment", restore_assortment("assortment", mesh_of(2), "y", "x"))
    blobnet.save("of one process", assortment(mesh_of(2)))
    blobnet.save("shards of one process", assortment(mesh_of(2)), "shards")
    note("resumed", resume(mesh_of(2), "on one"))
"""

AGAIN = """
    note("file", restore_assortment("of one process", mesh_of(1)))
    note("shards", restore_assortment("shards of one process", mesh_of(1)))
    note("resumed", resume(mesh_of(2), "on two"))
    note("on another mesh", resume(mesh_of(4), "on another mesh"))
"""

THREE = """
    note("assortment", restore_assortment("assortment", mesh_of(1)))
    note("resumed", resume(mesh_of(1), "on three"))
    state = assortment(mesh_of(1))
    blobnet.save("of three", state)
    note("of three", restore_assortment("of three", mesh_of(3)))
"""


def merged(told):
    return [{name: value for note in notes for name, value in note.items()} for notes in told]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("jax")


@pytest.fixture(scope="module")
def first(folder):
    with contextlib.chdir(folder):
        told, done = on_jax(2, START + FIRST, check=False)
    errors = "\n".join(process.stderr for process in done)
    assert -signal.SIGKILL in [process.returncode for process in done], errors
    return merged(told)


@pytest.fixture(scope="module")
def alone(folder, first):
    with contextlib.chdir(folder):
        return merged(on_jax(1, START + ALONE, devices=4))


@pytest.fixture(scope="module")
def again(folder, alone):
    with contextlib.chdir(folder):
        return merged(on_jax(2, START + AGAIN))


@pytest.fixture(scope="module")
def three(folder, first):
    with contextlib.chdir(folder):
        return merged(on_jax(3, START + THREE, devices=1))


def each(job, name):
    return [notes[name] for notes in job]


@pytest.mark.parametrize("onto", ["same mesh", "other axes", "explicit", "reversed", "outlines"])
def test_every_kind_of_array_is_restored_onto_the_templates_sharding(first, onto):
    assert each(first, onto) == [[], []]


def test_a_checkpoint_goes_from_any_number_of_processes_to_any_other(alone, again, three):
    assert each(alone, "assortment") == [[]]
    assert each(again, "file") == each(again, "shards") == [[], []]
    assert each(three, "assortment") == each(three, "of three") == [[], [], []]


def test_a_plain_process_loads_the_whole_arrays(folder, first):
    from support.jax_states import GRID

    loaded = blobnet.load(folder / "assortment")
    for name in ("rows", "tiles", "columns with replicas", "on two devices", "on one device"):
        assert np.array_equal(loaded[name], GRID)
    assert loaded["keys"].shape == (12,)
    assert np.array_equal(blobnet.load(folder / "own")["part"], GRID)


def test_replicas_are_written_once_and_each_process_reads_only_its_boxes(folder, first):
    assert sum(part.stat().st_size for part in (folder / "tall").iterdir()) < 1.01 * (4 << 22)
    assert all(0.5 <= share < 0.55 for share in each(first, "share read"))


def test_a_processs_own_arrays_stand_beside_global_ones(first):
    assert each(first, "own key") == [[0, 0], [0, 1]]
    assert each(first, "own part") == [[], []]


def test_more_replicas_of_a_mask_of_nans_are_no_divergence(first):
    assert each(first, "alarms") == [[], []]


def test_process_0_can_save_a_replicated_state_alone(folder, first):
    assert each(first, "alone") == [[], []]
    assert [step.name for step in Path(folder, "alone").iterdir()] == ["step_00000001.minidb"]


def test_killed_processes_resume_with_the_same_bits(first, again):
    for (start, *resumed), (_, *unbroken) in zip(
        each(again, "resumed"), each(first, "unbroken"), strict=True
    ):
        assert start in (8, 12)
        assert resumed == unbroken


def test_other_meshes_and_numbers_of_processes_agree_within_rounding(first, alone, again, three):
    for start, _, weights in [
        *each(alone + three, "resumed"),
        *each(again, "on another mesh"),
    ]:
        assert start in (8, 12)
        np.testing.assert_allclose(weights, first[0]["unbroken"][2], atol=1e-5)


def test_sigterm_to_one_process_stops_all_at_a_saved_step(first):
    assert [reached for _, reached, _ in each(first, "preempted")] == [6, 6]
    assert each(first, "after preemption") == [[6, *first[0]["unbroken"][1:]]] * 2


def test_a_restored_state_compiles_nothing_again(first):
    assert each(first, "compiled") == [[], []]


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        ("plain file", "db_type='shards'"),
        ("plain run", "db_type='shards'"),
        ("unmarked", "PerRank"),
        ("unmarked, committed", "PerRank"),
        ("forgotten", "state = found.state"),
    ],
)
def test_a_mistake_is_an_error_with_its_fix_on_every_process(first, mistake, fix):
    assert all(fix in (error or "") for error in each(first, mistake))


@pytest.mark.parametrize("mistake", ["rival runs", "rival files", "elsewhere"])
def test_of_processes_that_each_save_by_themselves_the_second_is_refused(first, mistake):
    [error] = filter(None, each(first, mistake))
    assert "db_type='shards'" in error


@pytest.mark.parametrize("mistake", ["lonely file", "lonely run"])
def test_process_0_does_not_wait_for_ever_to_save_a_sharded_state_alone(first, mistake):
    assert "Make the call on every rank" in first[0][mistake]
