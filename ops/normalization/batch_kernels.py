"""The kernels of batch normalisation.

Each pass over a tensor has two forms, so that its innermost loop is the contiguous one: for
`[outer, channels, inner]`, plane by plane, and for `[outer, channels]`, row by row.
"""

import math

import numpy as np

from blobnet.ops.shapes.channels import Order, around_channels
from blobnet.runtime import Launch, Tensor, kernel


def by_channel(x: Tensor, order: Order) -> Tensor:
    """View `x` in the one of the two forms that suits it."""
    outer, channels, inner = around_channels(x.shape, order)
    return x.reshape((outer, channels) if inner == 1 else (outer, channels, inner))


def channel_sums(a: Tensor, b: Tensor, totals: Tensor) -> Launch:
    """Put each channel's sums of `a` and of `a * b` in the two rows of `totals`.

    They are float64, in which a variance can be had from one pass without cancelling to noise.
    """
    summing, channels = _sum_rows if a.ndim == 2 else _sum_planes, a.shape[1]
    return summing.over(channels, a, b, totals, cost=2 * a.size // max(channels, 1))


def normalise(x: Tensor, mean: Tensor, factor: Tensor, bias: Tensor, y: Tensor) -> Launch:
    normalising = _normalise_rows if x.ndim == 2 else _normalise_planes
    arguments = x, mean, factor, bias, y, np.may_share_memory(x, y)
    return normalising.over(math.prod(x.shape[:-1]), *arguments, cost=x.shape[-1])


def input_gradient(x: Tensor, dy: Tensor, mean: Tensor, weights: Tensor, dx: Tensor) -> Launch:
    weighing = _gradient_rows if x.ndim == 2 else _gradient_planes
    return weighing.over(math.prod(x.shape[:-1]), x, dy, mean, weights, dx, cost=2 * x.shape[-1])


@kernel(reorder=True)
def _sum_planes(start: int, stop: int, a: Tensor, b: Tensor, totals: Tensor) -> None:
    for c in range(start, stop):
        plain = products = 0.0
        for n in range(len(a)):
            for i in range(a.shape[2]):
                plain += a[n, c, i]
                products += np.float64(a[n, c, i]) * b[n, c, i]
        totals[0, c], totals[1, c] = plain, products


@kernel
def _sum_rows(start: int, stop: int, a: Tensor, b: Tensor, totals: Tensor) -> None:
    plain, products = totals[0, start:stop], totals[1, start:stop]
    for c in range(stop - start):
        plain[c] = products[c] = 0
    for n in range(len(a)):
        left, right = a[n, start:stop], b[n, start:stop]
        for c in range(stop - start):
            plain[c] += left[c]
            products[c] += np.float64(left[c]) * right[c]


@kernel
def _moments(totals: Tensor, c: int, count: int) -> tuple[float, float]:
    mean = totals[0, c] / count
    variance = totals[1, c] / count - mean * mean
    return mean, 0.0 if variance < 0 else variance


@kernel
def update_running(
    totals: Tensor,
    count: int,
    unbiased: bool,
    momentum: float,
    mean: Tensor,
    var: Tensor,
    new_mean: Tensor,
    new_var: Tensor,
) -> None:
    for c in range(len(mean)):
        if count == 0:
            new_mean[c], new_var[c] = mean[c], var[c]
        else:
            batch_mean, variance = _moments(totals, c, count)
            if unbiased:
                variance = variance * count / max(count - 1, 1)
            new_mean[c] = momentum * mean[c] + (1 - momentum) * batch_mean
            new_var[c] = momentum * var[c] + (1 - momentum) * variance


@kernel
def describe_batch(
    totals: Tensor,
    count: int,
    epsilon: float,
    scale: Tensor,
    mean: Tensor,
    inverse_std: Tensor,
    factor: Tensor,
) -> None:
    for c in range(len(mean)):
        if count == 0:
            mean[c] = inverse_std[c] = 0
        else:
            mean[c], variance = _moments(totals, c, count)
            inverse_std[c] = 1 / np.sqrt(variance + epsilon)
        factor[c] = scale[c] * inverse_std[c]


@kernel
def divide_by_deviation(scale: Tensor, var: Tensor, epsilon: float, out: Tensor) -> None:
    for c in range(len(out)):
        out[c] = scale[c] / np.sqrt(var[c] + np.float32(epsilon))


# In place, these two read `y`: LLVM runs a loop unvectorized if its two arrays turn out to be one.


@kernel
def _normalise_planes(
    start: int,
    stop: int,
    x: Tensor,
    mean: Tensor,
    factor: Tensor,
    bias: Tensor,
    y: Tensor,
    in_place: bool,
) -> None:
    for plane in range(start, stop):
        n, c = divmod(plane, len(mean))
        old, new = x[n, c], y[n, c]
        centre, times, plus = mean[c], factor[c], bias[c]
        if in_place:
            for i in range(len(new)):
                new[i] = (new[i] - centre) * times + plus
        else:
            for i in range(len(new)):
                new[i] = (old[i] - centre) * times + plus


@kernel
def _normalise_rows(
    start: int,
    stop: int,
    x: Tensor,
    mean: Tensor,
    factor: Tensor,
    bias: Tensor,
    y: Tensor,
    in_place: bool,
) -> None:
    for n in range(start, stop):
        old, new = x[n], y[n]
        if in_place:
            for c in range(len(new)):
                new[c] = (new[c] - mean[c]) * factor[c] + bias[c]
        else:
            for c in range(len(new)):
                new[c] = (old[c] - mean[c]) * factor[c] + bias[c]


@kernel
def channel_gradients(
    totals: Tensor,
    share: float,
    scale: Tensor,
    mean: Tensor,
    inverse_std: Tensor,
    dscale: Tensor,
    dbias: Tensor,
    weights: Tensor,
) -> None:
    """Also give the `weights` of `dy`, of `x - mean` and of 1 in the gradient of `x`."""
    for c in range(len(scale)):
        dbias[c] = totals[0, c]
        dscale[c] = (totals[1, c] - mean[c] * totals[0, c]) * inverse_std[c]
        factor = scale[c] * inverse_std[c]
        weights[0, c] = factor
        weights[1, c] = -share * factor * dscale[c] * inverse_std[c]
        weights[2, c] = -share * factor * dbias[c]


@kernel
def _gradient_planes(
    start: int, stop: int, x: Tensor, dy: Tensor, mean: Tensor, weights: Tensor, dx: Tensor
) -> None:
    for plane in range(start, stop):
        n, c = divmod(plane, len(mean))
        centre, of_dy, of_x, plus = mean[c], weights[0, c], weights[1, c], weights[2, c]
        for i in range(x.shape[2]):
            dx[n, c, i] = of_dy * dy[n, c, i] + of_x * (x[n, c, i] - centre) + plus


@kernel
def _gradient_rows(
    start: int, stop: int, x: Tensor, dy: Tensor, mean: Tensor, weights: Tensor, dx: Tensor
) -> None:
    of_dy, of_x, plus = weights[0], weights[1], weights[2]
    for n in range(start, stop):
        for c in range(len(mean)):
            dx[n, c] = of_dy[c] * dy[n, c] + of_x[c] * (x[n, c] - mean[c]) + plus[c]
