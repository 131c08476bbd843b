"""Save and restore checkpoints, and build, train and serve neural nets on CPUs.

To store a program's state, start with `save`, `load` and `Checkpointer`. To compute, build a `Net`
of operators, by hand or with `blobnet.nn`, and run it in a `Workspace`, which holds named values
called blobs. `train` runs a training loop that can be resumed, and `Predictor` serves a model.

Names are imported on first use, so a program loads only the parts that it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

from blobnet import _aliases
from blobnet import db as db
from blobnet._aliases import alias_caffe2 as alias_caffe2
from blobnet.base import registry as _registry
from blobnet.base.errors import CorruptDBError as CorruptDBError
from blobnet.base.errors import Error as Error

if TYPE_CHECKING:
    from blobnet._packs.reader import read_pack as read_pack
    from blobnet._serving.checkpoints import load_checkpoint as load_checkpoint
    from blobnet._serving.pack_writer import pack as pack
    from blobnet._serving.predictor import Predictor as Predictor
    from blobnet._serving.sequences import LoDTensor as LoDTensor
    from blobnet._training import data_parallel as data_parallel
    from blobnet._training import train as train
    from blobnet._training.early_stop import Stop as Stop
    from blobnet.base.cores import set_num_threads as set_num_threads
    from blobnet.db.access.arrays import open as open
    from blobnet.db.access.loader import load as load
    from blobnet.db.access.loader import verify as verify
    from blobnet.db.runs.batches import batches as batches
    from blobnet.db.runs.checkpointer import Checkpointer as Checkpointer
    from blobnet.db.state.marks import PerRank as PerRank
    from blobnet.db.state.marks import Slice as Slice
    from blobnet.db.storage.files import save as save
    from blobnet.runtime.net import Net as Net
    from blobnet.runtime.schemas.decorator import operator as operator
    from blobnet.runtime.types import TensorSpec as TensorSpec
    from blobnet.runtime.workspace import Workspace as Workspace

_HOMES = {
    "Checkpointer": "blobnet.db.runs.checkpointer",
    "LoDTensor": "blobnet._serving.sequences",
    "Net": "blobnet.runtime.net",
    "PerRank": "blobnet.db.state.marks",
    "Predictor": "blobnet._serving.predictor",
    "Slice": "blobnet.db.state.marks",
    "Stop": "blobnet._training.early_stop",
    "TensorSpec": "blobnet.runtime.types",
    "Workspace": "blobnet.runtime.workspace",
    "batches": "blobnet.db.runs.batches",
    "data_parallel": "blobnet._training",
    "load": "blobnet.db.access.loader",
    "load_checkpoint": "blobnet._serving.checkpoints",
    "open": "blobnet.db.access.arrays",
    "operator": "blobnet.runtime.schemas.decorator",
    "pack": "blobnet._serving.pack_writer",
    "read_pack": "blobnet._packs.reader",
    "save": "blobnet.db.storage.files",
    "set_num_threads": "blobnet.base.cores",
    "train": "blobnet._training",
    "verify": "blobnet.db.access.loader",
}

# Without `open`, with which `from blobnet import *` would hide Python's own.
__all__ = sorted({"CorruptDBError", "Error", "alias_caffe2", "versions", *_HOMES} - {"open"})


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return globals()[name]
    if name in ("lightning", "nn", "onnx", "transformers", "versions", *_aliases.SHORT_NAMES):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "open", *_aliases.SHORT_NAMES]


_registry.providers.append("blobnet.ops")
_registry.readers = "blobnet._formats"
_aliases.offer_short_names()
