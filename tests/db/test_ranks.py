"""Sharded checkpoints under real MPI ranks."""

import os
import textwrap
from pathlib import Path

import numpy as np
import pytest

import blobnet
from support.ranks import on_ranks
from support.storage import assert_same, damage

pytestmark = pytest.mark.slow

STATE = """
TABLE = np.arange(3_000_000, dtype=np.float32).reshape(30_000, 100)
SHARED = {f"w{n}": np.full(300_000, n, np.float32) for n in range(8)}

def state(scale=1):
    start, stop = (len(TABLE) * n // size for n in (rank, rank + 1))
    left, right = (100 * n // size for n in (rank, rank + 1))
    return {
        "shared": {name: w * scale for name, w in SHARED.items()},
        "rows": blobnet.Slice(TABLE[start:stop] * scale, start, len(TABLE)),
        "columns": blobnet.Slice(TABLE[:, left:right] * scale, (0, left), TABLE.shape),
        "own": blobnet.PerRank({"position": (10 + rank) * scale, "seen": np.full(3, rank * scale)}),
    }

def is_restored(got):
    want = state()
    arrays = [(got[name].array, want[name].array) for name in ("rows", "columns")]
    arrays += [(got["shared"][name], w) for name, w in SHARED.items()]
    return all(np.array_equal(*pair) for pair in arrays)
"""
TABLE = np.arange(3_000_000, dtype=np.float32).reshape(30_000, 100)


def with_state(count, script, **options):
    return on_ranks(count, STATE + textwrap.dedent(script), **options)


def size_of(folder):
    return sum(file.stat().st_size for file in Path(folder).iterdir())


@pytest.mark.parametrize("count", [1, 2, 3])
def test_what_two_ranks_saved_any_number_restores(count):
    with_state(2, "blobnet.save('db', state(), 'shards')")
    told = with_state(
        count,
        """
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            got = blobnet.load("db", into=state(0))
        tell([is_restored(got), got["own"].value["position"], [str(w.message) for w in warned]])
        """,
    )
    for rank, [(is_restored, position, warned)] in enumerate(told):
        assert is_restored
        assert position == (10 + rank if count == 2 else 0)
        assert ["state['own']" in text for text in warned] == [True] * (count != 2)


def test_one_process_without_mpi_loads_it_whole_and_shared_state_is_written_once():
    with_state(2, "blobnet.save('db', state(), 'shards')")
    whole = blobnet.load("db")
    assert_same(whole["rows"], TABLE)
    assert_same(whole["columns"], TABLE)
    assert_same(whole["own"], [{"position": 10 + n, "seen": np.full(3, n)} for n in range(2)])
    assert size_of("db") < 1.01 * (2 * TABLE.nbytes + 8 * 1_200_000)
    assert blobnet.verify("db").has_checksums


def test_the_ranks_divide_the_writing_of_shared_state():
    told = with_state(
        2,
        """
        def written():
            return int(next(n for n in open("/proc/self/io") if "wchar" in n).split()[1])

        before = written() if sys.platform == "linux" else None
        blobnet.save("db", SHARED, "shards")
        tell(before is None or 0.3 < (written() - before) / (8 * 1_200_000) < 0.7)
        """,
    )
    assert told == [[True], [True]]


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's count of bytes read")
def test_a_rank_reads_little_more_than_its_slice():
    blobnet.save("db", {"rows": np.zeros((12, 1_000_000), np.float32)}, "shards")
    told = on_ranks(
        3,
        """
        def read():
            return int(next(n for n in open("/proc/self/io") if "rchar" in n).split()[1])

        own = {"rows": blobnet.Slice(np.ones((4, 1_000_000), np.float32), 4 * rank, 12)}
        blobnet.load("db", into=own)
        before = read()
        blobnet.load("db", into=own)
        tell([read() - before, float(own["rows"].array.max())])
        """,
    )
    assert all(16e6 <= read < 17e6 and largest == 0 for [(read, largest)] in told)


