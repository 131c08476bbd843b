"""With `reuse_unchanged`, a step costs what changed."""

import os
import random
import shutil
import time
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blobnet
from blobnet.db.proto.blob_pb2 import SerializationOptions
from blobnet.db.shards import part_plan, parts
from support import cli
from support.power import power_cuts
from support.processes import started
from support.ranks import on_ranks
from support.storage import assert_same
from support.tables import added_by, files_in, reusing, save_steps, space_of, table_at

pytestmark = pytest.mark.slow

LARGE = {f"w{n}": np.full(400_000, n, np.float32) for n in range(3)}


def tables(steps, **size):
    return [{"table": table_at(step, **size), "small": np.arange(3)} for step in steps]


def newest(run="run"):
    return max(Path(run).glob("step*"))


@pytest.mark.parametrize("shape", [(100_000,), (1000, 256)])
def test_when_a_skewed_hundredth_of_the_rows_changes_a_step_adds_under_a_twentieth(shape):
    rng = np.random.default_rng(0)
    table, by_rank = rng.random(shape, np.float32), rng.permutation(rows := shape[0])
    chances = np.log(np.arange(1, rows + 1))
    added, most_space, most_files = [], 0, 0
    with reusing(keep=2) as run:
        for step in range(201):
            drawn = np.argpartition(chances - rng.gumbel(size=rows), rows // 100)[: rows // 100]
            table[by_rank[drawn]] += 1
            run.save(step, {"table": table})
            added.append(added_by(newest()))
            most_space = max(most_space, space_of("run"))
            most_files = max(most_files, len(os.listdir(newest())))
    assert np.mean(added[1:]) < 0.05 * table.nbytes
    assert most_space < 3 * table.nbytes
    assert most_files < 25
    assert_same(run.restore().state, {"table": table})


def test_rows_that_change_at_every_step_never_make_a_full_one():
    table = table_at(0)
    with reusing(keep=1) as run:
        for step in range(30):
            table[::10] += 1
            before = files_in("run")
            run.save(step, {"table": table})
            assert step == 0 or max(before, key=before.get) in files_in("run")
    assert_same(run.restore().state, {"table": table})


@pytest.mark.parametrize(
    "lay_out",
    [
        lambda x: x.reshape(10, 200, 8),
        lambda x: x.reshape(1, -1),
        lambda x: x.reshape(2000, 8, 1),
        lambda x: x[:, ::-2],
        np.asfortranarray,
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.int64) << 40,
        lambda x: x.astype(np.complex64),
        lambda x: x.astype(ml_dtypes.bfloat16)[:, :7],
        lambda x: x < 0,
    ],
)
@pytest.mark.parametrize("compress", [False, True])
def test_arrays_of_any_axes_strides_and_type_are_patched(lay_out, compress):
    states = [{"w": lay_out(table_at(step))} for step in range(3)]
    run = save_steps(states, compress=compress)
    assert len(os.listdir(newest())) == 4
    assert added_by(newest()) < 0.1 * states[0]["w"].nbytes
    for step, state in enumerate(states, 1):
        native = np.ascontiguousarray(state["w"], state["w"].dtype.newbyteorder("="))
        assert_same(run.restore(step=step).state, {"w": native})


def test_any_change_of_bits_counts_and_a_nan_that_stays_does_not(url):
    bits = np.zeros((5000, 4), np.uint32)
    bits[::2] = 0x7FC00000
    with reusing(url) as run:
        for step, change in enumerate([0, 0, 1 << 31, 1, 1 << 31, 0], 1):
            bits[step : step + 2, 1] ^= np.uint32(change)
            run.save(step, {"w": bits.view(np.float32)})
            assert_same(run.restore().state, {"w": bits.view(np.float32)})
    assert [step["added"] < 300 for step in cli.report("ls", url)["steps"]] == [0, 1, 1, 1, 1, 1]


def test_a_nan_in_a_patch_is_noticed_and_stays_counted_after_a_restart():
    table = table_at(0)
    run = save_steps([{"w": table}], keep=1)
    table[7, 0] = np.nan
    with pytest.warns(RuntimeWarning, match="NaN has appeared in 'w'"):
        save_steps([{"w": table}], keep=1)
    with pytest.warns(RuntimeWarning, match="Step 1 is the last sound one"):
        save_steps([{"w": table}], keep=1)
    assert run.steps() == [1, 3]
    assert added_by(newest()) < 1000


