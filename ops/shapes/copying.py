"""Copying between strided views, which is all that joining, cutting and permuting come to."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from blobnet.runtime import Launch, Shape, Tensor, kernel

# Elements travel as words, so that one compiled kernel serves every type of four bytes or more.
_WORD = np.dtype(np.uint32)
# Where runs are both shorter and more than this, listing them would cost as much as copying them.
_SHORTEST_RUN = 16
_FEW_RUNS = 256


def copy_view(source: Tensor, target: Tensor) -> Launch:
    """Give a launch that does `target[...] = source`. No stride may be negative."""
    spread = np.broadcast_to(source, target.shape)
    outer = max(_scattered_axes(spread), _scattered_axes(target))
    count, length = math.prod(target.shape[:outer]), math.prod(target.shape[outer:])
    in_words = target.itemsize % _WORD.itemsize == 0 and not target.dtype.hasobject
    if not (in_words and target.size) or (length < _SHORTEST_RUN and count > _FEW_RUNS):
        return functools.partial(np.copyto, target, source)
    length *= target.itemsize // _WORD.itemsize
    reads, writes = (_offsets(view.shape[:outer], view.strides) for view in (spread, target))
    arguments = _words(source), reads, _words(target), writes, length
    return _copy_runs.over(count, *arguments, cost=length // 2)


def write_sizes(sizes: Sequence[int], target: Tensor) -> Launch:
    return copy_view(np.array(sizes, target.dtype), target)


def _scattered_axes(view: Tensor) -> int:
    """Count the leading axes, behind which the elements lie in one run."""
    run = view.itemsize
    for axis in reversed(range(view.ndim)):
        if view.shape[axis] > 1 and view.strides[axis] != run:
            return axis + 1
        run *= view.shape[axis]
    return 0


def _offsets(shape: Shape, strides: Shape) -> Tensor:
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(shape, strides, strict=False):
        offsets = np.add.outer(offsets, np.arange(size) * (stride // _WORD.itemsize)).ravel()
    return offsets


def _words(view: Tensor) -> Tensor:
    """Give the memory from the view's first element to its last."""
    last = sum((size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True))
    return as_strided(view, (last // view.itemsize + 1,), (view.itemsize,)).view(_WORD)


@kernel
def _copy_runs(
    start: int,
    stop: int,
    source: Tensor,
    reads: Tensor,
    target: Tensor,
    writes: Tensor,
    length: int,
) -> None:
    for run in range(start, stop):
        old, new = source[reads[run] :], target[writes[run] :]
        for i in range(length):
            new[i] = old[i]
