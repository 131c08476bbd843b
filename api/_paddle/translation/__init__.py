"""Turns Paddle's programs into nets of our ordinary operators."""

# Importing a family declares its translations.
from blobnet._paddle.translation import (  # noqa: F401
    activations,
    arithmetic,
    detection,
    normalization,
    products,
    recurrent,
    reductions,
    resize,
    sequences,
    shapes,
    values,
    vision,
)
from blobnet._paddle.translation.program import translate
from blobnet._paddle.translation.rules import histories

__all__ = ["histories", "translate"]