def test_dense_training_reads_nothing_of_the_last_step(monkeypatch):
    monkeypatch.delattr(parts.Parts, "base")
    rng = np.random.default_rng(0)
    run = save_steps({"w": rng.random((2000, 300)), "b": rng.random(3)} for _ in range(5))
    assert run.steps() == [1, 2, 3, 4, 5]


def test_a_table_that_grows_adds_little_more_than_its_new_rows():
    table = table_at(0, rows=330_000)
    run = save_steps([{"w": table[:320_000]}, {"w": table}])
    assert added_by(newest()) < 0.12 * table.nbytes
    assert_same(run.restore().state, {"w": table})


def test_no_copy_of_the_state_is_kept_to_compare_with():
    table = table_at(0, rows=1_000_000)
    with reusing() as run:
        for step in range(3):
            table[step::100] += 1
            tracemalloc.start() if step == 2 else None
            run.save(step, {"w": table})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * table.nbytes


def test_a_step_can_be_copied_alone_and_any_other_deleted():
    run = save_steps(states := tables(range(5)))
    shutil.copytree("run/step_00000004.shards", "copy")
    for step in (1, 2, 4):
        shutil.rmtree(f"run/step_0000000{step}.shards")
    assert_same(blobnet.load("copy"), states[3])
    assert_same([run.restore(step=step).state for step in (3, 5)], [states[2], states[4]])


@pytest.fixture(scope="module")
def patched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patched")
    shapes = {"cube": (40, 50, 8), "vector": (-1,)}
    states = [
        {k: table_at(step).reshape(shape) for k, shape in shapes.items()} for step in range(4)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(part_plan, "SMALLEST_CUT", 20_000)
        save_steps(states, folder)
    return newest(folder), states[-1]


@given(st.slices(40), st.slices(50), st.slices(8), st.slices(16_000))
def test_open_reads_any_slice_of_a_patched_array(patched, a, b, c, run):
    step, state = patched
    with blobnet.open(step) as stored:
        assert np.array_equal(stored["cube"][a, b, c], state["cube"][a, b, c])
        assert np.array_equal(stored["vector"][run], state["vector"][run])


def test_a_patched_array_fills_a_template_of_any_strides(patched):
    step, state = patched
    live = {"cube": np.zeros((40, 50, 8), np.float32, "F"), "vector": np.zeros(32_000, "f4")[::2]}
    blobnet.load(step, into=live)
    assert all(np.array_equal(live[name], state[name]) for name in state)


def test_the_command_lists_compares_converts_and_salvages_such_steps():
    save_steps(states := tables(range(3)))
    added = [step["added"] for step in cli.report("ls", "run")["steps"]]
    assert added == pytest.approx([64_024, 670, 670], abs=300)
    assert "added" in cli.run("ls", "run").stdout
    cli.run("convert", newest(), "plain.minidb")
    assert_same(blobnet.load("plain.minidb"), states[2])
    cli.run("diff", newest(), "plain.minidb")
    assert "table" in cli.run("diff", newest(), "run/step_00000002.shards", status=1).stdout
    [patch] = [file for file in newest().glob("part*") if file.stat().st_nlink == 1]
    patch.write_bytes(patch.read_bytes()[:-1] + b"\x00")
    report = cli.report("verify", newest(), "--salvage", "rest.minidb", status=1)
    assert [fault["blob"] for fault in report["damaged"]] == ["table"]
    assert_same(blobnet.load("rest.minidb"), {"small": np.arange(3)})


def flip(data, chance):
    at = chance.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :]


@pytest.mark.parametrize(
    "harm", [flip, lambda data, chance: data[: chance.randrange(len(data))], lambda *_: None]
)
def test_damage_to_any_file_is_refused_and_makes_the_next_step_a_full_one(harm):
    save_steps(tables(range(3)), "whole")
    chance, [state] = random.Random(0), tables([3])
    for name in os.listdir(newest("whole")) * 4:
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("whole", "run")
        file = newest() / name
        data = harm(file.read_bytes(), chance)
        file.unlink() if data is None else file.write_bytes(data)
        with pytest.raises(blobnet.CorruptDBError):
            blobnet.load(newest())
        with pytest.warns(UserWarning, match="written in full"):
            save_steps([state])
        assert all(file.stat().st_nlink == 1 for file in newest().iterdir())
        assert_same(blobnet.load(newest()), state)