def test_ranks_that_disagree_all_get_an_error_that_names_the_entry():
    told = on_ranks(
        2,
        """
        ones, zeros = np.ones(3), np.zeros((2, 2))
        alike = [(key, blobnet.Slice(zeros, 2 * rank, 4)) for key in (1, "1")]
        for state in [
            {"a": ones, "b": {"w": ones * rank}},
            {"w": np.ones(3 + rank)},
            {"w": ones, "epoch": rank},
            {"w": ones} | ({"more": zeros} if rank else {}),
            {"w": blobnet.Slice(zeros, rank, 4)},
            {"w": blobnet.Slice(zeros, 2 * rank, 5)},
            {"w": blobnet.Slice(zeros + rank, 0, 2)},
            {"w": blobnet.PerRank(ones) if rank else ones},
            {"w": object() if rank else ones},
            {"k" * 300 + "a": rank, "k" * 300 + "b": 0},
            dict(alike[::-1] if rank else alike),
        ]:
            tell(failure_of(blobnet.save, "db", state, "shards"))
        tell(failure_of(blobnet.save, f"db{rank}", {"w": ones}, "shards"))
        tell(failure_of(blobnet.save, None if rank else "db", {"w": ones}, "shards"))
        tell(failure_of(blobnet.load, None if rank else ".", group=MPI.COMM_WORLD))
        tell(failure_of(blobnet.Checkpointer(f"run{rank}", db_type="shards").restore))
        tell(failure_of(blobnet.Checkpointer("run", db_type="shards").restore, step=rank or None))
        """,
    )
    causes = ["'b/w'", "float64[4]", "state['epoch']", "'more'", "more than one", "in none"]
    causes += ["different values", "PerRank", "state['w']", "ka']", "'1~1'", "db1"]
    causes += ["must be a path", "Error: ", "run1", "restoring step 1"]
    for failures in told:
        for failure, cause in zip(failures, causes, strict=True):
            assert cause in failure
    assert os.listdir() == []


def test_ranks_may_differ_in_the_order_of_keys_and_in_saving_in_the_background():
    on_ranks(
        2,
        """
        tied = np.arange(3)
        entries = [("b", tied), ("a", tied), ("c", tied), ("own", blobnet.PerRank(rank))]
        with blobnet.Checkpointer("run", db_type="shards", background=rank == 0) as run:
            run.save(1, dict(entries[::-1] if rank else entries))
        """,
    )
    state = blobnet.Checkpointer("run").restore().state
    assert_same(state, dict.fromkeys("bac", np.arange(3)) | {"own": [0, 1]})
    assert state["a"] is state["b"] is state["c"]


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("syncs", [0, 2, "all"])
def test_killing_a_rank_in_mid_save_leaves_the_old_checkpoint_whole(victim, syncs):
    blobnet.save("db", {"old": np.ones(3)}, "shards")
    _, done = with_state(
        2,
        f"""
        import itertools, signal
        from blobnet.db.drivers import filesystem
        from blobnet.db.shards import shard_writer

        def die(*_):
            os.kill(os.getpid(), signal.SIGKILL)

        count, sync, write = itertools.count(), filesystem.current.sync, shard_writer._write_parts
        if rank == {victim}:
            filesystem.current.sync = lambda path: die() if next(count) == {syncs!r} else sync(path)
            shard_writer._write_parts = lambda *arguments: die(write(*arguments))
        blobnet.save("db", state(), "shards")
        """,
        check=False,
    )
    assert done.returncode
    assert_same(blobnet.load("db"), {"old": np.ones(3)})
    blobnet.save("db", {"new": np.ones(3)}, "shards")
    assert os.listdir() == ["db"]


@pytest.mark.parametrize("background", [False, True])
def test_one_ranks_failed_write_is_raised_once_on_all_and_the_run_goes_on(background):
    told = with_state(
        2,
        f"""
        import resource
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)

        def save(step):
            run.save(step, state())
            run.wait()

        with blobnet.Checkpointer("run", db_type="shards", background={background}) as run:
            save(1)
            if rank == 1:
                resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, unlimited[1]))
            tell(failure_of(save, 2))
            resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
            save(3)
            tell(run.steps())
        """,
    )
    assert all("File too large" in failure and steps == [1, 3] for failure, steps in told)
    assert "On rank 1" in told[0][0]
    assert len(os.listdir("run")) == 2


def test_a_failure_in_the_background_comes_up_at_the_same_step_on_all_ranks():
    told = with_state(
        2,
        """
        import resource, time
        if rank == 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, -1))
        with blobnet.Checkpointer("run", db_type="shards", every=1000) as run:
            run.save(0, state())
            for step in range(1, 999):
                time.sleep(0.01 * rank)
                if failure_of(run.save, step, {}):
                    tell(step)
                    break
        """,
    )
    assert told[0] == told[1] != []


def test_ranks_agree_on_what_is_due_on_scores_and_on_preemption():
    told = on_ranks(
        2,
        """
        import signal
        state = {"w": np.ones(3)}
        options = {"every_seconds": 0 if rank else 3600, "db_type": "shards"}
        with blobnet.Checkpointer("timed", **options) as run:
            tell(run.save(1, state, score=1 if rank else None))
            run.save(1, state, score=2 if rank else None)
            tell(run.restore().score)
        options = {"every": 100, "keep": 1, "keep_best": 1, "preemptible": True}
        with blobnet.Checkpointer("run", db_type="shards", **options) as run:
            for step in range(1, 100):
                if (rank, step) == (1, 7):
                    signal.raise_signal(signal.SIGTERM)
                run.save(step, state, score=-abs(step - 3) if rank else None)
                if run.should_stop:
                    break
            tell([step, run.steps(), run.best])
            tell(failure_of(run.save, 8 + rank, state))
        """,
    )
    for due, score, stopped, failure in told:
        assert (due, score, stopped) == (True, 2, [7, [3, 7], 3])
        assert "saving step 8, but rank 1 is saving step 9" in failure


