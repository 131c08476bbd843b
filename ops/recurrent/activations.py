"""The functions that a recurrent cell may apply to its gates, with their slopes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from blobnet.db.errors import listed
from blobnet.ops.common import ONE, ZERO
from blobnet.ops.elementwise.exponentials import hyperbolic_tangent, logistic
from blobnet.runtime import Error, Tensor, kernel


class _Kind(NamedTuple):
    # Of the input, the output, alpha and beta.
    slope: Callable[[Tensor, Tensor, np.float32, np.float32], Any]
    # The defaults, or None for a parameter that it does not take.
    alpha: float | None = None
    beta: float | None = None


_KINDS = {
    "sigmoid": _Kind(lambda x, y, a, b: y * (1 - y)),
    "tanh": _Kind(lambda x, y, a, b: 1 - y * y),
    "relu": _Kind(lambda x, y, a, b: x > 0),
    "affine": _Kind(lambda x, y, a, b: a, 1, 0),
    "leakyrelu": _Kind(lambda x, y, a, b: np.where(x > 0, ONE, a), 0.01),
    "thresholdedrelu": _Kind(lambda x, y, a, b: x > a, 1),
    "scaledtanh": _Kind(lambda x, y, a, b: a * b * (1 - np.tanh(b * x) ** 2), 1, 1),
    "hardsigmoid": _Kind(lambda x, y, a, b: a * ((y > 0) & (y < 1)), 0.2, 0.5),
    "elu": _Kind(lambda x, y, a, b: np.where(x > 0, ONE, y + a), 1),
    "softsign": _Kind(lambda x, y, a, b: (1 + abs(x)) ** -2),
    "softplus": _Kind(lambda x, y, a, b: -np.expm1(-y)),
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
        rows.append((number, take(alpha, kind.alpha), take(beta, kind.beta), clip))
    return np.array(rows, np.float32)


def values_and_slopes(x: Tensor, function: Tensor) -> tuple[Tensor, Tensor]:
    kind, alpha, beta, clip = function
    y = np.empty(x.shape, np.float32)
    activate(x.ravel(), y.ravel(), function)
    slope = list(_KINDS.values())[int(kind)].slope(x, y, alpha, beta)
    return y, np.where(abs(x) > clip, ZERO, slope)


@kernel
def activate(x: Tensor, y: Tensor, function: Tensor) -> None:
    """Set the vector `y` to the function of `x`, once that is clipped."""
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
