"""Lightning is published twice, and each copy accepts only plugins of its own base class."""

import importlib
import importlib.util
import sys
from typing import Any

# For `lightning.pytorch`, and for `pytorch_lightning`.
_FABRICS = ("lightning.fabric", "lightning_fabric")


def _base_in(fabric: str) -> Any:
    return importlib.import_module(f"{fabric}.plugins.io.checkpoint_io").CheckpointIO


def base_class() -> Any:
    """Give that of the copy which the program has imported, or else of one that is installed."""
    for fabric in sorted(_FABRICS, key=lambda name: sys.modules.get(name) is None):
        if importlib.util.find_spec(fabric.partition(".")[0]) is not None:
            return _base_in(fabric)
    raise ModuleNotFoundError(
        "blobnet.lightning needs Lightning: pip install 'blobnet[lightning]'", name="lightning"
    )


def enrol(plugin: type) -> None:
    """Make a class a plugin for every copy that has been imported by now."""
    for fabric in filter(sys.modules.get, _FABRICS):
        _base_in(fabric).register(plugin)
