"""The ranks of torch.distributed and jax.distributed do all that MPI's do."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import blobnet
from support import processes
from support.hosts import two_hosts
from support.ranks import free_port, on_jax, on_torch
from support.storage import assert_same

pytestmark = pytest.mark.slow

ENGINES = pytest.mark.parametrize("on_job", [on_torch, on_jax])

# A framework takes seconds to start, so one job goes through all of these.
CASES = """
import resource, signal, threading
from blobnet.db.ranks import hub
from blobnet.db.shards import shard_writer
from support.storage import damage

def state(value=1.0):
    rows = np.full((100_000, 2), value * (1 + rank), np.float32)
    return {
        "rows": blobnet.Slice(rows, 100_000 * rank, 100_000 * size),
        "shared": np.full(3, value),
        "own": blobnet.PerRank(value * rank),
    }

def sum_over_ranks(number):
    if "torch" in sys.modules:
        dist.all_reduce(total := torch.tensor(number))
        return int(total)
    from jax.experimental import multihost_utils
    return int(multihost_utils.process_allgather(np.array(number)).sum())

def case(work):
    tell([work.__name__, work()])
    sum_over_ranks(0)

@case
def alone_at_first():
    hub._PATIENCE, patience = 0.5, hub._PATIENCE
    failure = None if rank else failure_of(blobnet.save, "alone", state(), "shards")
    hub._PATIENCE = patience
    return failure

@case
def background():
    may_write, write = threading.Event(), shard_writer._write_parts
    shard_writer._write_parts = lambda *arguments: may_write.wait() and write(*arguments)
    with blobnet.Checkpointer("background", db_type="shards", every=1000) as run:
        run.save(0, live := state())
        live["rows"].array[:] = -1
        totals = [(sum_over_ranks(step + rank), run.save(step, live))[0] for step in range(1, 4)]
        was_there = os.path.exists("background/step_00000000.shards")
        sum_over_ranks(0)
        may_write.set()
    shard_writer._write_parts = write
    return totals, was_there

@case
def failed_write():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with blobnet.Checkpointer("failing", db_type="shards") as run:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]) if rank else limits)
        run.save(1, state())
        failure = failure_of(run.wait)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        run.save(2, state())
        return failure, run.steps()

@case
def preemption():
    with blobnet.Checkpointer("preempted", db_type="shards", every=100, preemptible=True) as run:
        for step in range(1, 100):
            if (rank, step) == (1, 7):
                signal.raise_signal(signal.SIGTERM)
            run.save(step, state())
            if run.should_stop:
                return step, run.steps()

@case
def fallback():
    with blobnet.Checkpointer("damaged", db_type="shards", background=False) as run:
        for step in (1, 2):
            run.save(step, state(float(step)))
        rank or damage("damaged/step_00000002.shards")
        sum_over_ranks(0)
        with warnings.catch_warnings(action="ignore"):
            found = run.restore(got := state(0.0))
    return found.step, float(got["rows"].array.min()), got["own"].value

@case
def new_nans():
    with warnings.catch_warnings(action="ignore"):
        with blobnet.Checkpointer("diverged", db_type="shards") as run:
            run.save(1, state() | {"loss": np.array([np.nan])})
        run.restore(got := state(0.0) | {"loss": np.zeros(1)})
    return got["own"].value

@case
def different_calls():
    with blobnet.Checkpointer("different", db_type="shards") as run:
        return failure_of(run.save, 1 + rank, state())

@case
def plain_run_on_all():
    with blobnet.Checkpointer("plain", background=False) as run:
        return failure_of(run.save, 1, {"w": np.ones(3)})

@case
def plain_file_on_all():
    same = failure_of(blobnet.save, "same", {"w": np.ones(3)})
    return same, failure_of(blobnet.save, "file", {"w": np.full(3, rank)})

