"""Exponentials and logarithms of one float32, for kernels to call in their loops."""

import math

import numpy as np

from blobnet.ops.common import ONE, ZERO
from blobnet.ops.kernels.simd import multiply_add
from blobnet.runtime import kernel

# What `exp_of_negative` costs, in simple operations.
EXP_COST = 4

_LOG2_E = np.float32(1 / math.log(2))
# ln 2 in two parts. The first is short, so that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = np.float32(355 / 512), np.float32(math.log(2) - 355 / 512)
# Adding this rounds a small float32 to an integer, which then lies in the sum's low bits.
_ROUNDER = np.float32(1.5 * 2**23)
_TAYLOR = tuple(np.float32(1 / math.factorial(n)) for n in reversed(range(8)))
# Below this the result is subnormal, and arithmetic on subnormals is many times slower.
_UNDERFLOW = np.float32(-87)

# tanh(x) / x as a series in x squared, highest power first, and how far it is exact to a float32.
_TANH_SERIES = tuple(map(np.float32, (-1382 / 155925, 62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1)))
_TANH_SERIES_REACH = np.float32(0.35)
# 2 atanh(x) / x, likewise. It is exact to a float32 up to a third.
_ATANH_SERIES = tuple(np.float32(2 / n) for n in range(15, 0, -2))
_TINY = np.float32(1e-6)


@kernel
def polynomial(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    """The coefficients start with that of the highest power."""
    total = coefficients[0]
    for n in range(1, len(coefficients)):
        total = multiply_add(total, x, coefficients[n])
    return total


@kernel
def exp_of_negative(x: np.float32) -> np.float32:
    """Give `exp(x)` for `x <= 0`. Unlike a call to the C library, it lets a loop vectorize."""
    bounded = _UNDERFLOW if x < _UNDERFLOW else x
    shifted = np.float32(bounded * _LOG2_E + _ROUNDER)
    exponent = shifted - _ROUNDER
    rest = multiply_add(exponent, -_LN2_LOW, multiply_add(exponent, -_LN2_HIGH, bounded))
    series: np.float32 = polynomial(_TAYLOR, rest)
    power_of_two = np.int32((shifted.view(np.int32) + 127) << 23).view(np.float32)
    return ZERO if x < _UNDERFLOW else series * power_of_two


@kernel
def log_of_one_plus(x: np.float32) -> np.float32:
    """Give `log(1 + x)` for `x` from 0 to 1."""
    ratio = x / (ONE + ONE + x)
    # The square of a tiny ratio would be subnormal, which is slow, and counts for nothing.
    bounded = _TINY if ratio < _TINY else ratio
    series: np.float32 = polynomial(_ATANH_SERIES, bounded * bounded)
    return ratio * series


@kernel
def logistic(x: np.float32) -> np.float32:
    small: np.float32 = exp_of_negative(-abs(x))
    return (small if x < 0 else ONE) / (ONE + small)


@kernel
def hyperbolic_tangent(x: np.float32) -> np.float32:
    series: np.float32 = polynomial(_TANH_SERIES, x * x)
    small: np.float32 = exp_of_negative(-abs(x + x))
    ratio = (small - ONE if x < 0 else ONE - small) / (ONE + small)
    # Near zero, the difference in the ratio cancels.
    return x * series if abs(x) < _TANH_SERIES_REACH else ratio
