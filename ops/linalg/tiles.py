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

from blobnet.ops.linalg import simd
from blobnet.ops.linalg.simd import LANES, SQUARE, Pointer
from blobnet.runtime import Tensor, kernel

Matrix: TypeAlias = tuple[Tensor, Tensor, Tensor, Tensor]
# (run, step): a table consists of runs of that many offsets, which lie `step` apart.
Runs: TypeAlias = tuple[int, int]

# With AVX2, six vectors of sums and their two operands just fit the registers.
ROWS = 6
# The limits of a packed block: its elements (256 KiB), its columns and its depth.
BLOCK = 1 << 16
MAX_COLUMNS = 256
MAX_DEPTH = 1024

_TILE = ROWS * LANES
_PANEL = MAX_DEPTH * LANES
_PACKED_ROWS = np.arange(ROWS)
_ZERO = np.float32(0)


@kernel
def multiply_blocks(
    start: int,
    stop: int,
    a: Matrix,
    b: Matrix,
    out: Matrix,
    bias: Matrix,
    tasks: Tensor,
    a_row_runs: Runs,
    b_column_runs: Runs,
    adjacent: tuple[int, int, int],
    depth_block: int,
    accumulate: bool,
    relu: bool,
) -> None:
    """Compute blocks of `a @ b + bias`. A task lists blocks as (batch, top, bottom, left, width).

    `adjacent` gives the runs without gaps in the depth of `a`, in that of `b`, and in the columns
    of both `out` and `bias`. Instead, `bias` may be the same in all columns.
    """
    panels, a_panel, sums = simd.reserve(BLOCK), simd.reserve(_PANEL), simd.reserve(_TILE)
    a_data, a_batches, a_rows, a_depth = a
    b_data, b_batches, b_depth, b_columns = b
    out_data, out_batches, out_rows, out_columns = out
    a_run, b_run, out_run = adjacent
    depth = len(a_depth)
    for number in range(start * tasks.shape[1], stop * tasks.shape[1]):
        block = simd.address(tasks, number * tasks.shape[2])
        n, top, bottom, left, width = block[0], block[1], block[2], block[3], block[4]
        a_n, b_n = simd.address(a_data, a_batches[n]), simd.address(b_data, b_batches[n])
        a_room = len(a_data) - a_batches[n] - a_depth[-1]
        b_room = len(b_data) - b_batches[n] - b_depth[-1]
        out_n = simd.address(out_data, out_batches[n])

        for k in range(0, depth, depth_block):
            length = simd.least(depth_block, depth - k)
            a_slab = simd.address(a_depth, k), length, k % a_run + length <= a_run
            b_slab = simd.address(b_depth, k), length, k % b_run + length <= b_run
            for j in range(0, width, LANES):
                lanes = simd.address(b_columns, 0), left + j, simd.least(LANES, width - j)
                _pack(b_n, b_room, lanes, b_column_runs, b_slab, simd.address(panels, j * length))

            base_data, base_batches, base_rows, base_columns = out if k or accumulate else bias
            base_n, varies = simd.address(base_data, base_batches[n]), base_columns[-1] > 0
            clamp = relu and k + length == depth
            for i in range(top, bottom, ROWS):
                height = simd.least(ROWS, bottom - i)
                source, rows, step = simd.address(a_n, a_depth[k]), simd.address(a_rows, i), 1
                if not a_slab[2]:
                    lanes = simd.address(a_rows, 0), i, height
                    _pack(a_n, a_room, lanes, a_row_runs, a_slab, a_panel)
                    source, rows, step = a_panel, simd.address(_PACKED_ROWS, 0), LANES
                target = out_n, simd.address(out_rows, i)
                base = base_n, simd.address(base_rows, i)
                for j in range(0, width, LANES):
                    places = simd.address(out_columns, left + j)
                    base_places = simd.address(base_columns, left + j)
                    for row in range(height):
                        simd.prefetch(out_n, target[1][row] + places[0] + LANES - 1)
                    panel, count = simd.address(panels, j * length), simd.least(LANES, width - j)
                    _multiply_tile(source, rows, height, step, panel, length, sums)
                    if count == LANES and (left + j) % out_run + LANES <= out_run:
                        _store_rows(
                            sums, height, base, base_places[0], varies, target, places[0], clamp
                        )
                    else:
                        _scatter(sums, height, count, base, base_places, target, places, clamp)


