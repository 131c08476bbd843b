"""What a spectrogram needs besides its transform: frames of a signal, and the mel scale."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from blobnet.ops.kernels.copies import copy_view
from blobnet.ops.shapes.sizes import number_from
from blobnet.runtime import (
    BlobReference,
    Error,
    Indices,
    Launches,
    Net,
    Reals,
    Sizes,
    Tensor,
    TensorSpec,
    no_gradient,
    operator,
)


@operator("Frame")
def frame(x: Tensor, length: Sizes, step: Sizes, *, out: Tensor) -> Launches:
    """Cut axis 1 of `x` into frames of `length`, which start `step` apart, and so may overlap.

    `[batch, time, ...]` becomes `[batch, frames, length, ...]`. No frame runs past the end.
    """
    batch, time, *rest = x.strides
    yield copy_view(as_strided(x, out.shape, (batch, step.item() * time, time, *rest)), out)


@frame.infer
def _framed(x: TensorSpec, length: TensorSpec, step: TensorSpec) -> TensorSpec | None:
    size, stride = number_from(length, None, "length"), number_from(step, None, "step")
    if size is None or stride is None:
        return None
    if x.ndim < 2 or not 0 < size <= x.shape[1] or stride < 1:
        raise Error(f"axis 1 of its input cannot be cut into frames of {size}, {stride} apart")
    return TensorSpec((x.shape[0], (x.shape[1] - size) // stride + 1, size, *x.shape[2:]), x.dtype)


@frame.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference]) -> BlobReference:
    return net.FrameGradient([dy, *inputs])


@operator("FrameGradient")
def frame_gradient(dy: Reals, x: Tensor, length: Sizes, step: Sizes, *, out: Tensor) -> None:
    """Add up the frames of `dy` at the places in `x` from which Frame took them."""
    out.fill(0)
    for n in range(dy.shape[1]):
        out[:, n * step.item() :][:, : length.item()] += dy[:, n]


@frame_gradient.infer
def _(dy: TensorSpec, x: TensorSpec, length: TensorSpec, step: TensorSpec) -> TensorSpec:
    if (y := _framed(x, length, step)) is not None and y.shape != dy.shape:
        raise Error(f"the output's gradient must be {y}")
    return TensorSpec(x.shape, dy.dtype)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: Indices, dft_length: Indices, sample_rate: Indices, lowest: Reals, highest: Reals
) -> Tensor:
    """Give the float64 matrix that turns a one-sided spectrum into `bands` on the mel scale.

    Its columns are triangles, whose corners are whole bins from `lowest` to `highest` hertz.
    """
    count, length, rate = bands.item(), dft_length.item(), sample_rate.item()
    if min(count, length, rate) < 1 or not 0 <= lowest.item() <= highest.item() <= rate / 2:
        raise Error("its sizes must be positive, and its frequencies rise to at most half the rate")
    low, high = (2595 * math.log10(1 + edge.item() / 700) for edge in (lowest, highest))
    hertz = 700 * (10 ** (np.linspace(low, high, count + 2, endpoint=False) / 2595) - 1)
    corners, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    reach = np.where(bins < peak, peak - left, right - peak)
    weights: Tensor = np.maximum(1 - abs(bins - peak) / np.maximum(reach, 1), 0)
    return weights


mel_weight_matrix.gradient(no_gradient)
