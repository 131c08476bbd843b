"""The kernels that multiply stacks of matrices, which lie as `layouts.py` describes.

The method is Goto's. A block of the right-hand matrix is packed into *panels*, each as wide as a
tile, that stay in the second-level cache. Each panel meets a *band* of the left-hand matrix's rows,
one *strip* of a tile's height at a time. Every entry is summed in the order of its depth, so how
rows and columns are split among threads changes no bit.
"""

from blobnet.ops.common import ZERO
from blobnet.ops.linalg import simd, tile
from blobnet.ops.linalg.layouts import Matrix, list_offsets, matrix_at, offset_of, rest_of_run
from blobnet.ops.linalg.packing import Block, copy_rows, pack_panels
from blobnet.ops.linalg.simd import LANES, Pointer, address, least, quotient
from blobnet.ops.linalg.tile import SUMS
from blobnet.runtime import Tensor, kernel

# The order of the stacks in a table of layouts.
A, B, OUT, BIAS = range(4)

# The limits of a packed block: its elements (384 KiB), its columns and its depth.
BLOCK = 3 << 15
MAX_COLUMNS = 768
MAX_DEPTH = 512

_BAND = 48
# Rows that cannot be read in place are copied, either way round. The pitches have room for a
# vector's overrun, and stagger rows in the cache.
_ROW_PITCH, _DEPTH_PITCH = MAX_DEPTH + LANES, _BAND + 2 * LANES
_BAND_SIZE = MAX_DEPTH * _DEPTH_PITCH


@kernel
def multiply_blocks(
    start: int,
    stop: int,
    a: Tensor,
    b: Tensor,
    out: Tensor,
    bias: Tensor,
    layouts: Tensor,
    sizes: tuple[int, int, int],
    blocking: tuple[int, int, int],
    options: tuple[bool, bool, bool],
) -> None:
    """Compute part of `a @ b + bias`, whose height, depth and width are `sizes`.

    An item is one column of one strip. They are counted block by block, so that a range of them
    packs few columns.

    Args:
        blocking: The depth and the columns of a block, and the length of the runs of adjacent
            columns in `out`, and in `bias` unless its columns are all one.
        options: Whether to read `b` where it lies, to apply Relu, and to add to `out` in place of
            `bias`. In the last case an item is a whole product, as its entries may overlap.
    """
    simd.keep_loops_plain()
    (height, depth, width), (depth_block, column_block, out_run) = sizes, blocking
    in_place, relu, accumulate = options
    panels, band = simd.reserve(BLOCK), simd.reserve(_BAND_SIZE)
    a_rows, a_depth = simd.reserve_offsets(_BAND), simd.reserve_offsets(MAX_DEPTH)
    b_depth, b_columns = simd.reserve_offsets(MAX_DEPTH), simd.reserve_offsets(MAX_COLUMNS)
    out_rows, out_columns = simd.reserve_offsets(_BAND), simd.reserve_offsets(MAX_COLUMNS)
    bias_rows, bias_columns = simd.reserve_offsets(_BAND), simd.reserve_offsets(MAX_COLUMNS)
    strips = quotient(height - 1, tile.rows()) + 1
    if accumulate:
        start, stop = start * strips * width, stop * strips * width
    while start < stop:
        n = quotient(start, strips * width)
        left = quotient(start - n * strips * width, strips * column_block) * column_block
        first, columns = (n * width + left) * strips, least(column_block, width - left)
        top, start = quotient(start - first, columns) * tile.rows(), first + columns * strips
        bottom = least(quotient(least(start, stop) - first, columns) * tile.rows(), height)

        x, w = matrix_at(a, layouts, A, n), matrix_at(b, layouts, B, n)
        y = matrix_at(out, layouts, OUT, n)
        added = matrix_at(bias, layouts, BIAS, n)
        list_offsets(w[2], left, columns, b_columns)
        list_offsets(y[2], left, columns, out_columns)
        list_offsets(added[2], left, columns, bias_columns)
        for k in range(0, depth if top < bottom else 0, depth_block):
            length = least(depth_block, depth - k)
            if in_place:
                right = address(w[0], k * w[1][1]), b_columns, w[1][1], True
            else:
                list_offsets(w[1], k, length, b_depth)
                gapless = w[1][1] == 1 and rest_of_run(w[1][0], k) >= length
                runs = rest_of_run(w[2][0], left), w[2][0], w[2][1]
                pack_panels((w[0], b_depth, b_columns), length, columns, gapless, runs, panels)
                right = panels, b_columns, tile.columns(), False
            for i in range(top, bottom, _BAND):
                count = least(_BAND, bottom - i)
                rows = _band_of(x, i, count, k, length, a_rows, a_depth, band)
                list_offsets(y[1], i, count, out_rows)
                old = new = y[0], out_rows, out_columns
                varies = True
                if not (k or accumulate):
                    list_offsets(added[1], i, count, bias_rows)
                    old, varies = (added[0], bias_rows, bias_columns), added[2][1] != 0
                finish = rest_of_run(out_run, left), out_run, varies, relu and k + length == depth
                _multiply_band(rows, right, (count, length, columns), old, new, finish)


