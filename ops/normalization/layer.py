"""Normalisation over the last axes: by their mean and deviation, or their root mean square."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import as_matrix, axis_index, matrix_shape, same_shapes
from blobnet.ops.normalization.row_kernels import Rows
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Net,
    Reals,
    Tensor,
    TensorSpec,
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
    if not elementwise_affine or gamma is None or beta is None:
        gamma, beta = _steady(x, 1), _steady(x, 0)
    rows = Rows(x, out[1].ravel(), out[2].ravel())
    yield rows.normalise(_as_row(gamma), _as_row(beta), epsilon, y)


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
    epsilon: float = 1e-5,
    elementwise_affine: bool = False,
    out: Sequence[Tensor],
) -> Launches:
    """Give the gradient of LayerNorm's `x`, and those of `gamma` and `beta` if it had them.

    Five inputs are Caffe2's: `dy`, `y`, `mean`, `std` and `x`. So are six with
    `elementwise_affine`, of which `gamma` is the last. `std` already includes `epsilon`.
    """
    if gamma is not None and (beta is None or elementwise_affine):
        x, gamma = gamma, beta
    dy, x, dx = (as_matrix(tensor, axis) for tensor in (dy, x, out[0]))
    gamma = _steady(x, 1) if gamma is None else _as_row(gamma)
    affine = [out[1], np.empty_like(out[1])] if len(out) == 2 else out[1:]
    yield from Rows(x, mean.ravel(), std.ravel()).gradients(dy, gamma, dx, *affine)


@layer_norm_gradient.infer
def _(
    dy: TensorSpec,
    x: TensorSpec,
    mean: TensorSpec,
    std: TensorSpec,
    *affine: TensorSpec,
    axis: int,
    elementwise_affine: bool,
    outputs: int,
) -> list[TensorSpec]:
    if affine and (len(affine) == 1 or elementwise_affine):
        x, affine = affine[0], affine[1:] * 2
    rows, columns = matrix_shape(x.shape, axis)
    if not mean.size == std.size == rows or any(vector.size != columns for vector in affine):
        raise Error(f"mean and std need {rows} elements each, and gamma and beta {columns}")
    if outputs > 1 and not affine:
        raise Error("without gamma and beta, it has one output")
    return [same_shapes(x, dy), *affine][:outputs]


@operator("RMSNorm")
def rms_norm(
    x: Reals, gamma: Reals | None = None, *, axis: int = -1, epsilon: float = 1e-5, out: Tensor
) -> Launches:
    """Give `x / sqrt(mean(x ** 2) + epsilon) * gamma`, with the mean over `axis` and later axes."""
    x, y = as_matrix(x, axis), as_matrix(out, axis)
    gamma = _steady(x, 1) if gamma is None else _as_row(gamma)
    yield Rows.of(x, centred=False).normalise(gamma, _steady(x, 0), epsilon, y)


@rms_norm.infer
def _rms_norm_spec(x: TensorSpec, gamma: TensorSpec | None, *, axis: int) -> TensorSpec:
    columns = matrix_shape(x.shape, axis_index(axis, x.ndim))[1]
    if gamma is not None and gamma.size != columns:
        raise Error(f"it needs a gamma of {columns} elements")
    return x


@rms_norm.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **arguments: Any) -> Any:
    return net.RMSNormGradient([dy, *inputs], len(inputs), **arguments)


@operator("RMSNormGradient", outputs=(1, 2))
def rms_norm_gradient(
    dy: Reals,
    x: Reals,
    gamma: Reals | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    out: Sequence[Tensor],
) -> Launches:
    """Give the gradient of RMSNorm's `x`, and optionally that of its `gamma`."""
    dy, x, dx = (as_matrix(tensor, axis) for tensor in (dy, x, out[0]))
    gamma = _steady(x, 1) if gamma is None else _as_row(gamma)
    affine = (out[1], np.empty_like(gamma)) if len(out) == 2 else ()
    rows = Rows.of(x, centred=False)
    yield rows.describe(epsilon)
    yield from rows.gradients(dy, gamma, dx, *affine)


@rms_norm_gradient.infer
def _(
    dy: TensorSpec, x: TensorSpec, gamma: TensorSpec | None, *, axis: int
) -> list[TensorSpec | None]:
    return [_rms_norm_spec(same_shapes(x, dy), gamma, axis=axis), gamma]


def _as_row(vector: Tensor) -> Tensor:
    return as_matrix(vector, 0)


def _steady(x: Tensor, value: int) -> Tensor:
    """Give a gamma or beta that is the same for every column of `x`."""
    return np.full((1, x.shape[1]), value, x.dtype)
