"""The command: as a subprocess, or in this process, which saves the second that starting takes."""

import contextlib
import io
import json
import subprocess
import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest

from blobnet._cli.main import main


def blobnet_command(*arguments, status=0):
    """Run `blobnet`, check its exit status, and give the finished process."""
    command = [sys.executable, "-m", "blobnet", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run(*arguments, status=0):
    """Likewise, in this process. A `status` of None allows any."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch("sys.argv", ["blobnet", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        warnings.catch_warnings(action="always"),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    assert status in (None, ended.value.code), out.getvalue() + err.getvalue()
    return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue(), status=ended.value.code)


def report(*arguments, status=0):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(run(*arguments, "--json", status=status).stdout, parse_constant=refuse)
