"""Local response normalisation, across neighbouring channels."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import same_shapes
from blobnet.ops.shapes.channels import Order, around_channels
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Launch,
    Launches,
    Net,
    Tensor,
    TensorSpec,
    allocate,
    kernel,
    operator,
)

# This many sums stay in the first cache while every channel of the window is added to them.
_PIECE = 2048


@operator("LRN", outputs=(1, 2))
def lrn(
    x: Floats,
    *,
    size: int,
    alpha: float = 0.0,
    beta: float = 0.0,
    bias: float = 1.0,
    order: Order = "NCHW",
    out: Sequence[Tensor],
) -> Launches:
    """Give `y = x * scale ** -beta`, and optionally `scale`.

    `scale` is `bias + alpha / size * s`, where `s` is the sum of the squares of `x` over the `size`
    channels round each element.
    """
    scale = out[1] if len(out) == 2 else allocate(x.shape, x.dtype)
    yield _window_sums(x, x, _window(size), order, alpha / size, bias, scale)
    yield from _divide_by_power(x, scale, beta, out[0])


@lrn.gradient
def _(
    net: Net, dy: BlobReference | None, *, x: BlobReference, **arguments: Any
) -> BlobReference | None:
    return dy and net.LRNGradient([x, dy], **arguments)


@operator("LRNGradient")
def lrn_gradient(
    x: Floats,
    dy: Floats,
    third: Floats | None = None,
    *,
    size: int,
    alpha: float = 0.0,
    beta: float = 0.0,
    bias: float = 1.0,
    order: Order = "NCHW",
    out: Tensor,
) -> Launches:
    """Give the gradient of LRN's `x`. It computes `scale` again, so it needs neither output.

    Three inputs are Caffe2's: `x`, `y` and `dy`.
    """
    dy = dy if third is None else third
    scale, direct = allocate(x.shape, x.dtype), allocate(x.shape, x.dtype)
    yield _window_sums(x, x, _window(size), order, alpha / size, bias, scale)
    yield from _divide_by_power(dy, scale, beta, direct)
    # An element also acts through the scale of each channel in whose window it lies.
    ratio, (before, after) = scale, _window(size)
    yield functools.partial(np.divide, x, scale, ratio)
    yield _window_sums(direct, ratio, (after, before), order, -2 * alpha * beta / size, 0, out)
    yield functools.partial(np.multiply, out, x, out)
    yield functools.partial(np.add, out, direct, out)


@lrn.infer
@lrn_gradient.infer
def _(*inputs: TensorSpec, size: int, order: Order) -> list[TensorSpec]:
    if size < 1:
        raise Error(f"size must be at least 1, not {size}")
    around_channels(inputs[0].shape, order)
    return [same_shapes(*inputs)] * 2


def _window(size: int) -> tuple[int, int]:
    """Give how many channels a window reaches before its own, and after."""
    return (size - 1) // 2, size // 2


def _window_sums(
    a: Tensor,
    b: Tensor,
    window: tuple[int, int],
    order: Order,
    factor: float,
    offset: float,
    out: Tensor,
) -> Launch:
    """Give `offset + factor * s`, where `s` sums `a * b` over each element's window of channels."""
    outer, channels, inner = around_channels(a.shape, order)
    a, b, out = (tensor.reshape(outer, channels * inner) for tensor in (a, b, out))
    # In either order, the next channel lies `inner` further along a row.
    shifts = inner * np.arange(-min(window[0], channels), min(window[1], channels) + 1)
    pieces = -(-channels * inner // _PIECE)
    arguments = pieces, a, b, shifts, np.float32(factor), np.float32(offset), out
    return _sum_shifted.over(outer * pieces, *arguments, cost=min(_PIECE, a.shape[1]) * 2)


@kernel
def _sum_shifted(
    start: int,
    stop: int,
    pieces: int,
    a: Tensor,
    b: Tensor,
    shifts: Tensor,
    factor: float,
    offset: float,
    out: Tensor,
) -> None:
    width = a.shape[1]
    for item in range(start, stop):
        row, piece = divmod(item, pieces)
        begin, end = piece * _PIECE, min((piece + 1) * _PIECE, width)
        sums = out[row, begin:end]
        for i in range(len(sums)):
            sums[i] = offset
        for shift in shifts:
            first, past = max(begin, -shift), min(end, width - shift)
            left, right, sums = a[row, first + shift :], b[row, first + shift :], out[row, first:]
            for i in range(past - first):
                sums[i] += factor * left[i] * right[i]


def _divide_by_power(x: Tensor, base: Tensor, exponent: float, out: Tensor) -> Launches:
    if exponent == 0.75:  # The usual one, which two square roots give much faster than `pow`.
        yield _divide_by_three_quarters_power.over(
            x.size, x.ravel(), base.ravel(), out.ravel(), cost=4
        )
    else:
        yield functools.partial(np.power, base, np.float32(-exponent), out)
        yield functools.partial(np.multiply, out, x, out)


@kernel
def _divide_by_three_quarters_power(
    start: int, stop: int, x: Tensor, base: Tensor, out: Tensor
) -> None:
    x, base, out = x[start:stop], base[start:stop], out[start:stop]
    for i in range(len(out)):
        root = np.sqrt(base[i])
        out[i] = x[i] / (root * np.sqrt(root))