@case
def plain_run_on_rank_0():
    for name, options in {"first": {}, "reused": {"reuse_unchanged": True}}.items():
        with blobnet.Checkpointer(name, **options) as run:
            for step in () if rank else (1, 2):
                run.save(step, {"w": np.full(3, step)})
    sum_over_ranks(0)
    return [int(blobnet.Checkpointer(name).restore().state["w"][0]) for name in ("first", "reused")]

@case
def alone_later():
    hub._PATIENCE = 0.5
    return None if rank else failure_of(blobnet.Checkpointer("first", db_type="shards").restore)
"""


@pytest.fixture(scope="module", params=[on_torch, on_jax])
def job(request, tmp_path_factory):
    """Give by case what each rank said, and the job's folder."""
    folder = tmp_path_factory.mktemp("job")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        told = list(map(dict, request.param(2, CASES)))
    return {name: [each[name] for each in told] for name in told[0]} | {"folder": folder}


def test_training_and_its_collectives_go_on_while_a_step_is_written(job):
    assert job["background"] == [[[3, 5, 7], False]] * 2
    rows = blobnet.load(job["folder"] / "background")["rows"]
    assert_same(rows, np.repeat(np.float32([1, 2]), 200_000).reshape(-1, 2))


def test_one_ranks_failed_write_is_raised_on_all_and_the_run_goes_on(job):
    for failure, steps in job["failed_write"]:
        assert "File too large" in failure
        assert steps == [2]


def test_sigterm_to_one_rank_stops_all_at_the_same_saved_step(job):
    assert job["preemption"] == [[7, [7]]] * 2


def test_all_ranks_fall_back_when_one_meets_damage(job):
    assert job["fallback"] == [[1, 1, 0], [1, 2, 1]]


def test_each_rank_keeps_its_own_values_in_a_step_that_has_new_nans(job):
    assert job["new_nans"] == [0, 1]


def test_ranks_that_make_different_calls_are_told_so(job):
    assert all("step 1, but rank 1 is saving step 2" in text for text in job["different_calls"])


def test_ranks_that_each_write_one_plain_run_get_the_fix(job):
    [failure] = filter(None, job["plain_run_on_all"])
    assert "db_type='shards'" in failure


def test_ranks_may_write_one_plain_file_only_if_their_states_are_alike(job):
    same, different = zip(*job["plain_file_on_all"], strict=True)
    [failure] = filter(None, different)
    assert same == (None, None)
    assert "saves there too" in failure


def test_rank_0_may_save_alone(job):
    assert job["plain_run_on_rank_0"] == [[2, 2]] * 2


@pytest.mark.parametrize("case", ["alone_at_first", "alone_later"])
def test_rank_0_is_told_if_it_alone_makes_a_call_that_needs_all(job, case):
    assert "Make the call on every rank" in job[case][0]


@ENGINES
def test_a_rank_that_exits_leaves_none_waiting(on_job):
    script = """
        with blobnet.Checkpointer("run", db_type="shards") as run:
            for step in range(1, 4 - rank):
                tell(failure_of(run.save, step, {"w": np.ones(3)}))
        """
    told, _ = on_job(2, script, check=False)
    assert "Rank 1 has exited" in told[0][-1]
    assert blobnet.Checkpointer("run").steps() == [1, 2]


def save_until_killed(victim):
    return f"""
        from blobnet.db.shards import shard_writer
        write = shard_writer._write_parts
        state = {{"w": blobnet.Slice(np.zeros(2), 2 * rank, 4)}}
        with blobnet.Checkpointer("run", db_type="shards") as run:
            found = run.restore(state)
            for _ in range(2):
                state["w"].array += 1
                run.save(int(state["w"].array[0]), state)
                tell(failure_of(run.wait))
                if rank == {victim} and not found:
                    shard_writer._write_parts = lambda *job: (write(*job), os.kill(os.getpid(), 9))
        """