def test_damage_between_two_saves_of_one_writer_is_found():
    with reusing(background=True) as run:
        run.save(1, LARGE)
        run.wait()
        file = next(newest().glob("part*"))
        file.write_bytes(flip(file.read_bytes(), random.Random(0)))
        run.save(2, LARGE)
        with pytest.warns(UserWarning, match="written in full"):
            run.wait()
    assert_same(run.restore(step=2).state, LARGE)


def test_a_kill_leaves_every_step_whole():
    script = """
        from support.tables import reusing, table_at
        with reusing(keep=2) as run:
            for step in range(max(run.steps(), default=0) + 1, 10**6):
                run.save(step, {"table": table_at(step)})
                print(step, flush=True)
    """
    chance, run = random.Random(0), blobnet.Checkpointer("run")
    for _ in range(4):
        with started(script) as saver:
            lines = [saver.stdout.readline() for _ in range(2)]
            time.sleep(chance.uniform(0, 0.1))
            saver.kill()
            acknowledged = int([*lines, *saver.stdout][-1])
        assert run.steps()[-1] in (acknowledged, acknowledged + 1)
        for step in run.steps():
            assert_same(run.restore(step=step).state, {"table": table_at(step)})


@pytest.mark.parametrize("earlier", [2, 17], ids=["patching", "merging"])
def test_a_power_cut_never_loses_an_acknowledged_step(earlier):
    def save(steps):
        return lambda: save_steps(tables(steps), "disk/run", keep=1)

    save(range(1, earlier + 1))()
    shutil.move("disk/run", "before")
    for returned in power_cuts(lambda: shutil.copytree("before", "disk/run"), save([earlier + 1])):
        run = blobnet.Checkpointer("after/run")
        assert run.steps()[-1] in ([earlier + 1] if returned else [earlier, earlier + 1])
        assert_same([run.restore(step=step).state for step in run.steps()], tables(run.steps()))


def test_ranks_patch_their_slices_and_shared_tables_and_another_number_goes_on():
    script = """
        from support.tables import reusing, table_at
        start, stop = 6000 * rank // size, 6000 * (rank + 1) // size
        with reusing(background=True) as run:
            for step in range(first := int(sys.argv[1]), first + 20):
                table = table_at(step, rows=6000)
                state = {f"shared{n}": table + n for n in range(3)}
                state["sliced"] = blobnet.Slice(table[start:stop], start, 6000)
                run.save(step, state | {"own": blobnet.PerRank(table * rank)})
        """
    for count, first in [(2, 1), (3, 21)]:
        on_ranks(count, script, first)
        table = table_at(first + 19, rows=6000)
        state = {f"shared{n}": table + n for n in range(3)}
        assert_same(
            blobnet.load("run"), state | {"sliced": table, "own": [table * n for n in range(count)]}
        )
        assert added_by(newest()) < 0.02 * (4 + count) * table.nbytes


def counting_net(**arguments):
    init, net = blobnet.Net(), blobnet.Net()
    init.ConstantFill([], "table", shape=[5000, 8], value=1.1)
    init.ConstantFill([], "step", shape=[1], value=0, dtype=10)
    net.Iter("step", "step")
    row = net.GaussianFill([], "row", shape=[1, 8], random_seed=1)
    net.ScatterAssign(["table", "step", row], "table")
    if arguments:
        net.Checkpoint(
            ["step", "table"], [], db="run/step_%08d.shards", db_type="shards", **arguments
        )
    return net, init


@pytest.mark.parametrize("by_operator", [False, True])
def test_train_and_the_checkpoint_operator_patch_too_and_resume_exactly(by_operator):
    for until in (3, 6):
        if by_operator:
            ws = blobnet.train(*counting_net(reuse_unchanged=True), until=until)
        else:
            with reusing() as run:
                ws = blobnet.train(*counting_net(), until=until, checkpoint=run)
    assert_same(ws["table"], blobnet.train(*counting_net(), until=6)["table"])
    assert_same(blobnet.load(newest())["table"], ws["table"])
    assert space_of("run") < 1.2 * ws["table"].nbytes


