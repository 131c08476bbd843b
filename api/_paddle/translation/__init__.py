"""Turns Paddle's programs into nets of our ordinary operators.

Every module of `families/` is imported, and declares its rules with `translates`.
"""

from blobnet._paddle.translation.program import translate
from blobnet._paddle.translation.rules import histories
from blobnet.base.registry import import_all

import_all(f"{__name__}.families")

__all__ = ["histories", "translate"]
