"""The kernels that multiply stacks of matrices, which lie as `layouts.py` describes.

The method is Goto's. A block of the right-hand matrix is packed into *panels*, each as wide as a
tile, that stay in the second-level cache. Each panel meets a *band* of the left-hand matrix's rows,
one *strip* of a tile's height at a time. Every entry is summed in the order of its depth, so how
rows and columns are split among threads changes no bit.
"""

from blobnet.ops.kernels import simd
from blobnet.ops.kernels.layouts import (
    BIAS,
    OUT,
    A,
    B,
    Matrix,
    list_offsets,
    matrix_at,
    offset_of,
    rest_of_run,
)
from blobnet.ops.kernels.simd import LANES, Pointer, address, least, quotient
from blobnet.ops.linalg import tile
from blobnet.ops.linalg.bands import MAX_DEPTH, Band, multiply_band
from blobnet.ops.linalg.panels import copy_rows, pack_panels
from blobnet.runtime import Tensor, kernel

# The limits of a packed block: its elements (384 KiB) and its columns.
BLOCK = 3 << 15
MAX_COLUMNS = 768

_BAND = 48
# Rows that cannot be read in place are copied, either way round. The pitches have room for a
# vector's overrun, and stagger rows in the cache.
_ROW_PITCH, _DEPTH_PITCH = MAX_DEPTH + LANES, _BAND + 2 * LANES
_BAND_SIZE = MAX_DEPTH * _DEPTH_PITCH
# Rows that lie a multiple of this apart (4 KiB) compete for one set of the first cache. A copy of
# them pays if it is read for this many columns.
_CACHE_WAY, _WORTH_STAGGERING = 1024, 96


@kernel
def multiply_blocks(
    start: int,
    stop: int,
    a: Tensor,
    b: Tensor,
    out: Tensor,
    bias: Tensor,
    addend: Tensor,
    layouts: Tensor,
    sizes: tuple[int, int, int],
    blocking: tuple[int, int, int],
    options: tuple[bool, bool, bool, bool],
) -> None:
    """Compute part of `a @ b + bias`, whose height, depth and width are `sizes`.

    An item is one column of one strip. They are counted block by block, so that a range of them
    packs few columns.

    Args:
        blocking: The depth and the columns of a block, and the length of the runs of adjacent
            columns in `out`, and in `bias` unless its columns are all one.
        options: Whether to read `b` where it lies; to add `addend`, which lies as `out` does; to
            apply Relu; and to add to `out` in place of `bias`. In the last case an item is a whole
            product, as its entries may overlap.
    """
    simd.keep_loops_plain()
    (height, depth, width), (depth_block, column_block, out_run) = sizes, blocking
    in_place, adds, relu, accumulate = options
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
        y, more = matrix_at(out, layouts, OUT, n), matrix_at(addend, layouts, OUT, n)[0]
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
                rows = _band_of(x, (i, count), (k, length), columns, a_rows, a_depth, band)
                list_offsets(y[1], i, count, out_rows)
                old = new = y[0], out_rows, out_columns
                varies = True
                if not (k or accumulate):
                    list_offsets(added[1], i, count, bias_rows)
                    old, varies = (added[0], bias_rows, bias_columns), added[2][1] != 0
                is_last, out_runs = k + length == depth, (rest_of_run(out_run, left), out_run)
                finish, shape = (
                    (varies, adds and is_last, relu and is_last),
                    (count, length, columns),
                )
                multiply_band(rows, right, shape, old, more, new, out_runs, finish)


@kernel
def _band_of(
    a: Matrix,
    down: tuple[int, int],
    across: tuple[int, int],
    columns: int,
    rows: Pointer,
    depth: Pointer,
    copy: Pointer,
) -> Band:
    """Give a band as tiles take it, for a block of `columns`. The last three are scratch."""
    simd.keep_loops_plain()
    (source, row_axes, depth_axes), (top, height), (first, length) = a, down, across
    list_offsets(row_axes, top, height, rows)
    run = depth_axes[0] if depth_axes[1] == 1 else 1
    collides = row_axes[1] & _CACHE_WAY - 1 == 0 and height > tile.rows()
    if rest_of_run(run, first) >= length and not (collides and columns >= _WORTH_STAGGERING):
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
