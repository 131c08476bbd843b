"""Normalisation of each example's channels, in groups or one by one."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from blobnet.ops.common import copy_elements, same_shapes
from blobnet.ops.normalization.row_kernels import Rows
from blobnet.ops.shapes.channels import around_channels
from blobnet.runtime import BlobReference, Error, Launches, Net, Reals, Tensor, TensorSpec, operator


@operator("GroupNorm", outputs=(1, 3))
def group_norm(
    x: Reals,
    gamma: Reals,
    beta: Reals,
    *,
    group: int,
    epsilon: float = 1e-5,
    order: Literal["NCHW"] = "NCHW",
    out: Sequence[Tensor],
) -> Launches:
    """Give `(x - mean) / sqrt(variance + epsilon) * gamma + beta`.

    Each example's channels fall into `group` groups, each with its own mean and variance. `gamma`
    and `beta` have an element for each channel, or for each group. The optional outputs, which pass
    no gradient, are each example's means and `1 / sqrt(variance + epsilon)`.
    """
    if x.size:
        gamma, beta = gamma.reshape(group, -1), beta.reshape(group, -1)
        rows = Rows.of(_by_group(x, group))
        yield rows.normalise(gamma, beta, epsilon, _by_group(out[0], group))
        if len(out) > 1:
            yield from copy_elements(rows.mean, out[1])
        if len(out) > 2:
            yield functools.partial(np.divide, 1, rows.std, out[2].ravel())


@operator("InstanceNorm", outputs=(1, 3))
def instance_norm(
    x: Reals,
    gamma: Reals,
    beta: Reals,
    *,
    epsilon: float = 1e-5,
    order: Literal["NCHW"] = "NCHW",
    out: Sequence[Tensor],
) -> Launches:
    """Do as GroupNorm does, with a group for each channel."""
    yield from group_norm(x, gamma, beta, group=x.shape[1], epsilon=epsilon, out=out)


@group_norm.infer
@instance_norm.infer
def _(x: TensorSpec, *affine: TensorSpec, group: int | None = None) -> list[TensorSpec]:
    _check(x, *affine, group=group)
    by_group = TensorSpec((x.shape[0], group or x.shape[1]), x.dtype)
    return [x, by_group, by_group]


def _check(x: TensorSpec, *affine: TensorSpec, group: int | None = None) -> TensorSpec:
    channels = around_channels(x.shape, "NCHW")[1]
    if group is not None and (group < 1 or channels % group):
        raise Error(f"its {channels} channels do not fall into {group} equal groups")
    if same_shapes(*affine).size not in (channels, group):
        raise Error(f"gamma and beta need an element for each of its {channels} channels")
    return x


@group_norm.gradient
@instance_norm.gradient
def _(
    net: Net,
    dy: BlobReference | None,
    *,
    x: BlobReference,
    gamma: BlobReference,
    epsilon: float,
    group: int | None = None,
) -> Any:
    return dy and net.GroupNormGradient([dy, x, gamma], 3, group=group, epsilon=epsilon)


@operator("GroupNormGradient", outputs=3)
def group_norm_gradient(
    dy: Reals,
    x: Reals,
    gamma: Reals,
    beta: Reals | None = None,
    mean: Reals | None = None,
    inverse_std: Reals | None = None,
    *,
    group: int | None = None,
    epsilon: float = 1e-5,
    order: Literal["NCHW"] = "NCHW",
    out: Sequence[Tensor],
) -> Launches:
    """Give the gradients of the inputs of GroupNorm, or without `group` those of InstanceNorm.

    It does not read the optional inputs, which Caffe2 gives it.
    """
    group = group or max(x.shape[1], 1)
    dy, x, dx = (_by_group(tensor, group) for tensor in (dy, x, out[0]))
    rows = Rows.of(x)
    yield rows.describe(epsilon)
    yield from rows.gradients(dy, gamma.reshape(group, gamma.size // group), dx, *out[1:])


@group_norm_gradient.infer
def _(dy: TensorSpec, x: TensorSpec, gamma: TensorSpec, *, group: int | None) -> list[TensorSpec]:
    return [_check(same_shapes(x, dy), gamma, group=group), gamma, gamma]


def _by_group(x: Tensor, groups: int) -> Tensor:
    return x.reshape(len(x) * groups, math.prod(x.shape[1:]) // groups)