def test_an_array_that_is_stored_rounded_is_compared_rounded():
    options = SerializationOptions(options=[{"float_format": "FLOAT_BFLOAT16"}])
    net, init = counting_net(reuse_unchanged=True, options=options.SerializeToString())
    (ws := blobnet.Workspace()).run(init)
    for _ in range(3):
        ws.run(net)
    assert added_by(newest()) < 2000
    rounded = ws["table"].astype(ml_dtypes.bfloat16).astype(np.float32)
    assert_same(blobnet.load(newest())["table"], rounded)


@pytest.mark.parametrize(("count", "size"), [(20, 50_000), (200, 5_000), (1000, 500)])
def test_when_one_tensor_in_twenty_changes_a_step_adds_little(count, size):
    rng = np.random.default_rng(0)
    state = {f"layer{n}/weight": rng.random(size, np.float32) for n in range(count)}
    save_steps([state])
    spaces = [space_of("run")]
    for _ in range(12):
        for name in rng.choice(list(state), count // 20, replace=False):
            state[name] += 1
        run = save_steps([state])
        spaces.append(space_of("run"))
    assert max(np.diff(spaces)) <= 0.15 * spaces[0]
    for step in sorted(Path("run").iterdir())[:-1]:
        shutil.rmtree(step)
    assert_same(run.restore().state, state)
    assert space_of("run") < 2.2 * spaces[0]


def test_a_change_in_a_tensor_of_a_few_long_rows_adds_little():
    old = np.zeros((2, 2, 1_500_000), np.float32)
    new = old.copy()
    new[1, 0, 7] = 1
    run = save_steps([{"w": old}, {"w": new}])
    assert space_of("run") < 1.1 * old.nbytes
    assert_same(run.restore().state, {"w": new})


def test_pruning_never_harms_a_step_that_shares_parts():
    states = [LARGE | {"step": np.full(3, step)} for step in range(5)]
    run = save_steps(states, keep=2)
    assert [run.restore(step=step).state["step"][0] for step in run.steps()] == [3, 4]
    assert space_of("run") < 1.01 * 3 * 1_600_000


def test_equal_bytes_of_another_type_or_shape_are_not_reused():
    states = [
        {"w": np.zeros(shape, kind)} for shape, kind in [(6, "f4"), (6, "i4"), ((2, 3), "i4")]
    ]
    run = save_steps(states)
    assert_same([run.restore(step=step).state for step in run.steps()], states)


def test_where_links_cannot_be_made_parts_are_written(monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    assert_same(save_steps([LARGE, LARGE]).restore(step=2).state, LARGE)


@pytest.mark.parametrize("stranger", [b"<!DOCTYPE html><html></html>", None])
def test_a_part_that_has_become_something_else_does_not_fail_the_next_step(stranger):
    save_steps([LARGE])
    (part := next(newest().glob("part*"))).unlink()
    part.mkdir() if stranger is None else part.write_bytes(stranger)
    with pytest.warns(UserWarning, match="written in full"):
        save_steps([LARGE])
    assert_same(blobnet.load(newest()), LARGE)


@pytest.mark.parametrize("large", [lambda data: data, lambda data: np.frombuffer(data, np.uint8)])
def test_small_arrays_do_not_keep_the_stale_bytes_beside_them(large):
    rng, small = np.random.default_rng(0), {f"s{n}": np.zeros(8) for n in range(20)}

    def states():
        for name in small:
            small[name] += 1
            yield {f"{name}b": large(rng.bytes(3000)) for name in small} | dict(
                sorted(small.items())
            )

    save_steps(states(), keep=1)
    assert space_of("run") < 1.3 * 20 * 3000


def test_the_number_of_files_stays_bounded_as_many_small_arrays_change_in_turn():
    state = {f"w{n}": np.zeros(100) for n in range(160)}
    with reusing(keep=1) as run:
        for step, array in enumerate(state.values()):
            array += 1
            run.save(step, state)
    assert len(os.listdir(newest())) < 90
    assert_same(run.restore().state, state)


def test_a_state_whose_size_wavers_is_still_cut_in_the_same_places(monkeypatch):
    monkeypatch.setattr(part_plan, "SMALLEST_CUT", 4096)
    table = table_at(0, rows=(1 << 15) - 10)
    save_steps({"table": table, "buffer": np.zeros(size, np.uint8)} for size in (1, 2000))
    assert added_by(newest()) < 0.02 * table.nbytes
