"""The five commands as real processes: their statuses, terminals, pipes and imports."""

import contextlib
import os
import pty
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest

import blobnet
from support.cli import blobnet_command, run
from support.processes import python
from support.storage import damage

pytestmark = pytest.mark.slow

BLOBNET = [sys.executable, "-m", "blobnet"]
NAME = "\x1b[2J[bold]a\nb\udcff"


@pytest.fixture(autouse=True)
def _dbs():
    for path in ("a", "cut"):
        blobnet.save(path, {"w": np.arange(4), NAME: np.ones(2), "text": NAME})
    blobnet.save("b", {"w": np.arange(4), NAME: np.zeros(2)})
    os.truncate("cut", os.path.getsize("cut") - 1)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["ls", "a"], 0),
        (["show", "a", NAME], 0),
        (["show", "a", f"{NAME}?"], 2),
        (["verify", "cut", "--salvage", "out"], 1),
        (["diff", "a", "b"], 1),
        (["convert", "a", "out.safetensors"], 2),
    ],
)
def test_a_name_is_printed_as_text(arguments, status):
    done = blobnet_command(*arguments, status=status)
    assert r"\x1b[2J[bold]a\nb\udcff" in done.stdout + done.stderr
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["verify", "a"], 0),
        (["diff", "a", "a"], 0),
        (["convert", "a", "-o", "out.lmdb"], 0),
        (["ls", "b"], 1),
        (["verify", "absent"], 2),
        (["diff", "a"], 2),
    ],
)
def test_the_status_tells_success_from_damage_and_mistakes(arguments, status):
    damage("b")
    assert bool(blobnet_command(*arguments, status=status).stderr) == bool(status)


def test_progress_shows_on_a_terminal():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([*BLOBNET, "verify", "a"], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        seen = b""
        with contextlib.suppress(OSError):  # How Linux says that the other end has closed.
            while data := os.read(ours, 1 << 16):
                seen += data
    os.close(ours)
    assert b"Checking a" in seen
    assert b"every checksum matches" in seen


def test_a_closed_pipe_ends_quietly_with_the_true_status():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*BLOBNET, "ls", "a"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def test_help_and_small_dbs_do_not_wait_for_numba():
    python("""
        import sys
        from support.cli import run
        for command in ("--help", "ls a", "show a w", "verify a", "diff a a", "convert a x.lmdb"):
            run(*command.split())
        assert not {"numba", "torch"} & sys.modules.keys()
    """)


def test_the_version_is_the_installed_one():
    assert run("--version").stdout == f"blobnet {metadata.version('blobnet')}\n"
