"""The command in this process, for tests that call it too often to start one each time."""

import contextlib
import io
import json
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest

from blobnet._cli.main import main


def run(*arguments, status=0):
    """Check the exit status, unless it is None, and give what was printed."""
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
