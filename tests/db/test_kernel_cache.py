"""The cache of compiled kernels never gets in the way, and never serves old code."""

import importlib
import itertools
import os
import random
import shutil
import sys
import textwrap
from pathlib import Path

import numba
import numpy as np
import pytest

import blobnet
from blobnet.base.jit import cache, kernel
from support.processes import python, started

pytestmark = pytest.mark.slow

SOURCES = {
    "sizes": """
        import numpy as np

        SCALE = 2
        OFFSETS = np.array([10, 20])
    """,
    "callee": """
        import sizes
        from blobnet.base.jit import instruction, kernel

        @instruction(lambda x: x)
        def negated(site, x):
            return site.builder.neg(x)

        @kernel
        def scaled(x, extra=0):
            return negated(x) * sizes.SCALE + extra
    """,
    "caller": """
        import callee
        from blobnet.base.jit import kernel
        from sizes import OFFSETS

        def adding(amount):
            return kernel(lambda x: callee.scaled(x) + OFFSETS[1] + amount)

        total = adding(100)
    """,
}


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Gives the files of a cache that starts empty, for this process and its children."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return lambda: sorted(path for path in (tmp_path / "cache").rglob("*") if path.is_file())


@pytest.fixture
def imported(entries, tmp_path, monkeypatch):
    """Gives the module `caller`, imported anew with all that it uses."""

    def forget():
        for name in SOURCES:
            sys.modules.pop(name, None)

    def import_anew():
        forget()
        return importlib.import_module("caller")

    for name, source in SOURCES.items():
        Path(f"{name}.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield import_anew
    forget()


def edit(module, old, new):
    path = Path(f"{module}.py")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def outcome(function, *args):
    """Give the result, and whether it came without compiling."""
    return function(*args), not function.compiled.stats.cache_misses


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("sizes", "SCALE = 2", "SCALE = 3", 117),
        ("sizes", "20]", "30]", 128),
        ("callee", "+ extra", "+ extra + 1", 119),
        ("callee", "extra=0", "extra=5", 123),
        ("callee", "builder.neg", "builder.not_", 116),
        ("caller", "+ amount", "- amount", -82),
    ],
)
def test_an_edit_to_anything_that_a_kernel_uses_replaces_its_entry(
    imported, entries, module, old, new, expected
):
    assert outcome(imported().total, 1) == (118, False)
    edit(module, old, new)
    assert outcome(imported().total, 1) == (expected, False)
    assert outcome(imported().total, 1) == (expected, True)
    assert len(entries()) == 1


def test_a_comment_costs_no_compiling(imported):
    imported().total(1)
    edit("callee", "import sizes", "# A remark.\nimport sizes")
    assert outcome(imported().total, 1) == (118, True)


def test_a_process_that_outlives_an_upgrade_does_not_pass_its_code_off_as_new(imported):
    old = imported()
    edit("sizes", "SCALE = 2", "SCALE = 3")
    assert old.total(1) == 118
    assert imported().total(1) == 117


def test_code_compiled_after_a_constant_was_assigned_is_not_served_for_the_original(imported):
    caller = imported()
    caller.total(1)
    caller.OFFSETS = np.array([0, 0])
    assert caller.total(np.int32(1)) == 98
    assert imported().total(np.int32(1)) == 118


def test_a_kernel_that_calls_what_cannot_be_followed_is_compiled_each_time(entries):
    for step in (1, 2):
        foreign = numba.njit(lambda x, step=step: x + step)
        assert kernel(lambda x: foreign(x))(1) == 1 + step  # noqa: B023
        assert kernel(lambda function, x: function(x))(foreign, 1) == 1 + step
    assert entries() == []


def test_a_setting_of_numbas_that_changes_code_is_heeded(imported, monkeypatch):
    imported().total(1)
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    assert outcome(imported().total, 1) == (118, False)


def test_closures_that_racing_processes_cached_each_keep_their_own_code(imported, entries):
    script = "import sys, caller; print(*(caller.adding(int(n))(1) for n in sys.argv[1:]))"
    with started(script, 1) as first, started(script, 2) as second, started(script, 2) as third:
        assert [int(racer.stdout.read()) for racer in (first, second, third)] == [19, 20, 20]
    stored = [(path, path.stat().st_ino) for path in entries()]
    assert len(stored) == 2
    assert python(script, 1, 2).stdout.split() == ["19", "20"]
    assert [(path, path.stat().st_ino) for path in entries()] == stored


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[: len(entry) // 2],
        lambda entry: bytes(len(entry)),
        lambda entry: entry.replace(b"ELF", b"ELK") + b"\0",
    ],
    ids=["emptied", "cut", "zeroed", "garbled"],
)
def test_a_damaged_entry_is_compiled_again_and_mended(imported, entries, damage):
    imported().total(1)
    (path,) = entries()
    path.write_bytes(damage(path.read_bytes()))
    assert outcome(imported().total, 1) == (118, False)
    assert outcome(imported().total, 1) == (118, True)


