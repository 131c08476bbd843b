"""Multiplies a band of rows by a block of panels, a tile at a time, and stores the results."""

from typing import TypeAlias

from blobnet.ops.common import ZERO
from blobnet.ops.kernels import simd
from blobnet.ops.kernels.simd import LANES, Pointer, address, least, quotient
from blobnet.ops.linalg import tile
from blobnet.ops.linalg.panels import Block
from blobnet.ops.linalg.tile import SUMS
from blobnet.runtime import kernel

MAX_DEPTH = 512
# So few columns past the last whole vector are quicker as dot products, if those are this long.
_STRAYS, _SHORTEST_DOT = 4, 128
_STRAY_COLUMNS = _STRAYS * MAX_DEPTH

# Its elements, the offset of each row, and the step along the depth.
Band: TypeAlias = tuple[Pointer, Pointer, int]
# Whether `old` differs from column to column; whether to add the addend; whether to apply Relu.
Finish: TypeAlias = tuple[bool, bool, bool]


@kernel
def multiply_band(
    a: Band,
    b: tuple[Pointer, Pointer, int, bool],
    sizes: tuple[int, int, int],
    old: Block,
    addend: Pointer,
    new: Block,
    runs: tuple[int, int],
    finish: Finish,
) -> None:
    """Set `new` to `old + a @ b`, and perhaps add `addend`, which lies as `new` does.

    Args:
        b: Its elements, the offsets of its columns, its step along the depth, and whether it lies
            at those offsets rather than in panels.
        runs: The lengths of the first and of the later runs of adjacent columns in the results.
    """
    simd.keep_loops_plain()
    (height, length, width), (source, columns, step, in_place), (end, run) = sizes, b, runs
    sums, strays = simd.reserve(SUMS), simd.reserve(_STRAY_COLUMNS)
    pitch = a[1][least(1, height - 1)] - a[1][0]
    for j in range(0, width, tile.columns()):
        panel = address(source, columns[j] if in_place else j * length)
        stop, upcoming = least(j + tile.columns(), width), address(panel, length * step)
        if in_place and stop < width:
            upcoming = address(source, columns[stop])
        rest = stop - j & LANES - 1
        rest = rest if rest <= _STRAYS and length >= _SHORTEST_DOT and a[2] == 1 else 0
        tiled = stop - j - rest
        for n in range(rest):
            for k in range(length):
                strays[n * length + k] = panel[k * step + tiled + n]
        while end <= j:
            end += run
        for i in range(0, height, tile.rows()):
            count, strip = least(tile.rows(), height - i), (a[0], address(a[1], i), a[2])
            _prefetch_tile(address(new[0], new[2][j]), address(new[1], i), count)
            if finish[1]:
                _prefetch_tile(address(addend, new[2][j]), address(new[1], i), count)
            # The first strips each fetch a share of the next panel, and the others the next strip.
            ahead = address(a[0], a[1][i] + tile.rows() * pitch), pitch
            share = quotient(i, tile.rows()) * tile.reach()
            if in_place and share < tile.columns():
                ahead = address(upcoming, share * length), 0
            if tiled:
                tile.multiply(strip, (panel, step), (count, length, tiled), ahead, sums)
            if rest:
                _multiply_strays(strip, strays, (count, length, rest), address(sums, tiled))
            column, edge = j, end
            while column < stop:
                lanes, at = least(edge, stop) - column, new[2][column]
                before = address(old[0], old[2][column]), address(old[1], i)
                after = address(new[0], at), address(addend, at), address(new[1], i)
                if lanes == tile.columns():
                    _store_whole(sums, count, before, after, finish)
                else:
                    lanes = least(lanes, LANES)
                    _store(address(sums, column - j), count, lanes, before, after, finish)
                column += lanes
                edge += run if edge == column else 0


@kernel
def _prefetch_tile(corner: Pointer, rows: Pointer, height: int) -> None:
    simd.never_inline()
    for i in range(height):
        for j in range(0, tile.columns(), LANES):
            simd.prefetch(corner, rows[i] + j)


@kernel(reorder=True)
def _multiply_strays(a: Band, columns: Pointer, sizes: tuple[int, int, int], sums: Pointer) -> None:
    simd.never_inline()
    height, length, width = sizes
    for i in range(height):
        for j in range(width):
            row, column, total = address(a[0], a[1][i]), address(columns, j * length), ZERO
            for k in range(length):
                total += row[k] * column[k]
            sums[i * tile.columns() + j] = total


@kernel
def _store_whole(
    sums: Pointer,
    height: int,
    old: tuple[Pointer, Pointer],
    new: tuple[Pointer, Pointer, Pointer],
    finish: Finish,
) -> None:
    """Finish a tile whose columns are all adjacent."""
    simd.never_inline()
    (out, addend, rows), (old_varies, adds, relu) = new, finish
    for i in range(height):
        before, at = address(old[0], old[1][i]), rows[i]
        for j in range(0, tile.columns(), LANES):
            total = simd.load(before, j) if old_varies else simd.splat(before[0])
            total = simd.add(total, simd.load(sums, i * tile.columns() + j))
            if adds:
                total = simd.add(total, simd.load(addend, at + j))
            simd.store(out, at + j, simd.rectified(total) if relu else total)


@kernel
def _store(
    sums: Pointer,
    height: int,
    lanes: int,
    old: tuple[Pointer, Pointer],
    new: tuple[Pointer, Pointer, Pointer],
    finish: Finish,
) -> None:
    """Finish up to one vector of each row. `old` and `new` come with the offsets of their rows."""
    simd.keep_loops_plain()
    (out, addend, rows), (old_varies, adds, relu) = new, finish
    if lanes == 1:
        for i in range(height):
            value = old[0][old[1][i]] + sums[i * tile.columns()]
            value = value + addend[rows[i]] if adds else value
            out[rows[i]] = ZERO if relu and value < 0 else value
        return
    for i in range(height):
        total = _load(old[0], old[1][i], lanes) if old_varies else simd.splat(old[0][old[1][i]])
        total = simd.add(total, simd.load(sums, i * tile.columns()))
        if adds:
            total = simd.add(total, _load(addend, rows[i], lanes))
        if relu:
            total = simd.rectified(total)
        if lanes == LANES:
            simd.store(out, rows[i], total)
        else:
            simd.store_lanes(out, rows[i], total, lanes)


@kernel
def _load(source: Pointer, offset: int, lanes: int) -> object:
    simd.always_inline()
    return (
        simd.load(source, offset) if lanes == LANES else simd.load_lanes(source, offset, 0, lanes)
    )
