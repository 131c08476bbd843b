"""Convolutions of bytes, as products of the filters with a matrix of all windows."""

import functools
import math
from typing import Unpack

import numpy as np

from blobnet.ops.linalg.integers import Bytes, matmul_integer
from blobnet.ops.vision.window import Window, WindowArguments
from blobnet.runtime import (
    Error,
    Launches,
    Shape,
    Tensor,
    TensorSpec,
    allocate,
    no_gradient,
    operator,
)


@operator("ConvInteger")
def conv_integer(
    x: Bytes,
    w: Bytes,
    x_zero: Bytes,
    w_zero: Bytes,
    *,
    group: int = 1,
    infer_kernel: bool = False,
    out: Tensor,
    **how: Unpack[WindowArguments],
) -> Launches:
    """Give the Conv of `x - x_zero` with `w - w_zero`, exactly, in int32. Channels come first.

    `x_zero` is one number, and `w_zero` is one, or one for each filter.
    """
    if not out.size:
        return
    window = _window(x.shape, w.shape, infer_kernel, how)
    if window.padded != window.sizes:
        padded = allocate((*x.shape[:2], *window.padded), x.dtype)
        yield functools.partial(np.copyto, padded, x_zero.reshape(()))
        yield functools.partial(np.copyto, window.interior(padded), x)
        x = padded
    if not (windows := window.view(x)).flags.c_contiguous:
        scattered, windows = windows, allocate(windows.shape, x.dtype)
        yield functools.partial(np.copyto, windows, scattered)
    filters, depth, places = len(w) // group, math.prod(w.shape[1:]), math.prod(window.counts)
    yield from matmul_integer(
        w.reshape(group, filters, depth),
        windows.reshape(len(x), group, depth, places),
        w_zero if w_zero.size == 1 else w_zero.reshape(group, filters, 1),
        x_zero,
        out=out.reshape(len(x), group, filters, places),
    )


@conv_integer.infer
def _(
    x: TensorSpec,
    w: TensorSpec,
    x_zero: TensorSpec,
    w_zero: TensorSpec,
    *,
    group: int,
    infer_kernel: bool,
    **how: Unpack[WindowArguments],
) -> TensorSpec:
    window = _window(x.shape, w.shape, infer_kernel, how)
    if window.channels_last or w.shape[2:] != window.kernel:
        raise Error(f"its weights must be [filters, channels, *{list(window.kernel)}]")
    if group < 1 or w.shape[0] % group or w.shape[1] * group != x.shape[1]:
        raise Error(f"its weights do not fit {x.shape[1]} channels in {group} groups")
    if x_zero.size != 1 or x_zero.dtype != x.dtype or w_zero.size not in (1, w.shape[0]):
        raise Error("it needs one zero point like its input, and one for all filters or for each")
    return TensorSpec((x.shape[0], w.shape[0], *window.counts), np.int32)


conv_integer.gradient(no_gradient)


def _window(x: Shape, w: Shape, infer_kernel: bool, how: WindowArguments) -> Window:
    return Window.sliding(x, {**how, "kernels": w[2:]} if infer_kernel else how)
