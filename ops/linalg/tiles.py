"""The kernels that multiply matrices.

A matrix here is `(elements, batches, rows, columns)`, and its entry `[n, i, j]` is
`elements[batches[n] + rows[i] + columns[j]]`. Such tables of offsets describe a transposed matrix,
or all the windows of an image, as easily as a plain one. A table's last offset is its largest.

The method is Goto's. A block of the right-hand matrix is packed into panels that stay in the
second-level cache, and each panel meets `ROWS` rows of the left-hand matrix in registers. Every
entry is summed in the order of its depth, so how rows and columns are split changes no bit.
"""

from typing import TypeAlias

import numpy as np

from blobnet.ops.common import ZERO
from blobnet.ops.linalg import simd
from blobnet.ops.linalg.simd import HALF, LANES, Pointer, address, least
from blobnet.runtime import Tensor, kernel

Matrix: TypeAlias = tuple[Tensor, Tensor, Tensor, Tensor]
# A corner of a matrix: where its offsets count from, and its tables of rows and of columns.
_View: TypeAlias = tuple[Pointer, Pointer, Pointer]

# With AVX2, six vectors of sums and their two operands just fit the registers.
ROWS = 6
# The limits of a packed block: its elements (256 KiB), its columns and its depth.
BLOCK = 1 << 16
MAX_COLUMNS = 256
MAX_DEPTH = 1024

_TILE = ROWS * LANES + HALF
# Packing this much depth of every panel in turn reads memory in few enough streams to prefetch.
_SLAB = 16
# How many columns ahead to fetch while packing.
_AHEAD = 4 * LANES

# Rows that cannot be read in place are copied, a band at a time.
# The pitch has room for a vector's overrun, and staggers rows in the cache.
_BAND = 8 * ROWS
_PITCH = MAX_DEPTH + 11 * LANES
_BAND_SIZE = _BAND * _PITCH
_ROW_STARTS = np.arange(_BAND) * _PITCH


@kernel
def multiply_blocks(
    start: int,
    stop: int,
    a: Matrix,
    b: Matrix,
    out: Matrix,
    bias: Matrix,
    tasks: Tensor,
    runs: tuple[int, int, int, int, int, int],
    depth_block: int,
    accumulate: bool,
    relu: bool,
) -> None:
    """Compute blocks of `a @ b + bias`. A task lists blocks as (batch, top, bottom, left, width).

    Tables consist of runs of adjacent offsets, which can be read by vectors. `runs` gives their
    lengths for the rows and the depth of `a`, for the columns of `out` (and of `bias`, unless they
    are all one), and for the depth and the columns of `b`; and then the spacing within the last.
    """
    simd.keep_loops_plain()
    panels, band, sums = simd.reserve(BLOCK), simd.reserve(_BAND_SIZE), simd.reserve(_TILE)
    row_run, a_run, out_run, b_run, column_run, spacing = runs
    depth = len(a[3])
    for number in range(start * tasks.shape[1], stop * tasks.shape[1]):
        block = address(tasks, number * tasks.shape[2])
        n, top, bottom, left, width = block[0], block[1], block[2], block[3], block[4]
        a_room, b_room = len(a[0]) - a[1][n], len(b[0]) - b[1][n] - b[2][-1]
        for k in range(0, depth, depth_block):
            length = least(depth_block, depth - k)
            panel_runs = column_run - left % column_run, column_run, spacing
            gapless = k % b_run + length <= b_run
            _pack(_view(b, n, k, left), length, width, gapless, panel_runs, b_room, panels)

            base = out if k or accumulate else bias
            store_runs = out_run - left % out_run, out_run
            finish = base[3][-1] > 0, relu and k + length == depth
            for i in range(top, bottom, _BAND):
                given, height = _view(a, n, i, k), least(_BAND, bottom - i)
                rows = band, address(_ROW_STARTS, 0)
                if k % a_run + length <= a_run:
                    rows = address(given[0], given[2][0]), given[1]
                elif i % row_run + height <= row_run:
                    _copy_columns(given, height, length, band)
                else:
                    _copy_rows(given, height, length, (a_run - k % a_run, a_run), a_room, band)
                old, new = _view(base, n, i, left), _view(out, n, i, left)
                shape = height, length, width
                _multiply_band(rows, panels, shape, old, new, store_runs, finish, sums)


