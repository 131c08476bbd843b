"""The gradient of a bias, which FC and the convolutions share."""

import math

import numpy as np

from blobnet.runtime import Launch, Tensor, kernel


def bias_gradient(dy: Tensor, axis: int, out: Tensor) -> Launch:
    """Sum `dy` over every axis but `axis`."""
    outer, inner = math.prod(dy.shape[:axis]), math.prod(dy.shape[axis + 1 :])
    cost = outer * inner // 4
    if inner == 1:
        return _sum_rows.over(len(out), dy.reshape(outer, len(out)), out, cost=cost)
    return _sum_planes.over(len(out), dy.reshape(outer, len(out), inner), out, cost=cost)


@kernel
def _sum_rows(start: int, stop: int, x: Tensor, total: Tensor) -> None:
    total = total[start:stop]
    for j in range(len(total)):
        total[j] = 0
    for i in range(len(x)):
        row = x[i][start:stop]
        for j in range(len(total)):
            total[j] += row[j]


@kernel(reorder=True)
def _sum_planes(start: int, stop: int, x: Tensor, total: Tensor) -> None:
    for channel in range(start, stop):
        total[channel] = 0
        for n in range(len(x)):
            plane = np.float32(0)
            for k in range(x.shape[2]):
                plane += x[n, channel, k]
            total[channel] += plane
