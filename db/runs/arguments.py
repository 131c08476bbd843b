"""Checks on the numbers that a training loop hands over."""

import contextlib
import operator
from typing import Any

from blobnet.base.errors import Error


def whole_number(name: str, value: Any, least: int) -> int:
    with contextlib.suppress(TypeError):
        # `item` serves the one-element tensors in which nets and frameworks count.
        number = operator.index(value.item() if getattr(value, "shape", None) == (1,) else value)
        if number >= least:
            return number
    raise Error(f"{name} must be a whole number, {least} or more, not {value!r:.80}.")


def real_number(name: str, value: Any) -> float:
    if any(placement.is_partial() for placement in getattr(value, "placements", ())):
        raise Error(f"{name} is only this rank's part of a sum. Call `full_tensor()` on it first.")
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (RuntimeError, TypeError, ValueError):
        raise Error(f"{name} must be one number, not {value!r:.80}.") from None
