"""Batch normalisation."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import check_same_type, same_shapes
from blobnet.ops.normalization import batch_kernels as kernels
from blobnet.ops.shapes.channels import Order, around_channels
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Net,
    Reals,
    Tensor,
    TensorSpec,
    allocate,
    operator,
)


@operator("SpatialBN", outputs=(1, 5), in_place=[(0, 0), (3, 1), (4, 2), (5, 3), (6, 4)])
def spatial_bn(
    x: Reals,
    scale: Reals,
    bias: Reals,
    mean: Reals,
    var: Reals,
    sums: Reals | None = None,
    sumsq: Reals | None = None,
    *,
    is_test: bool,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    order: Order = "NCHW",
    num_batches: int = 1,
    unbiased: bool = True,
    out: Sequence[Tensor],
) -> Launches:
    """Normalise each channel: `y = (x - mean) / sqrt(var + epsilon) * scale + bias`.

    With `is_test`, `y` is the only output. In training, the batch's mean and biased variance stand
    in, and four outputs follow: the running `mean` and `var`, each moved `1 - momentum` of the way
    to the batch's (its variance is then `unbiased`); the batch's mean; and
    `1 / sqrt(variance + epsilon)`. With `num_batches` above 1, those come from `sums` and `sumsq`,
    which hold each channel's sum and sum of squares over that many batches.
    """
    check_same_type(x, scale, bias, mean, var)
    outer, channels, inner = around_channels(x.shape, order)
    x, y = (kernels.by_channel(tensor, order) for tensor in (x, out[0]))
    scale, bias, mean, var, *statistics = (v.ravel() for v in (scale, bias, mean, var, *out[1:]))
    factor = allocate((channels,), x.dtype)
    if is_test:
        yield kernels.divide_by_deviation.bind(scale, var, epsilon, factor)
    else:
        new_mean, new_var, batch_mean, inverse_std = statistics
        totals = allocate((2, channels), np.float64)
        if num_batches > 1 and sums is not None and sumsq is not None:
            yield functools.partial(np.stack, [sums.ravel(), sumsq.ravel()], out=totals)
        else:
            yield kernels.channel_sums(x, x, totals)
        count = num_batches * outer * inner
        yield kernels.update_running.bind(
            totals, count, unbiased, momentum, mean, var, new_mean, new_var
        )
        yield kernels.describe_batch.bind(
            totals, count, epsilon, scale, batch_mean, inverse_std, factor
        )
        mean = batch_mean
    yield kernels.normalise(x, mean, factor, bias, y)


@spatial_bn.infer
def _(
    x: TensorSpec,
    *vectors: TensorSpec,
    is_test: bool,
    epsilon: float,
    momentum: float,
    order: Order,
    num_batches: int,
    outputs: int,
) -> list[TensorSpec]:
    if outputs != (1 if is_test else 5):
        raise Error(f"it has one output with is_test and five without, not {outputs}")
    if not (epsilon >= 0 and 0 <= momentum <= 1 and num_batches >= 1):
        raise Error("epsilon must be at least 0, num_batches at least 1, and momentum from 0 to 1")
    if num_batches > 1 and not is_test and len(vectors) < 6:
        raise Error("with num_batches above 1, it needs the inputs sums and sumsq")
    per_channel = _per_channel(x, vectors, order)
    return [x, vectors[2], vectors[3], per_channel, per_channel]


@spatial_bn.gradient
def _(
    net: Net,
    dy: BlobReference | None,
    *,
    inputs: Sequence[BlobReference],
    out: Sequence[BlobReference],
    is_test: bool,
    epsilon: float,
    order: Order,
    num_batches: int,
) -> Any:
    if num_batches > 1 and not is_test:
        raise Error("with num_batches above 1, its gradient would need the other batches")
    x, scale, _bias, mean, var, *_sums = inputs
    statistics = (mean, var) if is_test else out[3:]
    return dy and net.SpatialBNGradient(
        [x, scale, dy, *statistics], 3, is_test=is_test, epsilon=epsilon, order=order
    )


@operator("SpatialBNGradient", outputs=3)
def spatial_bn_gradient(
    x: Reals,
    scale: Reals,
    dy: Reals,
    mean: Reals,
    spread: Reals,
    *,
    is_test: bool = False,
    epsilon: float = 1e-5,
    order: Order = "NCHW",
    out: Sequence[Tensor],
) -> Launches:
    """Give the gradients of SpatialBN's `x`, `scale` and `bias`.

    `mean` and `spread` are its last two outputs, or with `is_test` its inputs `mean` and `var`.
    """
    outer, channels, inner = around_channels(x.shape, order)
    x, dy, dx = (kernels.by_channel(tensor, order) for tensor in (x, dy, out[0]))
    scale, mean, spread, dscale, dbias = (v.ravel() for v in (scale, mean, spread, *out[1:]))
    inverse_std = allocate((channels,), x.dtype) if is_test else spread
    if is_test:
        yield kernels.divide_by_deviation.bind(np.ones_like(scale), spread, epsilon, inverse_std)
    totals, weights = allocate((2, channels), np.float64), allocate((3, channels), x.dtype)
    yield kernels.channel_sums(dy, x, totals)
    # An element's share in the statistics, through which its gradient flows as well.
    share = 0.0 if is_test else 1 / max(outer * inner, 1)
    yield kernels.channel_gradients.bind(
        totals, share, scale, mean, inverse_std, dscale, dbias, weights
    )
    yield kernels.input_gradient(x, dy, mean, weights, dx)


@spatial_bn_gradient.infer
def _(
    x: TensorSpec, scale: TensorSpec, dy: TensorSpec, *statistics: TensorSpec, order: Order
) -> list[TensorSpec]:
    _per_channel(x, [scale, *statistics], order)
    return [same_shapes(x, dy), scale, scale]


def _per_channel(x: TensorSpec, vectors: Sequence[TensorSpec], order: Order) -> TensorSpec:
    channels = around_channels(x.shape, order)[1]
    if any(vector.size != channels for vector in vectors):
        raise Error(
            f"in order {order} its input has {channels} channels, "
            "and each parameter and statistic needs one element for each"
        )
    return TensorSpec([channels], x.dtype)