def test_all_ranks_fall_back_when_only_one_reads_the_damage():
    script = """
        state = {"own": blobnet.PerRank(np.zeros(1_000_000 * (1 + rank), np.float32))}
        with blobnet.Checkpointer("run", db_type="shards") as run:
            found = run.restore(state)
            tell(found and [found.step, float(state["own"].value[0])])
            for step in () if found else (1, 2):
                state["own"].value[:] = 10 * step + rank
                run.save(step, state)
        """
    assert on_ranks(2, script) == [[None], [None]]
    damage("run/step_00000002.shards")
    assert on_ranks(2, script) == [[[1, 10]], [[1, 11]]]


def test_a_state_that_does_not_fit_on_one_rank_changes_nothing_on_any():
    told = on_ranks(
        2,
        """
        with blobnet.Checkpointer("run", db_type="shards") as run:
            run.save(1, {"w": np.ones(3)})
            state = {"w": np.zeros(3 + rank)}
            tell([failure_of(run.restore, state), state["w"].sum()])
        """,
    )
    assert all("float64[4]" in failure and total == 0 for [(failure, total)] in told)


@pytest.mark.parametrize(
    ("ending", "group"),
    [
        ("raise ValueError('mine')", None),
        ("raise ValueError('mine')", "MPI.COMM_WORLD.Dup()"),
        ("sys.exit(0)", None),
        ("sys.exit(0)", "MPI.COMM_WORLD"),
        ("run.wait(); MPI.Finalize(); sys.exit(0)", None),
    ],
)
def test_a_rank_that_ends_early_leaves_none_waiting(ending, group):
    _, done = on_ranks(
        2,
        f"""
        with blobnet.Checkpointer("run", db_type="shards", group={group}) as run:
            for step in range(1, 5):
                if (rank, step) == (1, 3):
                    {ending}
                run.save(step, {{"w": np.ones(3)}})
        """,
        check=False,
    )
    assert done.returncode
    assert ("Rank 1 has exited" if "exit" in ending else "mine") in done.stderr
    assert blobnet.Checkpointer("run").steps() == [1, 2]


def test_a_group_may_be_only_some_of_the_ranks():
    on_ranks(
        3,
        """
        half = MPI.COMM_WORLD.Split(rank // 2)
        with blobnet.Checkpointer(f"run{rank // 2}", group=half) as run:
            run.save(1, {"who": blobnet.PerRank(rank)})
        """,
    )
    states = [blobnet.Checkpointer(f"run{n}").restore().state for n in range(2)]
    assert states == [{"who": [0, 1]}, {"who": [2]}]


def test_operators_save_shards_with_each_ranks_own_reader_and_random_stream():
    told = on_ranks(
        2,
        """
        from support.storage import write_records
        write_records(f"data{rank}", [(b"%d" % n, b"v") for n in range(9)])
        init, net, load = blobnet.Net("init"), blobnet.Net("net"), blobnet.Net("load")
        init.CreateDB([], "reader", db=f"data{rank}", db_type="minidb")
        init.ConstantFill([], "step", shape=[1], value=0, dtype=10)
        net.Iter("step", "step")
        seeded = blobnet.core.DeviceOption(0, random_seed=rank)
        net.UniformFill([], "noise", shape=[2], device_option=seeded)
        net.Checkpoint(["step", "reader"], [], db="at_%d", db_type="shards", keep=1,
                       background=True)
        load.Load([], ["reader", "step"], db="at_3", db_type="shards")

        ws, loaded, restored = blobnet.Workspace(), blobnet.Workspace(), blobnet.Workspace()
        ws.run(init)
        ws.run(net, iterations=3)
        loaded.run(load)
        blobnet.Checkpointer("at_%d").restore(restored)
        tell([each.view("reader").source for each in (loaded, restored)])
        tell(restored.random_state() == ws.random_state())
        """,
    )
    assert told == [[[f"data{rank}"] * 2, True] for rank in range(2)]
    assert sorted(os.listdir()) == ["at_3", "data0", "data1"]
    with pytest.warns(UserWarning, match="does not carry over"):
        assert list(blobnet.load("at_3", into=blobnet.Workspace())) == ["step"]
