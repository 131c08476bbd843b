"""Turns nets of our operators into ONNX's models: the mirror of `translation`.

Every module of `families/` is imported, and declares its rules with `exports`.
"""

import importlib
import pkgutil

from blobnet._onnx.export import families
from blobnet._onnx.export.models import Exported, export
from blobnet._onnx.export.writer import write

for _family in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
    importlib.import_module(_family.name)

__all__ = ["Exported", "export", "write"]