@kernel
def _view(matrix: Matrix, n: int, top: int, left: int) -> _View:
    elements, batches, rows, columns = matrix
    return address(elements, batches[n]), address(rows, top), address(columns, left)


@kernel
def _pack(
    b: _View,
    length: int,
    width: int,
    gapless: bool,
    runs: tuple[int, int, int],
    room: int,
    panels: Pointer,
) -> None:
    """Lay `b` out as `[panel, k, lane]`. Vectors overrun the wanted lanes, but never `room`."""
    simd.keep_loops_plain()
    (source, depth, columns), (first_run, run, spacing) = b, runs
    slab = length if gapless else _SLAB
    for top in range(0, length, slab):
        bottom, end = least(top + slab, length), first_run
        for j in range(0, width, LANES):
            panel, count = address(panels, j * length), least(LANES, width - j)
            # Where the depth has no gaps, whole squares are transposed.
            done = length - length % HALF if gapless and count == LANES else top
            for k in range(top, done, HALF):
                for lane in range(0, LANES, HALF):
                    corner, target = address(source, depth[k]), address(panel, k * LANES + lane)
                    simd.transpose(corner, address(columns, j + lane), target, LANES)
            lane = least(0, count)  # For a literal 0, numba would compile both callees twice.
            while lane < count:
                origin = columns[j + lane] - lane * spacing
                if run > 1 and spacing <= 2 and 0 <= origin <= room - LANES * spacing:
                    _pack_run(address(source, origin), spacing, depth, done, bottom, panel, lane)
                    while end <= j + lane:
                        end += run
                    lane = end - j
                else:
                    _pack_lane(address(source, columns[j + lane]), depth, done, bottom, panel, lane)
                    lane += 1


@kernel
def _pack_run(
    source: Pointer, spacing: int, depth: Pointer, top: int, bottom: int, panel: Pointer, lane: int
) -> None:
    """Fill every lane from `lane` on, as if the run never ended. The next run corrects that."""
    simd.keep_loops_plain()
    for k in range(top, bottom):
        simd.prefetch(source, depth[k] + _AHEAD * spacing)
        part = simd.load_spaced(source, depth[k], spacing)
        if lane:
            part = simd.splice(simd.load(panel, k * LANES), part, lane)
        simd.store(panel, k * LANES, part)


@kernel
def _pack_lane(
    source: Pointer, depth: Pointer, top: int, bottom: int, panel: Pointer, lane: int
) -> None:
    simd.keep_loops_plain()
    for k in range(top, bottom):
        if lane:
            panel[k * LANES + lane] = source[depth[k]]
        else:
            # Unused lanes are multiplied too, and stale bits could be slow denormals.
            simd.store(panel, k * LANES, simd.splat(source[depth[k]]))


@kernel
def _copy_columns(a: _View, height: int, length: int, band: Pointer) -> None:
    """Copy a band whose rows are adjacent, by transposing squares of it."""
    simd.keep_loops_plain()
    source, depth = address(a[0], a[1][0]), a[2]
    for k in range(0, length, HALF):
        done = height - height % HALF if k + HALF <= length else 0
        for step in range(k, least(k + HALF, length)):
            for i in range(0, height + LANES, LANES):
                simd.prefetch(source, depth[least(step + HALF, length - 1)] + i)
            for i in range(done, height):
                band[i * _PITCH + step] = source[depth[step] + i]
        for i in range(0, done, HALF):
            target = address(band, i * _PITCH + k)
            simd.transpose(address(source, i), address(depth, k), target, _PITCH)


@kernel
def _copy_rows(
    a: _View, height: int, length: int, runs: tuple[int, int], room: int, band: Pointer
) -> None:
    """Copy a band run by run. Vectors overrun the wanted elements, but never `room`."""
    simd.keep_loops_plain()
    (source, rows, depth), (first_run, run) = a, runs
    for i in range(height):
        k, end = 0, first_run
        while k < length:
            at, count = rows[i] + depth[k], least(end, length) - k
            target = address(band, i * _PITCH + k)
            if at + count + LANES <= room:
                for n in range(0, count, LANES):
                    simd.store(target, n, simd.load(source, at + n))
            else:
                for n in range(count):
                    target[n] = source[at + n]
            k, end = end, end + run


