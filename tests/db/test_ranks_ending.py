"""MPI ranks that end too soon, and exchanges too large for one call."""

import numpy as np
import pytest

import blobnet
from support.processes import python
from support.ranks import on_ranks

pytestmark = pytest.mark.slow

ENDINGS = ["sys.exit(0)", "MPI.Finalize(); sys.exit(0)"]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("imports", ["import blobnet, mpi4py.MPI", "import mpi4py.MPI, blobnet"])
def test_a_rank_that_ends_before_its_first_call_gives_the_others_an_error(ending, imports):
    script = f"""
        if rank == 1:
            {ending}
        for _ in range(2):
            tell(failure_of(blobnet.save, "db", {{"w": np.ones(3)}}, "shards"))
        """
    (first, second), _ = on_ranks(2, script, first=imports)
    assert "Rank 1 has exited" in first
    assert second == first


@pytest.mark.parametrize("last_step", [0, 2])
@pytest.mark.parametrize("has_met_all", [False, True])
def test_a_rank_that_ends_gives_an_error_in_a_group_of_some_ranks(last_step, has_met_all):
    told = on_ranks(
        3,
        f"""
        pair = MPI.COMM_WORLD.Split(rank > 0)
        if {has_met_all}:
            blobnet.save("db", {{"w": np.ones(3)}}, "shards")

        def train():
            with blobnet.Checkpointer("run", group=pair) as run:
                for step in range(1, 5):
                    if rank == 2 and step > {last_step}:
                        sys.exit(0)
                    run.save(step, {{"w": np.ones(3)}})

        if rank == 1 or (rank == 2 and {last_step}):
            tell(failure_of(train))
        """,
    )
    assert "Rank 1 has exited" in told[1][0]
    assert blobnet.Checkpointer("run").steps() == list(range(1, last_step + 1))


def test_a_slow_rank_is_waited_for_though_a_rank_of_another_group_has_ended():
    on_ranks(
        3,
        """
        import time
        blobnet.db.ranks.mpi._PATIENCE = 0
        pair = MPI.COMM_WORLD.Split(rank > 0)
        if rank:
            time.sleep(rank - 1)
            blobnet.save("db", {"who": blobnet.PerRank(rank)}, "shards", group=pair)
        """,
        first="import blobnet.db.ranks.mpi",
    )
    assert blobnet.load("db") == {"who": [1, 2]}


def test_the_programs_own_messages_are_left_alone():
    told = on_ranks(
        3,
        """
        import time
        if rank == 2:
            time.sleep(0.5)
            MPI.COMM_WORLD.send("mine", 0)
        if rank == 0:
            tell(MPI.COMM_WORLD.recv())
        """,
    )
    assert told == [["mine"], [], []]


@pytest.mark.parametrize("group", [None, "MPI.COMM_WORLD.Dup()"])
def test_finalize_lets_a_background_save_finish_and_later_calls_are_errors(group):
    told = on_ranks(
        2,
        f"""
        import time
        from blobnet.db.drivers import filesystem

        sync, group = filesystem.current.sync, {group}
        filesystem.current.sync = lambda path: (time.sleep(0.1), sync(path))
        run = blobnet.Checkpointer("run", db_type="shards", group=group)
        run.save(1, {{"who": blobnet.PerRank(rank)}})
        MPI.Finalize()
        tell(failure_of(run.save, 2, {{}}))
        tell(failure_of(blobnet.save, "db", {{}}, "shards", group=group))
        """,
    )
    assert all("MPI has been finalized" in failure for both in told for failure in both)
    assert blobnet.Checkpointer("run").restore().state == {"who": [0, 1]}


def test_one_process_saves_shards_after_finalize():
    pytest.importorskip("mpi4py")
    python("""
        import blobnet
        from mpi4py import MPI
        MPI.Finalize()
        blobnet.save("db", {"x": 1}, "shards")
    """)
    assert blobnet.load("db") == {"x": 1}


def test_a_rank_outside_a_group_is_told_so():
    script = "tell(failure_of(blobnet.save, 'db', {}, 'shards', group=MPI.COMM_NULL))"
    assert "COMM_NULL" in on_ranks(1, script)[0][0]


def test_what_is_too_large_for_one_call_is_exchanged_in_several():
    told = on_ranks(
        3,
        """
        from blobnet.db.ranks import mpi

        class Narrow(MPI.Intracomm):
            def allgather(self, value):
                assert len(MPI.pickle.dumps(value)) * size < 1200
                return super().allgather(value)

            def Allgatherv(self, own, joined):
                assert len(joined[0]) <= 1000
                super().Allgatherv(own, joined)

            def Bcast(self, data, root):
                assert len(data) <= 1000
                super().Bcast(data, root)

        mpi._LARGEST_CALL, world = 1000, mpi.world()
        world.communicator = Narrow(world.communicator)
        net, ws = blobnet.Net(), blobnet.Workspace({"x": np.arange(700.0 * rank) + rank})
        net.Allgather("x", "all")
        ws.run(net)
        tell([ws["all"].tolist(), world.gather(lambda: "abc"[rank] * 1500 * rank)])
        """,
    )
    rows = np.concatenate([np.arange(700.0 * rank) + rank for rank in range(3)]).tolist()
    assert told == [[[rows, ["", "b" * 1500, "c" * 3000]]]] * 3
