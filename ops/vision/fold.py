"""Fold, which adds the columns that hold an image's windows back into an image."""

import math
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from blobnet.ops.vision.window import Window
from blobnet.runtime import (
    BlobReference,
    Error,
    Net,
    Shape,
    Sizes,
    Tensor,
    TensorSpec,
    operator,
)


class _Steps(TypedDict, total=False):
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]


@operator("Fold")
def fold(x: Tensor, sizes: Sizes, kernel: Sizes, **steps: Unpack[_Steps]) -> Tensor:
    """Add up overlapping windows of shape `kernel` into images `[N, C, *sizes]`.

    `x` is `[N, C * prod(kernel), windows]`. The windows stand where those of Conv would.
    """
    window, shape = _window(x.shape, sizes.tolist(), kernel.tolist(), steps)
    padded = np.zeros((*shape[:2], *window.padded), x.dtype)
    windows = window.view(padded)
    parts = x.reshape(windows.shape)
    for tap in np.ndindex(window.kernel):
        windows[:, :, *tap] += parts[:, :, *tap]
    return window.interior(padded)


@fold.infer
def _(
    x: TensorSpec, sizes: TensorSpec, kernel: TensorSpec, **steps: Unpack[_Steps]
) -> TensorSpec | None:
    if sizes.values is None or kernel.values is None:
        return None
    return TensorSpec(_window(x.shape, sizes.values, kernel.values, steps)[1], x.dtype)


@fold.gradient
def _(net: Net, dy: BlobReference, *, kernel: BlobReference, **steps: Unpack[_Steps]) -> Any:
    return net.Unfold([dy, kernel], **steps)


@operator("Unfold")
def unfold(x: Tensor, kernel: Sizes, **steps: Unpack[_Steps]) -> Tensor:
    """Give each window of shape `kernel` on the images `x` as a column, as Fold takes them."""
    window = Window.sliding(x.shape, {"kernels": kernel.tolist(), **steps})
    padded = np.zeros((*x.shape[:2], *window.padded), x.dtype)
    window.interior(padded)[...] = x
    return window.view(padded).reshape(_columns(x.shape, window))


@unfold.infer
def _(x: TensorSpec, kernel: TensorSpec, **steps: Unpack[_Steps]) -> TensorSpec | None:
    if kernel.values is None:
        return None
    window = Window.sliding(x.shape, {"kernels": kernel.values, **steps})
    return TensorSpec(_columns(x.shape, window), x.dtype)


@unfold.gradient
def _(
    net: Net, dy: BlobReference, *, x: BlobReference, kernel: BlobReference, **steps: Unpack[_Steps]
) -> Any:
    sizes = net.SliceAxes(net.Shape(x), starts=[2], ends=[np.iinfo(np.int32).max])
    return net.Fold([dy, sizes, kernel], **steps)


def _columns(images: Shape, window: Window) -> Shape:
    return images[0], images[1] * math.prod(window.kernel), math.prod(window.counts)


def _window(
    columns: Shape, sizes: Sequence[int], kernel: Sequence[int], steps: _Steps
) -> tuple[Window, Shape]:
    """Give the windows, and the shape of the images on which they stand."""
    if (
        len(columns) != 3
        or np.ndim(sizes) != 1
        or np.ndim(kernel) != 1
        or min(sizes, default=0) < 0
    ):
        raise Error("it needs columns with three axes, a vector of sizes and one for the kernel")
    window = Window.sliding((1, 1, *sizes), {"kernels": kernel, **steps})
    images = columns[0], columns[1] // math.prod(kernel), *sizes
    if columns != _columns(images, window):
        count, taps = math.prod(window.counts), math.prod(kernel)
        raise Error(f"the columns must have shape [N, C * {taps}, {count}], not {list(columns)}")
    return window, images
