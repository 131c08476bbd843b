"""Each optimizer's arithmetic on one element, which its dense and sparse kernels share."""

import math
from typing import TypeAlias

import numpy as np

from blobnet.ops.common import ONE, ZERO
from blobnet.runtime import kernel

Float: TypeAlias = np.float32

_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal


@kernel
def flushed(moment: Float) -> Float:
    """Round a denormal to zero.

    A moment whose gradient stays zero decays into the denormals, where rounding holds it for good,
    and where many processors multiply a hundred times slower.
    """
    return ZERO if abs(moment) < _SMALLEST_NORMAL else moment


@kernel
def moving_average(average: Float, value: Float, decay: Float) -> Float:
    moved: Float = flushed(decay * average + (ONE - decay) * value)
    return moved


@kernel
def momentum_step(
    g: Float, m: Float, lr: Float, momentum: Float, nesterov: bool
) -> tuple[Float, Float]:
    """Give the step and the new moment."""
    moved = flushed(momentum * m + lr * g)
    return (ONE + momentum) * moved - momentum * m if nesterov else moved, moved


@kernel
def adam_correction(t: int, beta1: Float, beta2: Float) -> Float:
    """Give the factor that makes up for moments having started at zero."""
    steps = np.float64(t)
    return np.float32(math.sqrt(1 - beta2**steps) / (1 - beta1**steps))
