"""Products in which each element of a large matrix is used once, as when decoding a token.

Memory bounds them. A core reads four distant places at once faster than it reads one, so these
kernels work on four parts of the matrix side by side.
"""

from blobnet.ops.common import ZERO
from blobnet.ops.kernels import simd
from blobnet.ops.kernels.layouts import BIAS, OUT, A, B, matrix_at, offset_of
from blobnet.ops.kernels.simd import LANES, Pointer, address, least, quotient
from blobnet.ops.linalg import tile
from blobnet.ops.linalg.tile import SUMS
from blobnet.runtime import Tensor, kernel

STREAMS = 4


@kernel(reorder=True)
def multiply_by_dots(
    start: int,
    stop: int,
    a: Tensor,
    b: Tensor,
    out: Tensor,
    bias: Tensor,
    _addend: Tensor,
    layouts: Tensor,
    sizes: tuple[int, int, int],
    relu: bool,
) -> None:
    """Compute `a @ b + bias` without packing. The depth of both must be contiguous.

    An item is one row from each quarter of a matrix.
    """
    height, depth, width = sizes
    gap, rows = quotient(height - 1, STREAMS) + 1, simd.reserve_pointers(STREAMS)
    for item in range(start, stop):
        n = quotient(item, gap)
        x, w = matrix_at(a, layouts, A, n), matrix_at(b, layouts, B, n)
        y, added = matrix_at(out, layouts, OUT, n), matrix_at(bias, layouts, BIAS, n)
        top = item - n * gap
        for stream in range(STREAMS):
            rows[stream] = address(x[0], offset_of(x[1], least(top + stream * gap, height - 1)))
        for j in range(width):
            column = address(w[0], offset_of(w[2], j))
            first = second = third = fourth = ZERO
            for k in range(depth):
                first += rows[0][k] * column[k]
                second += rows[1][k] * column[k]
                third += rows[2][k] * column[k]
                fourth += rows[3][k] * column[k]
            for stream, dot in enumerate((first, second, third, fourth)):
                i = top + stream * gap
                if i < height:
                    total = dot + added[0][offset_of(added[1], i) + offset_of(added[2], j)]
                    at = offset_of(y[1], i) + offset_of(y[2], j)
                    y[0][at] = ZERO if relu and total < 0 else total


@kernel
def multiply_row(
    start: int,
    stop: int,
    row: Tensor,
    panels: Tensor,
    out: Tensor,
    bias: Tensor,
    addend: Tensor,
    sizes: tuple[int, int, int],
    options: tuple[bool, bool],
) -> None:
    """Compute `row @ matrix + bias` for a range of a packed matrix's panels, to a tile's bits.

    Args:
        sizes: The depth, that of the blocks in which it is summed, and the width.
        options: Whether to add `addend`, and whether to apply Relu.
    """
    simd.keep_loops_plain()
    (depth, block, width), (adds, relu), pitch = sizes, options, tile.columns()
    gap, end = quotient(stop - start - 1, STREAMS) + 1, least(stop * pitch, width)
    y, sums, lines = address(out, 0), simd.reserve(SUMS), simd.reserve_pointers(STREAMS)
    for first in range(start, start + gap):
        for top in range(0, depth, block):
            for stream in range(STREAMS):
                panel = least(first + stream * gap, stop - 1)
                lines[stream] = address(panels, (panel * depth + top) * pitch)
            _sum_lines(address(row, top), lines, least(block, depth - top), sums)
            old, is_last = y if top else address(bias, 0), top + block >= depth
            for stream in range(STREAMS):
                left = (first + stream * gap) * pitch
                for j in range(left, least(left + pitch, end)):
                    value = old[j] + sums[stream * pitch + j - left]
                    value = value + address(addend, 0)[j] if adds and is_last else value
                    y[j] = ZERO if relu and is_last and value < 0 else value


@kernel
def _sum_lines(factors: Pointer, panels: Pointer, depth: int, sums: Pointer) -> None:
    """The inner loops have constant bounds, so they are unrolled, and the totals are registers."""
    simd.never_inline()
    pitch, totals = tile.columns(), simd.reserve(SUMS)
    for j in range(0, STREAMS * pitch, LANES):
        simd.store(totals, j, simd.splat(ZERO))
    for k in range(depth):
        for stream in range(STREAMS):
            for j in range(0, pitch, LANES):
                at, line = stream * pitch + j, simd.load(panels[stream], k * pitch + j)
                simd.store(totals, at, simd.add_scaled(simd.load(totals, at), factors[k], line))
    for j in range(0, STREAMS * pitch, LANES):
        simd.store(sums, j, simd.load(totals, j))
