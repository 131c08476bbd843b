"""Turns ONNX's models into nets of our ordinary operators.

Every module of `families/` is imported, and declares its rules with `translates`.
"""

from blobnet._onnx.translation.models import translate
from blobnet.base.registry import import_all

import_all(f"{__name__}.families")

__all__ = ["translate"]
