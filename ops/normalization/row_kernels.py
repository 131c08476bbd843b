"""The kernels of the norms that treat each row of a matrix by itself: layer, RMS and group norms.

`gamma` and `beta` are `[groups, channels]`. Row `n` belongs to group `n % groups`, and each of its
channels is a run of columns. Where those are single columns, the innermost loop is over channels.
"""

from typing import NamedTuple, Self

import numpy as np

from blobnet.ops.common import check_same_type
from blobnet.runtime import Launch, Launches, Tensor, kernel


class Rows(NamedTuple):
    """A matrix, and each row's `mean` and `std`. The mean is taken as 0 unless `centred`."""

    x: Tensor
    mean: Tensor
    std: Tensor
    centred: bool = True

    @classmethod
    def of(cls, x: Tensor, *, centred: bool = True) -> Self:
        """Give the statistics memory of their own."""
        return cls(x, np.empty(len(x), x.dtype), np.empty(len(x), x.dtype), centred)

    def normalise(self, gamma: Tensor, beta: Tensor, epsilon: float, y: Tensor) -> Launch:
        """Fill in the statistics, and `y`."""
        check_same_type(self.x, gamma, beta)
        return _normalise.over(len(y), *self, epsilon, gamma, beta, y, cost=3 * y.shape[1])

    def describe(self, epsilon: float) -> Launch:
        """Fill in the statistics alone."""
        return _describe.over(len(self.x), *self, epsilon, cost=2 * self.x.shape[1])

    def gradients(self, dy: Tensor, gamma: Tensor, dx: Tensor, *affine: Tensor) -> Launches:
        """Fill in the gradient of `x`, and in `affine`, if it is given, those of gamma and beta."""
        check_same_type(dy, self.x, self.mean, self.std, gamma)
        rows, columns = dx.shape
        yield _input_gradient.over(rows, *self, dy, gamma, dx, cost=4 * columns)
        if affine and gamma.shape == (1, columns):
            vectors = (gradient.ravel() for gradient in affine)
            yield _column_gradients.over(columns, *self[:3], dy, *vectors, cost=rows)
        elif affine:
            tables = (gradient.reshape(gamma.shape) for gradient in affine)
            cost = dy.size // max(gamma.size, 1)
            yield _run_gradients.over(gamma.size, *self[:3], dy, *tables, cost=cost)


@kernel(reorder=True)
def _describe(
    start: int, stop: int, x: Tensor, mean: Tensor, std: Tensor, centred: bool, epsilon: float
) -> None:
    columns = x.shape[1]
    for row in range(start, stop):
        total = squares = 0.0
        for i in range(columns if centred else 0):
            total += x[row, i]
        exact_mean = total / max(columns, 1)
        for i in range(columns):
            squares += (x[row, i] - exact_mean) * (x[row, i] - exact_mean)
        mean[row], std[row] = exact_mean, np.sqrt(squares / max(columns, 1) + epsilon)


@kernel(reorder=True)
def _normalise(
    start: int,
    stop: int,
    x: Tensor,
    mean: Tensor,
    std: Tensor,
    centred: bool,
    epsilon: float,
    gamma: Tensor,
    beta: Tensor,
    y: Tensor,
) -> None:
    groups, channels = gamma.shape
    run = x.shape[1] // max(channels, 1)
    for row in range(start, stop):
        _describe(row, row + 1, x, mean, std, centred, epsilon)
        centre, factor, group = mean[row], x.dtype.type(1) / std[row], row % groups
        if run == 1:
            for i in range(channels):
                y[row, i] = (x[row, i] - centre) * factor * gamma[group, i] + beta[group, i]
            continue
        for c in range(channels):
            old, new = x[row, c * run :], y[row, c * run :]
            times, plus = factor * gamma[group, c], beta[group, c]
            for i in range(run):
                new[i] = (old[i] - centre) * times + plus


@kernel(reorder=True)
def _input_gradient(
    start: int,
    stop: int,
    x: Tensor,
    mean: Tensor,
    std: Tensor,
    centred: bool,
    dy: Tensor,
    gamma: Tensor,
    dx: Tensor,
) -> None:
    real, columns, (groups, channels) = x.dtype.type, x.shape[1], gamma.shape
    run = columns // max(channels, 1)
    for row in range(start, stop):
        # `dx` first holds the gradient of the normalised row.
        if run == 1:
            weights = gamma[row % groups]
            for i in range(columns):
                dx[row, i] = dy[row, i] * weights[i]
        else:
            for c in range(channels):
                above, below, weight = (
                    dy[row, c * run :],
                    dx[row, c * run :],
                    gamma[row % groups, c],
                )
                for i in range(run):
                    below[i] = above[i] * weight
        centre, factor = mean[row], real(1) / std[row]
        plain = products = real(0)
        for i in range(columns):
            plain += dx[row, i]
            products += dx[row, i] * (x[row, i] - centre)
        shift = plain / real(columns) if centred else real(0)
        slope = products * factor * factor / real(columns)
        for i in range(columns):
            dx[row, i] = (dx[row, i] - shift - slope * (x[row, i] - centre)) * factor


@kernel
def _column_gradients(
    start: int,
    stop: int,
    x: Tensor,
    mean: Tensor,
    std: Tensor,
    dy: Tensor,
    dgamma: Tensor,
    dbeta: Tensor,
) -> None:
    dgamma, dbeta = dgamma[start:stop], dbeta[start:stop]
    for i in range(stop - start):
        dgamma[i] = dbeta[i] = 0
    for row in range(len(x)):
        above, values = dy[row, start:stop], x[row, start:stop]
        centre, factor = mean[row], x.dtype.type(1) / std[row]
        for i in range(stop - start):
            dgamma[i] += above[i] * (values[i] - centre) * factor
            dbeta[i] += above[i]


@kernel(reorder=True)
def _run_gradients(
    start: int,
    stop: int,
    x: Tensor,
    mean: Tensor,
    std: Tensor,
    dy: Tensor,
    dgamma: Tensor,
    dbeta: Tensor,
) -> None:
    groups, channels = dgamma.shape
    run = x.shape[1] // max(channels, 1)
    for item in range(start, stop):
        group, c = divmod(item, channels)
        plain = weighted = 0.0
        for row in range(group, len(x), groups):
            above, values, centre = dy[row, c * run :], x[row, c * run :], mean[row]
            products = 0.0
            for i in range(run):
                plain += above[i]
                products += above[i] * (values[i] - centre)
            weighted += products / std[row]
        dgamma[group, c], dbeta[group, c] = weighted, plain