def test_no_flipped_bit_is_read_back(tmp_path):
    cache.write([tmp_path], "kernel", "1", random.Random(0).randbytes(40))
    whole = Path("kernel.nbc").read_bytes()
    assert cache.read([tmp_path], "kernel", "1") == whole[-40:]
    for at, bit in itertools.product(range(len(whole)), range(8)):
        Path("kernel.nbc").write_bytes(whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :])
        assert cache.read([tmp_path], "kernel", "1") is None


def test_an_entry_under_the_name_of_another_is_not_served(imported, entries):
    total = imported().total
    total(1), total(np.int32(1))
    first, second = entries()
    shutil.copy(first, second)
    total = imported().total
    assert (total(1), total(np.int32(1))) == (118, 118)
    assert len(total.compiled.stats.cache_misses) == 1


def test_a_checkpoint_loads_when_the_cache_has_no_room(entries):
    blobnet.save("ids", {"ids": np.arange(200_000)})
    shutil.rmtree("cache", ignore_errors=True)
    python("""
        import resource, sys, blobnet
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        assert blobnet.load("ids")["ids"][-1] == 199_999 and "numba" in sys.modules
    """)
    assert entries() == []


def test_a_kernel_runs_when_no_folder_can_be_made(imported):
    Path("cache").touch()
    assert imported().total(1) == 118


def test_the_next_place_serves_when_the_first_cannot_be_written(tmp_path):
    Path("file").touch()
    places = [tmp_path / "file" / "cache", tmp_path / "home"]
    cache.write(places, "kernel", "1", b"code")
    assert cache.read(places, "kernel", "1") == b"code"


def test_the_oldest_entries_go_when_the_cache_outgrows_its_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 3500)
    Path("not ours").write_bytes(bytes(5000))
    for number in range(6):
        cache.write([tmp_path], str(number), "1", bytes(1000))
        os.utime(f"{number}.nbc", (number, number))
    assert sorted(os.listdir()) == ["3.nbc", "4.nbc", "5.nbc", "not ours"]


def test_every_kernel_of_ours_has_a_fingerprint_that_other_processes_share(monkeypatch):
    printed = set()
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        script = """
            import gc, blobnet.db.records.kernels, blobnet.ops, blobnet.runtime.native.crew
            from blobnet.base.jit import Kernel
            from blobnet.base.jit.fingerprints import fingerprint

            for found in gc.get_objects():
                if type(found) is Kernel:
                    print(found.function.__name__, fingerprint(found))
        """
        printed.add(frozenset(python(script).stdout.splitlines()))
    (lines,) = printed
    assert len(lines) > 100
    assert [line for line in lines if line.endswith("None")] == []


def test_a_net_that_has_run_before_compiles_nothing(entries):
    script = """
        import blobnet, numpy as np
        from numba.core import event

        net, workspace = blobnet.Net(), blobnet.Workspace({"x": np.ones((64, 64), "f4")})
        net.Add([net.MatMul(["x", "x"], "product"), "x"], "y")
        with event.install_recorder("numba:compile") as compiles:
            workspace.run(net, iterations=4)
        print(workspace["y"].mean(), bool(compiles.buffer))
    """
    assert python(script).stdout.split() == ["65.0", "True"]
    assert python(script).stdout.split() == ["65.0", "False"]


def test_a_terminal_is_told_once_why_it_waits_and_only_while_the_cache_is_cold(monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(Path("cache").absolute()))
    script = """
        import os, pty, sys, numpy as np, blobnet
        screen, terminal = pty.openpty()
        if sys.argv[1] == "terminal":
            sys.stderr = open(terminal, "w")
        net = blobnet.Net()
        net.Relu("x", "y").Scale([], "z", scale=2.0)
        blobnet.Workspace({"x": np.ones(3, "f4")}).run(net)
        sys.stderr.flush(), os.write(terminal, b"end\\n")
        print(os.read(screen, 999).decode())
    """
    cold, warm = (python(script, "terminal").stdout for _ in range(2))
    assert (cold.count("compiling kernels"), warm.count("compiling kernels")) == (1, 0)
    shutil.rmtree("cache")
    assert not python(script, "pipe").stderr
