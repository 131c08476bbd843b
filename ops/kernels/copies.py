"""Copying between strided views, which is all that joining, cutting and permuting come to."""

import functools
from collections.abc import Sequence

import numpy as np

from blobnet.ops.kernels import simd
from blobnet.ops.kernels.layouts import KernelCall, first_element, merged, offset_of, table_of
from blobnet.ops.kernels.simd import HALF, Pointer, address, least, quotient
from blobnet.runtime import Launch, Launches, Operator, Shape, Tensor, kernel
from blobnet.runtime.schemas.schema import own_operators

# Elements travel as bytes, so that one compiled kernel serves every type.
_BYTE, _WORD = np.dtype(np.uint8), 4
# The kernel copies one run, or one word, about as fast as NumPy copies this many elements.
_SHORTEST_RUN = 8
_FEW_RUNS = 256
# The bytes of a long run that go to one thread at least.
_PIECE = 1 << 16
# A square of this many words uses the whole of each cache line that it touches, on both sides.
_TILE = 16


def copy_view(source: Tensor, target: Tensor) -> Launch:
    """Give a launch that does `target[...] = source`. The two have one type, and do not overlap."""
    views = source.shape, source.strides, target.shape, target.strides
    if target.size and not target.dtype.hasobject and (plan := _plan(*views, target.itemsize)):
        return plan.launch(first_element(source).view(_BYTE), first_element(target).view(_BYTE))
    return functools.partial(np.copyto, target, source)


@functools.lru_cache(maxsize=512)
def _plan(
    own: Shape, reads: Shape, shape: Shape, writes: Shape, itemsize: int
) -> KernelCall | None:
    """`own` is the source's shape, and `reads` and `writes` are strides."""
    spread = [step * (size > 1) for size, step in zip(own[::-1], reads[::-1], strict=True)]
    every = zip(shape[::-1], spread + [0] * len(shape), writes[::-1], strict=False)
    axes, length, count = [axis for axis in every if axis[0] > 1], itemsize, 1
    while axes and axes[0][1:] == (length, length):
        length *= axes.pop(0)[0]
    for size, _, _ in axes:
        count *= size
    if length >= _SHORTEST_RUN * itemsize or count <= _FEW_RUNS:
        pieces = -(-length // _PIECE)
        cost = 8 + length / pieces / 16
        return KernelCall(_copy_runs, count * pieces, cost, (_layouts(axes), length, pieces))
    if itemsize != _WORD:
        return None
    if length > _WORD:
        axes, count = [(length // _WORD, _WORD, _WORD), *axes], count * length // _WORD
    # Rows of the target, and across them an axis along which the source has no gaps, if any is.
    along = axes.pop(0)
    gapless = [axis for axis in axes if axis[1] == _WORD and along[1] and along[2] == _WORD]
    across = gapless[0] if gapless else axes[0] if axes else (1, 0, 0)
    if across in axes:
        axes.remove(across)
    bands = -(-across[0] // _TILE)
    items, sides = count // along[0] // across[0] * bands, (*along, *across)
    return KernelCall(_copy_words, items, count / items, (_layouts(axes), sides))


def _layouts(axes: Sequence[tuple[int, int, int]]) -> Tensor:
    return table_of([[merged((axis[0], axis[side]) for axis in axes) for side in (1, 2)]])


def copy_within(x: Tensor, whole: Tensor, corner: Sequence[int], border: Tensor) -> Launches:
    """Put `x` into `whole` at `corner`, and the one element of `border` all round it."""
    for axis, (start, size) in enumerate(zip(corner, x.shape, strict=True)):
        if size < whole.shape[axis]:
            ahead = (slice(None),) * axis
            sides = whole[*ahead, :start], whole[*ahead, start + size :]
            yield from (copy_view(border, side) for side in sides if side.size)
            whole = whole[*ahead, start : start + size]
    yield copy_view(x, whole)


def box_of(x: Tensor, cuts: Sequence[slice] | None) -> Tensor:
    """Give a view even of a scalar, which indexing would copy."""
    return x[tuple(cuts)] if cuts else x


def write_sizes(sizes: Sequence[int], target: Tensor) -> Launches:
    if target.size:
        yield copy_view(np.array(sizes, target.dtype), target.ravel())


def tells_sizes(declared: Operator, *outputs: int) -> None:
    """Declare outputs that follow from shapes, so that later operators need not wait for them."""
    own_operators[declared.name].size_outputs = outputs


@kernel
def _copy_runs(
    start: int, stop: int, source: Tensor, target: Tensor, layouts: Tensor, length: int, pieces: int
) -> None:
    reads, writes = address(layouts, 0), address(layouts, layouts.shape[2])
    for item in range(start, stop):
        run = quotient(item, pieces)
        first = (item - run * pieces) * _PIECE
        old, new = offset_of(reads, run) + first, offset_of(writes, run) + first
        simd.copy_bytes(address(source, old), address(target, new), least(_PIECE, length - first))


@kernel
def _copy_words(
    start: int, stop: int, source: Tensor, target: Tensor, layouts: Tensor, sides: tuple[int, ...]
) -> None:
    """Copy matrices, a band of `_TILE` rows at a time.

    `sides` gives for their columns and then their rows the number, and the strides on both sides.
    """
    simd.keep_loops_plain()
    width, old_step, new_step, height, old_pitch, new_pitch = sides
    bands, columns = quotient(height - 1, _TILE) + 1, simd.reserve_offsets(HALF)
    for j in range(HALF):
        columns[j] = j * old_step >> 2
    is_transposed = old_pitch == new_step == _WORD
    for item in range(start, stop):
        matrix = quotient(item, bands)
        top = (item - matrix * bands) * _TILE
        rows = least(_TILE, height - top)
        old = offset_of(address(layouts, 0), matrix) + top * old_pitch
        new = offset_of(address(layouts, layouts.shape[2]), matrix) + top * new_pitch
        a, b = simd.floats_at(source, old), simd.floats_at(target, new)
        squares = (rows & -HALF, width & -HALF) if is_transposed else (0, 0)
        for j in range(0, squares[1], HALF):
            for i in range(0, squares[0], HALF):
                corner = address(b, (i * new_pitch >> 2) + j)
                simd.transpose(address(a, (j * old_step >> 2) + i), columns, corner, new_pitch >> 2)
        for i in range(rows):
            ends = address(a, i * old_pitch >> 2), address(b, i * new_pitch >> 2)
            first = squares[1] if i < squares[0] else 0
            _copy_row(ends, old_step >> 2, new_step >> 2, first, width)


@kernel
def _copy_row(
    ends: tuple[Pointer, Pointer], old_step: int, new_step: int, first: int, stop: int
) -> None:
    if old_step == 0 and new_step == 1:
        value = ends[0][0]
        for j in range(first, stop):
            ends[1][j] = value
    else:
        for j in range(first, stop):
            ends[1][j * new_step] = ends[0][j * old_step]
