"""Real processes, for kills, signals, locks and limits."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

_TESTS = str(Path(__file__).resolve().parents[1])


def command(script, arguments):
    return [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]


def environment():
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [_TESTS, os.getenv("PYTHONPATH")]))
    }


def python(script, *arguments, check=True):
    """Run a script to its end, and give the finished process."""
    done = subprocess.run(
        command(script, arguments), capture_output=True, text=True, timeout=300, env=environment()
    )
    assert not (check and done.returncode), done.stderr
    return done


@contextlib.contextmanager
def started(script, *arguments):
    """Run a script beside the test, which may talk to it by lines, and kill it afterwards."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        command(script, arguments), text=True, env=environment(), **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()
