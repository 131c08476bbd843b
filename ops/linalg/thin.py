"""The kernels for products with so few rows that packing the other matrix would not pay.

Their matrices are those of `tiles.py`. A model that makes one token at a time spends its time here.
"""

from blobnet.ops.common import ZERO
from blobnet.ops.linalg.simd import LANES, Pointer, address, least
from blobnet.ops.linalg.tiles import Matrix
from blobnet.runtime import kernel

# So many columns of the results, and of the rows that are being added to them, fit the first cache.
_STRIP = 64 * LANES


@kernel(reorder=True)
def multiply_by_dots(
    start: int, stop: int, a: Matrix, b: Matrix, out: Matrix, bias: Matrix, relu: bool
) -> None:
    """Compute rows of `a @ b + bias` without packing. The depth of both must be contiguous."""
    for item in range(start, stop):
        n, i = divmod(item, len(a[2]))
        row = address(a[0], a[1][n] + a[2][i])
        for j in range(len(b[3])):
            column = address(b[0], b[1][n] + b[3][j])
            total = bias[0][bias[1][n] + bias[2][i] + bias[3][j]]
            for k in range(len(a[3])):
                total += row[k] * column[k]
            out[0][out[1][n] + out[2][i] + out[3][j]] = ZERO if relu and total < 0 else total


@kernel
def multiply_by_rows(
    start: int, stop: int, a: Matrix, b: Matrix, out: Matrix, bias: Matrix, relu: bool
) -> None:
    """Compute `a @ b + bias` by adding up rows of `b`. Those and `out`'s must be contiguous.

    An item is `LANES` columns of one product. No sum is reordered, so any cut gives the same bits.
    """
    height, depth, width = len(a[2]), len(a[3]), len(b[3])
    vectors = (width - 1) // LANES + 1
    while start < stop:
        n, left = start // vectors, start % vectors * LANES
        columns = least(least(_STRIP, (stop - start) * LANES), width - left)
        source = address(b[0], b[1][n] + left)
        for i in range(height):
            sums = address(out[0], out[1][n] + out[2][i] + left)
            for j in range(columns):
                sums[j] = bias[0][bias[1][n] + bias[2][i] + bias[3][left + j]]
        for k in range(0, depth, 4):
            for i in range(height):
                sums = address(out[0], out[1][n] + out[2][i] + left)
                factors = address(a[0], a[1][n] + a[2][i]), address(a[3], k)
                _add_rows(factors, (source, address(b[2], k)), depth - k, columns, sums)
        for i in range(height if relu else 0):
            sums = address(out[0], out[1][n] + out[2][i] + left)
            for j in range(columns):
                sums[j] = ZERO if sums[j] < 0 else sums[j]
        start += (columns - 1) // LANES + 1


@kernel
def _add_rows(
    a: tuple[Pointer, Pointer], b: tuple[Pointer, Pointer], count: int, width: int, sums: Pointer
) -> None:
    """Add up to four rows of `b`, each times its element of `a`. Both come with their offsets."""
    (factors, places), (rows, starts) = a, b
    if count < 4:
        for k in range(count):
            factor, row = factors[places[k]], address(rows, starts[k])
            for j in range(width):
                sums[j] += factor * row[j]
        return
    a0, a1, a2, a3 = factors[places[0]], factors[places[1]], factors[places[2]], factors[places[3]]
    b0, b1 = address(rows, starts[0]), address(rows, starts[1])
    b2, b3 = address(rows, starts[2]), address(rows, starts[3])
    for j in range(width):
        sums[j] += (a0 * b0[j] + a1 * b1[j]) + (a2 * b2[j] + a3 * b3[j])
