"""Turns Paddle's programs into nets of our ordinary operators."""

# Importing a family declares its translations.
from blobnet._paddle.translation import arithmetic, sequences, shapes, vision  # noqa: F401
from blobnet._paddle.translation.program import translate
from blobnet._paddle.translation.rules import histories

__all__ = ["histories", "translate"]
