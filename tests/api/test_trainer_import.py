"""What `import blobnet.transformers` says of the installation. These need no framework."""

import configparser
import importlib
import sys
import types
from pathlib import Path

import pytest


def failure_with(monkeypatch, version):
    for name in [name for name in sys.modules if name.startswith("blobnet.transformers")]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("transformers", "torch", "accelerate"):
        monkeypatch.setitem(
            sys.modules, name, version and types.SimpleNamespace(__version__=version)
        )
    with pytest.raises(ImportError) as raised:
        importlib.import_module("blobnet.transformers")
    return str(raised.value)


def test_without_transformers_the_error_says_what_to_install(monkeypatch):
    assert "pip install 'blobnet[transformers]'" in failure_with(monkeypatch, None)


@pytest.mark.parametrize("version", ["4.57.6", "5.2.0", "5.28.0.dev0", "6.0.0"])
def test_a_release_that_the_extra_rules_out_is_refused(monkeypatch, version):
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).resolve().parents[2] / "setup.cfg")
    assert "transformers>=5.3,<5.28" in setup["options.extras_require"]["transformers"]
    assert f"5.3 to 5.27, but this is {version}" in failure_with(monkeypatch, version)
