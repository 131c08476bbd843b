"""Mistakes on the command line, which some pairs of typer and click let through."""

import pytest

from support.cli import run


@pytest.mark.parametrize("command", ["ls", "verify", "convert"])
def test_a_missing_argument_is_named(command):
    assert "Missing argument" in run(command, status=2).stderr
