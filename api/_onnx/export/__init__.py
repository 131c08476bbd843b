"""Turns nets of our operators into ONNX's models: the mirror of `translation`.

Every module of `families/` is imported, and declares its rules with `exports`.
"""

from blobnet._onnx.export.models import Exported, export
from blobnet._onnx.export.writer import write
from blobnet.base.registry import import_all

import_all(f"{__name__}.families")

__all__ = ["Exported", "export", "write"]
