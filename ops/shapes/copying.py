"""Copying between strided views, which is all that joining, cutting and permuting come to."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from blobnet.ops.common import offsets
from blobnet.runtime import Launch, Operator, Shape, Tensor, kernel
from blobnet.runtime.schemas.schema import own_operators

# Elements travel as words, so that one compiled kernel serves every type of four bytes or more.
_WORD = np.dtype(np.uint32)
# Where runs are both shorter and more than this, listing them would cost as much as copying them.
_SHORTEST_RUN = 16
_FEW_RUNS = 256
# A square of this many words uses the whole of each cache line that it touches, on both sides.
_TILE = 16


def copy_view(source: Tensor, target: Tensor) -> Launch:
    """Give a launch that does `target[...] = source`."""
    if min((*source.strides, *target.strides), default=0) < 0:
        return functools.partial(np.copyto, target, source)
    spread = np.broadcast_to(source, target.shape)
    outer = max(_scattered_axes(spread), _scattered_axes(target))
    count, length = math.prod(target.shape[:outer]), math.prod(target.shape[outer:])
    in_words = target.itemsize % _WORD.itemsize == 0 and not target.dtype.hasobject
    if in_words and target.size and (length >= _SHORTEST_RUN or count <= _FEW_RUNS):
        length *= target.itemsize // _WORD.itemsize
        reads, writes = (_offsets(view.shape[:outer], view.strides) for view in (spread, target))
        arguments = _words(source), reads, _words(target), writes, length
        return _copy_runs.over(count, *arguments, cost=length // 2)
    one_word_each = target.size and target.itemsize == _WORD.itemsize
    if one_word_each and source.shape == target.shape and target.flags.c_contiguous:
        for axis in range(target.ndim - 1):
            wide = min(target.shape[axis], target.shape[-1]) >= _TILE
            if wide and source.strides[axis] == _WORD.itemsize:
                return _transposing(np.moveaxis(source, axis, -2), np.moveaxis(target, axis, -2))
    return functools.partial(np.copyto, target, source)


def _transposing(source: Tensor, target: Tensor) -> Launch:
    """Copy matrices, which lie column by column in `source` and row by row in `target`."""
    *outer, rows, columns = target.shape
    reads, writes = (_offsets(outer, view.strides) for view in (source, target))
    steps = source.strides[-1] // _WORD.itemsize, target.strides[-2] // _WORD.itemsize
    arguments = _words(source), reads, _words(target), writes, (rows, columns), steps
    return _copy_tiles.over(len(reads), *arguments, cost=rows * columns)


def box_of(x: Tensor, cuts: Sequence[slice] | None) -> Tensor:
    """Give a view even of a scalar, which indexing would copy."""
    return x[tuple(cuts)] if cuts else x


def write_sizes(sizes: Sequence[int], target: Tensor) -> Launch:
    return _copy_sizes.bind(np.array(sizes, np.int64), target.ravel())


def tells_sizes(declared: Operator, *outputs: int) -> None:
    """Declare outputs that follow from shapes, so that later operators need not wait for them."""
    own_operators[declared.name].size_outputs = outputs


def _scattered_axes(view: Tensor) -> int:
    """Count the leading axes, behind which the elements lie in one run."""
    run = view.itemsize
    for axis in reversed(range(view.ndim)):
        if view.shape[axis] > 1 and view.strides[axis] != run:
            return axis + 1
        run *= view.shape[axis]
    return 0


def _offsets(shape: Sequence[int], strides: Shape) -> Tensor:
    """List, in words, where each index of the leading axes lies."""
    return offsets(shape, [stride // _WORD.itemsize for stride in strides[: len(shape)]])


def _words(view: Tensor) -> Tensor:
    """Give the memory from the view's first element to its last."""
    last = sum((size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True))
    return as_strided(view, (last // view.itemsize + 1,), (view.itemsize,)).view(_WORD)


@kernel
def _copy_sizes(sizes: Tensor, target: Tensor) -> None:
    for n in range(len(sizes)):
        target[n] = sizes[n]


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


@kernel
def _copy_tiles(
    start: int,
    stop: int,
    source: Tensor,
    reads: Tensor,
    target: Tensor,
    writes: Tensor,
    shape: tuple[int, int],
    steps: tuple[int, int],
) -> None:
    (rows, columns), (column_step, row_step) = shape, steps
    for matrix in range(start, stop):
        for top in range(0, rows, _TILE):
            for left in range(0, columns, _TILE):
                for row in range(top, min(top + _TILE, rows)):
                    old = reads[matrix] + left * column_step + row
                    new = writes[matrix] + row * row_step + left
                    # Unsigned indices spare numba its test for negative ones.
                    for i in range(min(_TILE, columns - left)):
                        target[np.uint64(new + i)] = source[np.uint64(old + i * column_step)]
