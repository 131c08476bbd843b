"""Layer normalisation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import as_matrix, axis_index, check_same_type, matrix_shape, same_shapes
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Net,
    Reals,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)


@operator("LayerNorm", outputs=3)
def layer_norm(
    x: Reals,
    gamma: Reals | None = None,
    beta: Reals | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    elementwise_affine: bool = False,
    out: Sequence[Tensor],
) -> Launches:
    """Normalise `x` over `axis` and all later axes: `y = (x - mean) / std`.

    With `elementwise_affine`, `y` is then multiplied by `gamma`, and `beta` is added. The outputs
    are `y`, `mean` and `std`, which is `sqrt(variance + epsilon)`. Only `y` passes a gradient.
    """
    x, y = as_matrix(x, axis), as_matrix(out[0], axis)
    rows, columns = x.shape
    if not elementwise_affine or gamma is None or beta is None:
        gamma, beta = np.ones(columns, x.dtype), np.zeros(columns, x.dtype)
    check_same_type(x, gamma, beta)
    gamma, beta, mean, std = (vector.ravel() for vector in (gamma, beta, *out[1:]))
    yield _normalise.over(rows, x, gamma, beta, epsilon, y, mean, std, cost=3 * columns)


@layer_norm.infer
def _(
    x: TensorSpec, *affine: TensorSpec, axis: int, elementwise_affine: bool
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    axis = axis_index(axis, x.ndim)
    columns = matrix_shape(x.shape, axis)[1]
    if elementwise_affine and [vector.size for vector in affine] != [columns, columns]:
        raise Error(f"with elementwise_affine, it needs gamma and beta of {columns} elements each")
    per_row = TensorSpec((*x.shape[:axis], 1), x.dtype)
    return x, per_row, per_row


@layer_norm.gradient
def _(
    net: Net,
    dy: BlobReference | None,
    *,
    inputs: Sequence[BlobReference],
    out: Sequence[BlobReference],
    axis: int,
    elementwise_affine: bool,
) -> Any:
    x, *affine = inputs if elementwise_affine else inputs[:1]
    return dy and net.LayerNormGradient([dy, x, *out[1:], *affine], 1 + len(affine), axis=axis)


@operator("LayerNormGradient", outputs=(1, 3))
def layer_norm_gradient(
    dy: Reals,
    x: Reals,
    mean: Reals,
    std: Reals,
    gamma: Reals | None = None,
    beta: Reals | None = None,
    *,
    axis: int = 1,
    out: Sequence[Tensor],
) -> Launches:
    """Give the gradient of LayerNorm's `x`, and those of `gamma` and `beta` if it had them."""
    dy, x, dx = (as_matrix(tensor, axis) for tensor in (dy, x, out[0]))
    rows, columns = x.shape
    gamma = np.ones(columns, x.dtype) if gamma is None else gamma.ravel()
    check_same_type(dy, x, mean, std, gamma)
    forward = dy, x, mean.ravel(), std.ravel()
    yield _input_gradient.over(rows, *forward, gamma, dx, cost=4 * columns)
    if len(out) == 3:
        yield _affine_gradients.over(columns, *forward, out[1].ravel(), out[2].ravel(), cost=rows)


@layer_norm_gradient.infer
def _(
    dy: TensorSpec,
    x: TensorSpec,
    mean: TensorSpec,
    std: TensorSpec,
    *affine: TensorSpec,
    axis: int,
    outputs: int,
) -> list[TensorSpec]:
    rows, columns = matrix_shape(x.shape, axis)
    if not mean.size == std.size == rows or any(vector.size != columns for vector in affine):
        raise Error(f"mean and std need {rows} elements each, and gamma and beta {columns}")
    if (len(affine), outputs) not in ((0, 1), (2, 3)):
        raise Error("it has three outputs with gamma and beta, and one without")
    return [same_shapes(x, dy), *affine]


@kernel(reorder=True)
def _normalise(
    start: int,
    stop: int,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    epsilon: float,
    y: Tensor,
    mean: Tensor,
    std: Tensor,
) -> None:
    columns = x.shape[1]
    for row in range(start, stop):
        total = squares = 0.0
        for i in range(columns):
            total += x[row, i]
        exact_mean = total / max(columns, 1)
        for i in range(columns):
            squares += (x[row, i] - exact_mean) * (x[row, i] - exact_mean)
        mean[row], std[row] = exact_mean, np.sqrt(squares / max(columns, 1) + epsilon)
        centre, factor = mean[row], x.dtype.type(1) / std[row]
        for i in range(columns):
            y[row, i] = (x[row, i] - centre) * factor * gamma[i] + beta[i]


@kernel(reorder=True)
def _input_gradient(
    start: int,
    stop: int,
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    std: Tensor,
    gamma: Tensor,
    dx: Tensor,
) -> None:
    real, columns = x.dtype.type, x.shape[1]
    for row in range(start, stop):
        centre, factor = mean[row], real(1) / std[row]
        plain = products = real(0)
        for i in range(columns):
            plain += dy[row, i] * gamma[i]
            products += dy[row, i] * gamma[i] * (x[row, i] - centre)
        shift, slope = plain / real(columns), products * factor * factor / real(columns)
        for i in range(columns):
            dx[row, i] = (dy[row, i] * gamma[i] - shift - slope * (x[row, i] - centre)) * factor


@kernel
def _affine_gradients(
    start: int,
    stop: int,
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    std: Tensor,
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