@kernel
def _multiply_band(
    a: tuple[Pointer, Pointer],
    panels: Pointer,
    shape: tuple[int, int, int],
    old: _View,
    new: _View,
    runs: tuple[int, int],
    finish: tuple[bool, bool],
    sums: Pointer,
) -> None:
    """Set `new` to `old + a @ panels`, a tile at a time.

    `runs` gives the lengths of the first and of the later runs of adjacent columns. `finish` tells
    whether `old` differs from column to column, and whether to apply Relu.
    """
    simd.keep_loops_plain()
    (source, starts), (height, length, width), (first_run, run) = a, shape, runs
    old_varies, relu = finish
    for i in range(0, height, ROWS):
        count, end = least(ROWS, height - i), first_run
        for j in range(0, width, LANES):
            for row in range(i, i + count):
                simd.prefetch(new[0], new[1][row] + new[2][j] + LANES - 1)
            panel = address(panels, j * length)
            multiply_tile(source, address(starts, i), count, panel, length, sums)
            column, stop = j, least(j + LANES, width)
            while column < stop:
                while end <= column:
                    end += run
                before = old[0], address(old[1], i), address(old[2], column)
                after = new[0], address(new[1], i), address(new[2], column)
                part, lanes = address(sums, column - j), least(end, stop) - column
                if lanes >= HALF:
                    _store_vectors(part, count, lanes == LANES, before, after, old_varies, relu)
                    column += LANES if lanes == LANES else HALF
                else:
                    lanes = stop - column if run < HALF else lanes
                    _store_elements(part, count, lanes, before, after, relu)
                    column += lanes


@kernel
def multiply_tile(
    a: Pointer, rows: Pointer, height: int, panel: Pointer, length: int, sums: Pointer
) -> None:
    """Set `sums` to `ROWS` rows times a panel. A tile that is short of rows repeats its last."""
    last = height - 1
    a0, a1 = address(a, rows[0]), address(a, rows[least(1, last)])
    a2, a3 = address(a, rows[least(2, last)]), address(a, rows[least(3, last)])
    a4, a5 = address(a, rows[least(4, last)]), address(a, rows[last])
    s0 = s1 = s2 = s3 = s4 = s5 = simd.splat(ZERO)
    for k in range(length):
        b = simd.load(panel, k * LANES)
        s0 = simd.add_scaled(s0, a0[k], b)
        s1 = simd.add_scaled(s1, a1[k], b)
        s2 = simd.add_scaled(s2, a2[k], b)
        s3 = simd.add_scaled(s3, a3[k], b)
        s4 = simd.add_scaled(s4, a4[k], b)
        s5 = simd.add_scaled(s5, a5[k], b)
    simd.store_all(sums, s0, s1, s2, s3, s4, s5)


@kernel
def _store_vectors(
    sums: Pointer, height: int, whole: bool, old: _View, new: _View, old_varies: bool, relu: bool
) -> None:
    """Store a whole vector of each row, or half of one."""
    simd.keep_loops_plain()
    before, after = address(old[0], old[2][0]), address(new[0], new[2][0])
    for row in range(height):
        if not old_varies:
            total = simd.splat(before[old[1][row]])
        else:
            total = simd.load(before, old[1][row]) if whole else simd.load_half(before, old[1][row])
        total = simd.add(total, simd.load(sums, row * LANES))
        if relu:
            total = simd.maximum(simd.splat(ZERO), total)
        if whole:
            simd.store(after, new[1][row], total)
        else:
            simd.store_half(after, new[1][row], total)


@kernel
def _store_elements(
    sums: Pointer, height: int, width: int, old: _View, new: _View, relu: bool
) -> None:
    simd.keep_loops_plain()
    for row in range(height):
        before, after = address(old[0], old[1][row]), address(new[0], new[1][row])
        for lane in range(width):
            total = before[old[2][lane]] + sums[row * LANES + lane]
            after[new[2][lane]] = ZERO if relu and total < 0 else total