def test_rank_0_is_killed_in_mid_save_and_the_last_step_is_whole():
    told, done = on_torch(2, save_until_killed(0), check=False)
    assert done[0].returncode == -signal.SIGKILL
    assert "Rank 0 has exited" in told[1][1]
    assert_same(blobnet.load("run"), {"w": np.full(4, 1.0)})


@ENGINES
def test_a_rank_on_another_host_is_killed_in_mid_save_and_the_job_resumes(on_job):
    with two_hosts() as hosts:
        told, done = on_job(2, save_until_killed(1), check=False, hosts=hosts)
        assert done[1].returncode == -signal.SIGKILL
        # JAX ends the processes that are left once it misses a heartbeat.
        assert done[0].returncode if on_job is on_jax else "Rank 1 has exited" in told[0][1]
        assert blobnet.Checkpointer("run").steps() == [1]
        on_job(2, save_until_killed(1), hosts=hosts)
    assert len(os.listdir("run")) == 3
    assert_same(blobnet.load("run"), {"w": np.full(4, 3.0)})


def test_a_rank_that_skips_a_save_and_goes_on_to_a_collective_is_no_deadlock():
    told = on_torch(
        2,
        """
        import time
        from blobnet.db.ranks import watchdog
        watchdog._SECONDS_BETWEEN_LOOKS = 0.05
        with blobnet.Checkpointer("run", db_type="shards", background=False) as run:
            for step in (1, 2):
                dist.barrier()
                time.sleep(0.5 * rank)  # To be late is no mistake.
                run.save(step, {"w": np.ones(3)})
            if rank == 0:
                tell(failure_of(run.save, 2, {"w": np.ones(3)}, force=True))
            dist.barrier()
        """,
    )
    assert "saving step 2, but rank 1 is further on in the training" in told[0][0]


def test_a_group_may_be_a_process_group_of_some_ranks_and_a_job_may_start_again():
    told = on_torch(
        3,
        """
        pair = dist.new_group([1, 2])
        tell(failure_of(blobnet.save, "pair", {"who": blobnet.PerRank(rank)}, "shards", group=pair))
        blobnet.save("before", {"who": blobnet.PerRank(rank)}, "shards")
        dist.barrier()
        dist.destroy_process_group()
        dist.init_process_group("gloo", "file://" + os.path.abspath("store"), None, size, rank)
        blobnet.save("after", {"who": blobnet.PerRank(rank)}, "shards")
        dist.barrier()
        dist.destroy_process_group()
        tell(failure_of(blobnet.save, "late", {}, "shards"))
        """,
    )
    assert [bool(failure and "not in the group" in failure) for failure, _ in told] == [1, 0, 0]
    assert all("init_process_group" in late for _, late in told)
    assert blobnet.load("pair") == {"who": [1, 2]}
    assert blobnet.load("before") == blobnet.load("after") == {"who": [0, 1, 2]}


def test_torchrun_restarts_a_job_that_goes_on_though_its_store_has_the_old_keys():
    pytest.importorskip("torch")
    script = """
        import os, time, blobnet, torch.distributed as dist
        attempt, rank = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), int(os.environ["RANK"])
        # Connects to nobody, as NCCL at first. gloo itself trips over a store's old keys.
        import torch.testing._internal.distributed.fake_pg
        store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]))
        dist.init_process_group("fake", store=store, rank=rank, world_size=2)
        time.sleep(attempt * rank)
        state = {"seen": blobnet.PerRank([])}
        with blobnet.Checkpointer("run", db_type="shards") as run:
            run.restore(state)
            run.save(attempt, {"seen": blobnet.PerRank([*state["seen"].value, rank])})
        os._exit(1 if (attempt, rank) == (0, 1) else 0)
        """
    Path("train.py").write_text(textwrap.dedent(script))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    job = ["--max-restarts=1", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    environment = processes.environment() | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*torchrun, *job, "train.py"], check=True, timeout=400, env=environment)
    assert len(os.listdir("run")) == 2
    assert blobnet.load("run") == {"seen": [[0, 0], [1, 1]]}