@kernel
def _band_of(
    a: Matrix,
    top: int,
    height: int,
    first: int,
    length: int,
    rows: Pointer,
    depth: Pointer,
    copy: Pointer,
) -> tuple[Pointer, Pointer, int]:
    """Give a band as tiles take it. `rows`, `depth` and `copy` are scratch."""
    simd.keep_loops_plain()
    source, row_axes, depth_axes = a
    list_offsets(row_axes, top, height, rows)
    run = depth_axes[0] if depth_axes[1] == 1 else 1
    if rest_of_run(run, first) >= length:
        return address(source, offset_of(depth_axes, first)), rows, 1
    list_offsets(depth_axes, first, length, depth)
    block, sizes, runs = (source, rows, depth), (height, length), (rest_of_run(run, first), run)
    pitch, row_step, depth_step = _ROW_PITCH, _ROW_PITCH, 1
    if row_axes[1] == 1 and row_axes[0] > run:
        block, sizes = (source, depth, rows), (length, height)
        runs = rest_of_run(row_axes[0], top), row_axes[0]
        pitch, row_step, depth_step = _DEPTH_PITCH, 1, _DEPTH_PITCH
    copy_rows(block, sizes[0], sizes[1], runs, copy, pitch)
    for i in range(height):
        rows[i] = i * row_step
    return copy, rows, depth_step


@kernel
def _multiply_band(
    a: tuple[Pointer, Pointer, int],
    b: tuple[Pointer, Pointer, int, bool],
    sizes: tuple[int, int, int],
    old: Block,
    new: Block,
    finish: tuple[int, int, bool, bool],
) -> None:
    """Set `new` to `old + a @ b`, a tile at a time.

    Args:
        b: Its elements, the offsets of its columns, its step along the depth, and whether it lies
            at those offsets rather than in panels.
        finish: The lengths of the first and of the later runs of adjacent columns; whether `old`
            differs from column to column; and whether to apply Relu.
    """
    simd.keep_loops_plain()
    (height, length, width), (source, columns, step, in_place) = sizes, b
    (end, run, varies, relu), sums = finish, simd.reserve(SUMS)
    for j in range(0, width, tile.columns()):
        panel = address(source, columns[j] if in_place else j * length)
        stop, upcoming = least(j + tile.columns(), width), address(panel, length * step)
        if in_place and stop < width:
            upcoming = address(source, columns[stop])
        while end <= j:
            end += run
        for i in range(0, height, tile.rows()):
            count = least(tile.rows(), height - i)
            for column in range(j, stop, LANES):
                for row in range(i, i + count):
                    simd.prefetch(new[0], new[1][row] + new[2][column])
            # The first strips each fetch a share of the next panel.
            share = least(quotient(i, tile.rows()) * LANES, tile.columns() - LANES)
            strip, ahead = (a[0], address(a[1], i), a[2]), address(upcoming, share * length)
            tile.multiply(strip, (panel, step), (count, length, stop - j), ahead, sums)
            column, edge = j, end
            while column < stop:
                lanes = least(least(edge, stop) - column, LANES)
                before = address(old[0], old[2][column]), address(old[1], i)
                after = address(new[0], new[2][column]), address(new[1], i)
                _store(address(sums, column - j), count, lanes, before, after, varies, relu)
                column += lanes
                edge += run if edge == column else 0


@kernel
def _store(
    sums: Pointer,
    height: int,
    lanes: int,
    old: tuple[Pointer, Pointer],
    new: tuple[Pointer, Pointer],
    old_varies: bool,
    relu: bool,
) -> None:
    """Finish up to one vector of each row. `old` and `new` come with the offsets of their rows."""
    simd.keep_loops_plain()
    if lanes == 1:
        for row in range(height):
            value = old[0][old[1][row]] + sums[row * tile.columns()]
            new[0][new[1][row]] = ZERO if relu and value < 0 else value
        return
    for row in range(height):
        if not old_varies:
            total = simd.splat(old[0][old[1][row]])
        elif lanes == LANES:
            total = simd.load(old[0], old[1][row])
        else:
            total = simd.load_lanes(old[0], old[1][row], 0, lanes)
        total = simd.add(total, simd.load(sums, row * tile.columns()))
        if relu:
            total = simd.rectified(total)
        if lanes == LANES:
            simd.store(new[0], new[1][row], total)
        else:
            simd.store_lanes(new[0], new[1][row], total, lanes)


@kernel(reorder=True)
def multiply_by_dots(
    start: int,
    stop: int,
    a: Tensor,
    b: Tensor,
    out: Tensor,
    bias: Tensor,
    layouts: Tensor,
    sizes: tuple[int, int, int],
    relu: bool,
) -> None:
    """Compute rows of `a @ b + bias` without packing. The depth of both must be contiguous."""
    height, depth, width = sizes
    for item in range(start, stop):
        n = quotient(item, height)
        x, w = matrix_at(a, layouts, A, n), matrix_at(b, layouts, B, n)
        y = matrix_at(out, layouts, OUT, n)
        added, i = matrix_at(bias, layouts, BIAS, n), item - n * height
        row, result = address(x[0], offset_of(x[1], i)), address(y[0], offset_of(y[1], i))
        biases = address(added[0], offset_of(added[1], i))
        for j in range(width):
            column = address(w[0], offset_of(w[2], j))
            total = biases[offset_of(added[2], j)]
            for k in range(depth):
                total += row[k] * column[k]
            result[offset_of(y[2], j)] = ZERO if relu and total < 0 else total
