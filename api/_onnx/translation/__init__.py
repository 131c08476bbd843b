"""Turns ONNX's models into nets of our ordinary operators.

Every module of `families/` is imported, and declares its rules with `translates`.
"""

import importlib
import pkgutil

from blobnet._onnx.translation import families
from blobnet._onnx.translation.models import translate

for _family in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
    importlib.import_module(_family.name)

__all__ = ["translate"]