@kernel
def _store_rows(sums, height, base, base_place, varies, target, place, clamp):
    for row in range(height):
        at = base[1][row] + base_place
        total = simd.load(base[0], at) if varies else simd.splat(base[0][at])
        total = simd.add(total, simd.load(sums, row * LANES))
        if clamp:
            total = simd.maximum(simd.splat(_ZERO), total)
        simd.store(target[0], target[1][row] + place, total)


@kernel
def _scatter(sums, height, count, base, base_places, target, places, clamp):
    for row in range(height):
        old, new = simd.address(base[0], base[1][row]), simd.address(target[0], target[1][row])
        for lane in range(count):
            value = old[base_places[lane]] + sums[row * LANES + lane]
            new[places[lane]] = _ZERO if clamp and value < 0 else value


@kernel
def _multiply_tile(
    a: Pointer, rows: Pointer, height: int, step: int, panel: Pointer, length: int, sums: Pointer
) -> None:
    # A tile that is short of rows repeats its last one.
    last = height - 1
    a0, a1 = simd.address(a, rows[0]), simd.address(a, rows[simd.least(1, last)])
    a2, a3 = simd.address(a, rows[simd.least(2, last)]), simd.address(a, rows[simd.least(3, last)])
    a4, a5 = simd.address(a, rows[simd.least(4, last)]), simd.address(a, rows[last])
    s0 = s1 = s2 = s3 = s4 = s5 = simd.splat(_ZERO)
    for k in range(length):
        b, at = simd.load(panel, k * LANES), k * step
        s0 = simd.add_scaled(s0, a0[at], b)
        s1 = simd.add_scaled(s1, a1[at], b)
        s2 = simd.add_scaled(s2, a2[at], b)
        s3 = simd.add_scaled(s3, a3[at], b)
        s4 = simd.add_scaled(s4, a4[at], b)
        s5 = simd.add_scaled(s5, a5[at], b)
    simd.store(sums, 0 * LANES, s0)
    simd.store(sums, 1 * LANES, s1)
    simd.store(sums, 2 * LANES, s2)
    simd.store(sums, 3 * LANES, s3)
    simd.store(sums, 4 * LANES, s4)
    simd.store(sums, 5 * LANES, s5)


@kernel
def _pack(
    source: Pointer,
    room: int,
    lanes: tuple[Pointer, int, int],
    runs: Runs,
    slab: tuple[Pointer, int, bool],
    panel: Pointer,
) -> None:
    """Set `panel[k, lane]` to `source[depth[k] + offsets[lane]]`.

    `lanes` is a table, the first of its offsets to take, and their number. `slab` is `depth`, its
    length, and whether it has no gaps. Vectors overrun the wanted lanes, but never `room`.
    """
    (table, first, count), (run, step), (depth, length, gapless) = lanes, runs, slab
    offsets = simd.address(table, first)
    done = length - length % SQUARE if gapless and count == LANES else 0
    for lane in range(0, LANES, SQUARE):
        for k in range(0, done, SQUARE):
            target = simd.address(panel, k * LANES + lane)
            simd.transpose(simd.address(source, depth[k]), simd.address(offsets, lane), target)
    lane = 0
    while lane < count:
        origin = offsets[lane] - lane * step
        if run > 1 and step <= 2 and 0 <= origin <= room - LANES * step:
            for k in range(done, length):
                at = origin + depth[k]
                part = simd.load(source, at) if step == 1 else simd.load_alternate(source, at)
                if lane:
                    part = simd.splice(simd.load(panel, k * LANES), part, lane)
                simd.store(panel, k * LANES, part)
            lane += run - (first + lane) % run
        else:
            for k in range(done, length):
                value = source[depth[k] + offsets[lane]]
                if lane:
                    panel[k * LANES + lane] = value
                else:
                    # Unused lanes are multiplied too, and leftover bits could be slow subnormals.
                    simd.store(panel, k * LANES, simd.splat(value))
            lane += 1


@kernel(reorder=True)
def multiply_by_dots(
    start: int, stop: int, a: Matrix, b: Matrix, out: Matrix, bias: Matrix, relu: bool
) -> None:
    """Compute rows of `a @ b + bias` without packing. The depth of both must be contiguous."""
    for item in range(start, stop):
        n, i = divmod(item, len(a[2]))
        row = simd.address(a[0], a[1][n] + a[2][i])
        for j in range(len(b[3])):
            column = simd.address(b[0], b[1][n] + b[3][j])
            total = bias[0][bias[1][n] + bias[2][i] + bias[3][j]]
            for k in range(len(a[3])):
                total += row[k] * column[k]
            out[0][out[1][n] + out[2][i] + out[3][j]] = _ZERO if relu and total < 0 else total
