"""Normalisation of each example's channels, in groups or one by one."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from blobnet.ops.common import same_shapes
from blobnet.ops.normalization.row_kernels import Rows
from blobnet.ops.shapes.channels import around_channels
from blobnet.runtime import BlobReference, Error, Launches, Net, Reals, Tensor, TensorSpec, operator


@operator("GroupNorm")
def group_norm(
    x: Reals,
    gamma: Reals,
    beta: Reals,
    *,
    group: int,
    epsilon: float = 1e-5,
    order: Literal["NCHW"] = "NCHW",
    out: Tensor,
) -> Launches:
    """Give `(x - mean) / sqrt(variance + epsilon) * gamma + beta`.

    Each example's channels fall into `group` groups, each with its own mean and variance. `gamma`
    and `beta` have an element for each channel, or for each group.
    """
    if x.size:
        gamma, beta = gamma.reshape(group, -1), beta.reshape(group, -1)
        yield Rows.of(_by_group(x, group)).normalise(gamma, beta, epsilon, _by_group(out, group))


@operator("InstanceNorm")
def instance_norm(
    x: Reals,
    gamma: Reals,
    beta: Reals,
    *,
    epsilon: float = 1e-5,
    order: Literal["NCHW"] = "NCHW",
    out: Tensor,
) -> Launches:
    """Do as GroupNorm does, with a group for each channel."""
    yield from group_norm(x, gamma, beta, group=x.shape[1], epsilon=epsilon, out=out)


@group_norm.infer
@instance_norm.infer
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
    dy: BlobReference,
    *,
    x: BlobReference,
    gamma: BlobReference,
    epsilon: float,
    group: int | None = None,
) -> Any:
    return net.GroupNormGradient([dy, x, gamma], 3, group=group, epsilon=epsilon)


@operator("GroupNormGradient", outputs=3)
def group_norm_gradient(
    dy: Reals,
    x: Reals,
    gamma: Reals,
    *,
    group: int | None = None,
    epsilon: float = 1e-5,
    out: Sequence[Tensor],
) -> Launches:
    """Give the gradients of the inputs of GroupNorm, or without `group` those of InstanceNorm."""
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
