"""Copies blocks of strided matrices into the order in which tiles read them."""

from typing import TypeAlias

from blobnet.ops.kernels import simd
from blobnet.ops.kernels.simd import HALF, LANES, Pointer, address, least
from blobnet.ops.linalg import tile
from blobnet.runtime import kernel

# A block of a matrix: where its offsets count from, and the offsets of its rows and of its columns.
Block: TypeAlias = tuple[Pointer, Pointer, Pointer]

# Packing this much depth of every panel in turn reads memory in few enough streams to prefetch.
_SLAB = 16
# How many columns ahead to fetch while packing.
_AHEAD = 4 * LANES


@kernel
def pack_panels(
    b: Block, length: int, width: int, gapless: bool, runs: tuple[int, int, int], panels: Pointer
) -> None:
    """Lay `b` out as `[panel, k, column]`, with zeros up to the end of the last vector.

    `gapless` tells whether its rows are adjacent. `runs` gives the lengths of the first and of the
    later runs of evenly spaced columns, and the spacing.
    """
    simd.keep_loops_plain()
    (source, depth, columns), (first_run, run, spacing), pitch = b, runs, tile.columns()
    slab = length if gapless else _SLAB
    for top in range(0, length, slab):
        bottom, end = least(top + slab, length), first_run
        for j in range(0, width, LANES):
            within = j - simd.quotient(j, pitch) * pitch
            panel, count = address(panels, (j - within) * length + within), least(LANES, width - j)
            # Where the depth has no gaps, whole squares are transposed.
            done = length & -HALF if gapless and count == LANES else top
            for lane in range(0, LANES, HALF):
                for k in range(top, done, HALF):
                    corner, target = address(source, depth[k]), address(panel, k * pitch + lane)
                    simd.transpose(corner, address(columns, j + lane), target, pitch)
            lane = 0
            while lane < count and done < bottom:
                while end <= j + lane:
                    end += run
                stop = least(end - j, count) if 0 < spacing <= 2 else lane + 1
                origin = address(source, columns[j + lane])
                _pack_run(origin, spacing, depth, (done, bottom), (lane, stop), panel)
                lane = stop


@kernel
def _pack_run(
    source: Pointer,
    spacing: int,
    depth: Pointer,
    rows: tuple[int, int],
    lanes: tuple[int, int],
    panel: Pointer,
) -> None:
    """Fill some lanes of some rows. The first run clears the rest, lest they be denormals."""
    simd.keep_loops_plain()
    (top, bottom), (first, stop), pitch = rows, lanes, tile.columns()
    if spacing == 1 and stop - first == LANES:
        for k in range(top, bottom):
            simd.prefetch(source, depth[k] + _AHEAD)
            simd.store(panel, k * pitch, simd.load(source, depth[k]))
    elif first and stop - first == 1:
        for k in range(top, bottom):
            panel[k * pitch + first] = source[depth[k]]
    elif spacing == 2:
        for k in range(top, bottom):
            simd.prefetch(source, depth[k] + 2 * _AHEAD)
            part = simd.load_alternate_lanes(source, depth[k] - 2 * first, first, stop)
            part = simd.splice(simd.load(panel, k * pitch), part, first)
            simd.store(panel, k * pitch, part)
    else:
        for k in range(top, bottom):
            part = simd.load_lanes(source, depth[k] - first, first, stop)
            simd.store(panel, k * pitch, simd.splice(simd.load(panel, k * pitch), part, first))


@kernel
def copy_rows(
    a: Block, height: int, length: int, runs: tuple[int, int], copy: Pointer, pitch: int
) -> None:
    """Copy a block run by run. Each row of the copy must have room for one more vector."""
    simd.keep_loops_plain()
    (source, rows, columns), (first_run, run) = a, runs
    for i in range(height):
        k, end = 0, first_run
        while k < length:
            old, new = address(source, rows[i] + columns[k]), address(copy, i * pitch + k)
            count, later = least(end, length) - k, rows[least(i + HALF, height - 1)] - rows[i]
            for n in range(0, count & -LANES, LANES):
                simd.prefetch(old, later + n)
                simd.store(new, n, simd.load(old, n))
            rest = count & LANES - 1
            if count == 1:
                new[0] = old[0]
            elif rest:
                simd.store(new, count - rest, simd.load_lanes(old, count - rest, 0, rest))
            k, end = end, end + run
