"""How many threads are used, and who decides."""

import os

import numpy as np
import pytest

import blobnet
from blobnet.base import cores, threads
from support.processes import python

VARIABLES = [
    "BLOBNET_NUM_THREADS",
    "OMP_NUM_THREADS",
    "LOCAL_WORLD_SIZE",
    "MPI_LOCALNRANKS",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
]


@pytest.fixture
def machine(monkeypatch):
    """Gives the count on a machine of 16 cores."""

    def count(allowed=16, quotas=(), **variables):
        monkeypatch.setattr(os, "cpu_count", lambda: 16)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed), raising=False)
        monkeypatch.setattr(cores, "quotas", lambda: quotas)
        for name in VARIABLES:
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        blobnet.set_num_threads(None)
        return threads.available()

    return count


@pytest.fixture(autouse=True)
def _default_count_afterwards():
    yield
    blobnet.set_num_threads(None)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({}, 16),
        ({"allowed": 3}, 3),
        ({"quotas": [8, 5]}, 5),
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": " 4, 2"}, 4),
        ({"OMP_NUM_THREADS": "64", "quotas": [2]}, 2),
        ({"LOCAL_WORLD_SIZE": "4"}, 4),
        ({"LOCAL_WORLD_SIZE": "4", "allowed": 8}, 2),
        ({"LOCAL_WORLD_SIZE": "4", "quotas": [8]}, 2),
        ({"LOCAL_WORLD_SIZE": "99"}, 1),
        ({"MPI_LOCALNRANKS": "2"}, 8),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4", "allowed": 4}, 4),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4", "LOCAL_WORLD_SIZE": "4"}, 4),
        ({"BLOBNET_NUM_THREADS": "6", "OMP_NUM_THREADS": "1", "quotas": [2]}, 6),
    ],
)
def test_the_count_follows_the_launcher_and_the_container(machine, setting, expected):
    assert machine(**setting) == expected


@pytest.mark.parametrize("junk", ["", "0", "-2", "many", "1.5", ",", "9" * 5000])
def test_junk_in_the_variables_of_other_programs_is_ignored(machine, junk):
    assert machine(**dict.fromkeys(VARIABLES[1:], junk)) == 16


def test_junk_in_our_own_variable_is_warned_of(machine):
    with pytest.warns(UserWarning, match="BLOBNET_NUM_THREADS='all' is ignored"):
        assert machine(BLOBNET_NUM_THREADS="all", OMP_NUM_THREADS="3") == 3


def test_the_function_wins_over_the_variables_until_it_is_given_none(machine):
    machine(BLOBNET_NUM_THREADS="2")
    blobnet.set_num_threads(np.int64(5))
    assert threads.available() == 5
    blobnet.set_num_threads(None)
    assert threads.available() == 2


@pytest.mark.parametrize("wrong", [0, -1, 2.0, "2", True, 10**6])
def test_a_count_that_makes_no_sense_is_refused(wrong):
    with pytest.raises(blobnet.Error, match="from 1 to 1024"):
        blobnet.set_num_threads(wrong)


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("member", "root", "files", "expected"),
    [
        ("0::/", "/", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/a/b", "/", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "300000 100000\n"}, [3]),
        ("0::/a/b", "/", {"a/b/cpu.max": "8000 1000\n", "a/cpu.max": "10 1000\n"}, [8, 1]),
        ("0::/a", "/", {"b/cpu.max": "1 1\n", "a/cpu.max": "junk"}, []),
        ("4:cpu,cpuacct:/a/b\n3:cpuset:/c", "/", v1("a/b", -1) | v1("a", 400000) | v1("c", 1), [4]),
        ("4:cpu,cpuacct:/docker/x/job", "/docker/x", v1("job", 100000) | v1(".", 200000), [1, 2]),
        ("4:cpu,cpuacct:/", "/docker/x", v1(".", 200000), [2]),
    ],
)
def test_quotas_are_those_of_a_cgroup_and_its_parents(tmp_path, member, root, files, expected):
    kind = "cgroup2 cgroup2 rw" if member[0] == "0" else "cgroup cgroup rw,cpu,cpuacct"
    (tmp_path / "cgroup").write_text(f"{member}\n")
    (tmp_path / "mountinfo").write_text(
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"37 20 0:33 {root} {tmp_path}/the\\040mount rw,relatime shared:9 - {kind}\n"
    )
    for name, text in files.items():
        (tmp_path / "the mount" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "the mount" / name).write_text(text)
    assert list(cores.quotas(tmp_path)) == expected


def test_a_system_without_cgroups_has_no_quota(tmp_path):
    assert list(cores.quotas(tmp_path)) == []


def test_a_bound_net_follows_the_count_and_keeps_its_bits(monkeypatch):
    helpers, offer = [], threads.offer
    monkeypatch.setattr(threads, "offer", lambda works: (helpers.append(len(works)), offer(works)))
    x = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    net, workspace = blobnet.Net(), blobnet.Workspace({"x": x})
    net.MatMul(["x", "x"], "y")
    blobnet.set_num_threads(1)
    workspace.run(net, iterations=3)
    expected = workspace["y"].tobytes()
    for count in (3, 1, 2):
        helpers.clear()
        workspace.view("y")[:] = 0
        blobnet.set_num_threads(count)
        workspace.run(net)
        assert max(helpers, default=0) == count - 1
        assert workspace["y"].tobytes() == expected


def test_a_background_save_follows_the_count(tmp_path):
    script = """
        import sys, threading, blobnet, numpy as np

        with blobnet.Checkpointer(sys.argv[1]) as run:
            for count in (1, 3):
                blobnet.set_num_threads(count)
                run.save(count, {"w": np.ones(1 << 23)})
                run.wait()
                names = [thread.name for thread in threading.enumerate()]
                assert names.count("blobnet") == count - 1
    """
    python(script, tmp_path / "run")
