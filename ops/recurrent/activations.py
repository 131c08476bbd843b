"""The functions that a recurrent cell may apply to its gates, with their slopes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from blobnet.base.errors import listed
from blobnet.ops.common import ONE, ZERO
from blobnet.ops.elementwise.exponentials import hyperbolic_tangent, logistic
from blobnet.ops.kernels import simd
from blobnet.runtime import Error, Tensor, kernel

# The defaults of alpha and beta, or None for a parameter that the function does not take.
_KINDS: dict[str, tuple[float | None, float | None]] = {
    "sigmoid": (None, None),
    "tanh": (None, None),
    "relu": (None, None),
    "affine": (1, 0),
    "leakyrelu": (0.01, None),
    "thresholdedrelu": (1, None),
    "scaledtanh": (1, 1),
    "hardsigmoid": (0.2, 0.5),
    "elu": (1, None),
    "softsign": (None, None),
    "softplus": (None, None),
}
# Kernels know a function by its position among those.
_SIGMOID, _TANH, _RELU, _AFFINE, _LEAKY, _THRESHOLDED, _SCALED, _HARD, _ELU, _SOFTSIGN = range(10)


def functions_of(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float
) -> Tensor:
    """Give a row of (kind, alpha, beta, clip) for each name, as `activate` takes it.

    A function uses up an alpha or a beta only if it has such a parameter.
    """

    def take(given: Iterator[float], default: float | None) -> float:
        return 0 if default is None else next(given, default)

    rows, alpha, beta = [], iter(alphas), iter(betas)
    for name in names:
        if (kind := _KINDS.get(name.lower())) is None:
            raise Error(f"its activation {name!r:.80} is not one of {listed(list(_KINDS))}")
        number = list(_KINDS).index(name.lower())
        rows.append((number, take(alpha, kind[0]), take(beta, kind[1]), clip))
    return np.array(rows, np.float32)


@kernel
def activate(x: Tensor, y: Tensor, function: Tensor) -> None:
    """Set the vector `y` to the function of `x`, once that is clipped."""
    simd.never_inline()
    simd.prefer_wide_vectors()
    kind, alpha, beta, clip = int(function[0]), function[1], function[2], function[3]
    for j in range(len(y)):
        y[j] = clip if x[j] > clip else -clip if x[j] < -clip else x[j]
    # The usual two have loops of their own, which can be vectorized.
    if kind == _SIGMOID:
        for j in range(len(y)):
            y[j] = logistic(y[j])
    elif kind == _TANH:
        for j in range(len(y)):
            y[j] = hyperbolic_tangent(y[j])
    else:
        for j in range(len(y)):
            y[j] = _unusual(kind, y[j], alpha, beta)


@kernel
def _unusual(kind: int, x: np.float32, alpha: np.float32, beta: np.float32) -> Any:
    if kind == _RELU:
        return ZERO if x < 0 else x
    if kind == _AFFINE:
        return alpha * x + beta
    if kind == _LEAKY:
        return alpha * x if x < 0 else x
    if kind == _THRESHOLDED:
        return ZERO if x <= alpha else x
    if kind == _SCALED:
        return alpha * hyperbolic_tangent(beta * x)
    if kind == _HARD:
        line = alpha * x + beta
        return ZERO if line < 0 else ONE if line > 1 else line
    if kind == _ELU:
        return alpha * np.expm1(x) if x < 0 else x
    if kind == _SOFTSIGN:
        return x / (ONE + abs(x))
    return (ZERO if x < 0 else x) + np.log1p(np.exp(-abs(x)))


@kernel
def differentiate(x: Tensor, y: Tensor, slopes: Tensor, function: Tensor) -> None:
    """Do as `activate` does, and give the slopes too."""
    simd.never_inline()
    kind, alpha, beta, clip = int(function[0]), function[1], function[2], function[3]
    activate(x, y, function)
    if kind == _SIGMOID:
        for j in range(len(y)):
            slopes[j] = y[j] * (ONE - y[j])
    elif kind == _TANH:
        for j in range(len(y)):
            slopes[j] = ONE - y[j] * y[j]
    else:
        for j in range(len(y)):
            slopes[j] = _unusual_slope(kind, x[j], y[j], alpha, beta)
    for j in range(len(y) if clip < np.inf else 0):
        slopes[j] = ZERO if abs(x[j]) > clip else slopes[j]


@kernel
def _unusual_slope(kind: int, x: np.float32, y: np.float32, alpha: Any, beta: Any) -> Any:
    if kind == _RELU:
        return ONE if x > 0 else ZERO
    if kind == _AFFINE:
        return alpha
    if kind == _LEAKY:
        return ONE if x > 0 else alpha
    if kind == _THRESHOLDED:
        return ONE if x > alpha else ZERO
    if kind == _SCALED:
        return alpha * beta * (ONE - hyperbolic_tangent(beta * x) ** 2)
    if kind == _HARD:
        return alpha if 0 < y < 1 else ZERO
    if kind == _ELU:
        return ONE if x > 0 else y + alpha
    if kind == _SOFTSIGN:
        return ONE / (ONE + abs(x)) ** 2
    return -np.expm1(-y)
