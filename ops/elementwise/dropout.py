"""Dropout."""

import functools
from collections.abc import Sequence

import numpy as np

from blobnet.ops.common import copy_elements, same_shapes
from blobnet.runtime import (
    BlobReference,
    Bools,
    Context,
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


@operator("Dropout", outputs=(1, 2), in_place=True)
def dropout(
    x: Floats, *, is_test: bool, ratio: float = 0.5, ctx: Context, out: Sequence[Tensor]
) -> Launches:
    """Zero each element of `x` with probability `ratio`, and divide the rest by `1 - ratio`.

    The second output, which the gradient needs, is the bool mask of the elements kept.
    With `is_test`, it copies `x`, and the mask is empty.
    """
    if is_test:
        yield from copy_elements(x, out[0])
        return
    mask = out[1] if len(out) == 2 else allocate(x.shape, np.bool_)
    # One draw is the key to the whole mask, whose parts any thread can then compute.
    key = np.empty(1)
    yield functools.partial(ctx.random.random, out=key)
    threshold = np.uint64(ratio * 2**64)
    yield _draw_mask.over(x.size, key.view(np.uint64), threshold, mask.ravel(), cost=4)
    yield _masked(x, mask, ratio, out[0])


@dropout.infer
def _(x: TensorSpec, *, is_test: bool, ratio: float) -> tuple[TensorSpec, TensorSpec]:
    check_ratio(ratio)
    return x, TensorSpec([0] if is_test else x.shape, np.bool_)


@dropout.gradient
def _(
    net: Net, dy: BlobReference | None, *, out: Sequence[BlobReference], is_test: bool, ratio: float
) -> BlobReference | None:
    if is_test:
        return dy and net.Copy(dy)
    if len(out) < 2:
        raise Error("its gradient needs the mask. Give it a second output")
    return dy and net.DropoutGradient([dy, out[1]], ratio=ratio)


@operator("DropoutGradient", in_place=True)
def dropout_gradient(dy: Floats, mask: Bools, *, ratio: float = 0.5, out: Tensor) -> Launches:
    """Zero and scale `dy` as Dropout did its input."""
    yield _masked(dy, mask, ratio, out)


@dropout_gradient.infer
def _(dy: TensorSpec, mask: TensorSpec, *, ratio: float) -> TensorSpec:
    check_ratio(ratio)
    return same_shapes(dy, mask)


def check_ratio(ratio: float) -> None:
    if not 0 <= ratio < 1:
        raise Error(f"ratio must be at least 0 and below 1, not {ratio:g}")


def _masked(x: Tensor, mask: Tensor, ratio: float, y: Tensor) -> Launch:
    scale, in_place = np.float32(1 / (1 - ratio)), np.may_share_memory(x, y)
    return _apply_mask.over(x.size, x.ravel(), mask.ravel(), scale, y.ravel(), in_place)


@kernel
def _draw_mask(start: int, stop: int, key: Tensor, threshold: int, mask: Tensor) -> None:
    """Draw from SplitMix64, whose nth number follows from the key and n alone."""
    step, mask = np.uint64(0x9E3779B97F4A7C15), mask[start:stop]
    state = key[0] + np.uint64(start) * step
    for i in range(len(mask)):
        state += step
        bits = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        mask[i] = (bits ^ bits >> np.uint64(31)) >= threshold


@kernel
def _apply_mask(
    start: int, stop: int, x: Tensor, mask: Tensor, scale: float, y: Tensor, in_place: bool
) -> None:
    x, mask, y = x[start:stop], mask[start:stop], y[start:stop]
    # LLVM runs a loop unvectorized if its two arrays turn out to be one.
    if in_place:
        for i in range(len(y)):
            y[i] *= scale if mask[i] else np.float32(0)
    else:
        for i in range(len(y)):
            y[i] = x[i] * (scale if mask[i] else np.float32(0))
