"""Learning rates that follow the step. Each is a function of the number of steps taken so far."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from blobnet.base.errors import Error

Schedule: TypeAlias = Callable[[Any], Any]


def warmup(rate: float, steps: int) -> Schedule:
    """Return a learning rate schedule with a linear warm-up, to pass as an optimizer's rate.

    It rises from `rate / steps` to `rate` over the first `steps` steps, and stays there.
    """
    if not (rate > 0 and steps >= 0):
        raise Error(f"A warm-up needs a positive rate and 0 or more steps, not {rate} and {steps}.")
    return lambda step: rate * np.minimum((step + 1) / max(steps, 1), 1.0)


_rising = warmup


def cosine(rate: float, steps: int, *, warmup: int = 0, final: float = 0.0) -> Schedule:
    """Return a learning rate schedule with cosine decay, to pass as an optimizer's rate.

    Args:
        rate: The peak learning rate.
        steps: The step at which the decay ends, counting the warm-up.
        warmup: The number of steps over which the rate first rises linearly to `rate`.
        final: The learning rate from step `steps` on, between 0 and `rate`.
    """
    rise = _rising(rate, warmup)
    if not (warmup < steps and 0 <= final <= rate):
        raise Error(
            "A cosine needs more `steps` than its `warmup`, and a `final` from 0 to `rate`."
        )

    def schedule(step: Any) -> Any:
        angle = np.pi * np.minimum((step - warmup) / (steps - warmup), 1.0)
        return np.where(step < warmup, rise(step), final + (rate - final) / 2 * (1 + np.cos(angle)))

    return schedule
