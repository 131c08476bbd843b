"""blobnet: nets of operators, a workspace of blobs, and checkpoints that can be trusted.

Names are imported when first used, so a program pays only for the parts that it touches.
"""

import importlib
from typing import TYPE_CHECKING, Any

from blobnet import _aliases
from blobnet._aliases import alias_caffe2 as alias_caffe2
from blobnet.db import registry as _registry
from blobnet.db.errors import CorruptDBError as CorruptDBError
from blobnet.db.errors import Error as Error

if TYPE_CHECKING:
    from blobnet.runtime.net import Net as Net
    from blobnet.runtime.schema import operator as operator
    from blobnet.runtime.types import TensorSpec as TensorSpec
    from blobnet.runtime.workspace import Workspace as Workspace

_HOMES = {
    "Net": "blobnet.runtime.net",
    "TensorSpec": "blobnet.runtime.types",
    "Workspace": "blobnet.runtime.workspace",
    "operator": "blobnet.runtime.schema",
}

__all__ = sorted(["CorruptDBError", "Error", "alias_caffe2", *_HOMES])


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return globals()[name]
    if name in _aliases.SHORT_NAMES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_aliases.SHORT_NAMES]


_registry.providers.append("blobnet.ops")
_aliases.offer_short_names()
