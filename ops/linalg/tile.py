"""The tile of a product that is held in registers, whose shape suits the processor."""

from typing import Any

from blobnet.ops.linalg import simd
from blobnet.ops.linalg.simd import LANES, Pointer, VectorSite
from blobnet.runtime import kernel

# A vector is one of AVX-512's 32 registers, which leaves room for 24 sums. It is two of AVX2's 16,
# or four of NEON's 32, and six sums with their operands just fit either.
_WIDE, _NARROW = (8, 3 * LANES), (6, LANES)
# Room for the sums of either.
SUMS = _WIDE[0] * _WIDE[1]


def shape() -> tuple[int, int]:
    """Give the rows and columns for the processor that kernels are compiled for."""
    return _WIDE if simd.has_wide_registers() else _NARROW


@simd.instruction(simd.an_integer)
def rows(site: VectorSite) -> Any:
    return site.integer(shape()[0])


@simd.instruction(simd.an_integer)
def columns(site: VectorSite) -> Any:
    return site.integer(shape()[1])


@kernel
def multiply(
    a: tuple[Pointer, Pointer, int],
    b: tuple[Pointer, int],
    sizes: tuple[int, int, int],
    upcoming: tuple[Pointer, int, int],
    sums: Pointer,
) -> None:
    """Set `sums`, whose rows are `columns()` long, to `a @ b`. Each is summed in order of depth.

    Args:
        a: Its elements, the offset of each row, and the step along the depth.
        b: Its elements, and the step along the depth. Rows are read as whole vectors.
        sizes: The height, the depth and the width, none of them 0.
        upcoming: Memory to bring into the cache meanwhile, taken as eight rows that are visited in
            turn: where it starts, the step from row to row, and that for each step of the depth.
    """
    simd.never_inline()
    _multiply(*(a + b + sizes + upcoming), sums)


@simd.instruction(simd.nothing)
def _multiply(site: VectorSite, *given: Any) -> None:
    """Write a loop for each size of tile, and take the smallest that holds the product."""
    builder, (most_rows, most_columns), (height, _, width) = site.builder, shape(), given[5:8]
    done = builder.append_basic_block()
    for tile_rows in (1, most_rows // 2, most_rows):
        for tile_columns in range(LANES, most_columns + 1, LANES):
            is_tall_enough = builder.icmp_signed("<=", height, site.integer(tile_rows))
            is_wide_enough = builder.icmp_signed("<=", width, site.integer(tile_columns))
            with builder.if_then(builder.and_(is_tall_enough, is_wide_enough)):
                _write_loop(site, tile_rows, tile_columns, *given)
                builder.branch(done)
    builder.branch(done)
    builder.position_at_end(done)


def _write_loop(site: VectorSite, tile_rows: int, tile_columns: int, *given: Any) -> None:
    a, starts, a_step, b, b_step, height, depth, _, upcoming, row_step, depth_step, sums = given
    builder, number, lanes = site.builder, site.integer, range(0, tile_columns, LANES)
    # A tile that is short of rows repeats its last.
    last = builder.sub(height, number(1))
    offsets = (builder.gep(starts, [site.least(number(i), last)]) for i in range(tile_rows))
    a_rows = [builder.gep(a, [builder.load(offset)]) for offset in offsets]

    before, loop = builder.block, builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    k = builder.phi(depth.type)
    totals = {(i, j): builder.phi(site.floats()) for i in range(tile_rows) for j in lanes}
    turn = builder.mul(builder.and_(k, number(7)), row_step)
    site.prefetch(upcoming, builder.add(turn, builder.mul(k, depth_step)))
    b_row = builder.gep(b, [builder.mul(k, b_step)])
    vectors, results = {j: site.load(b_row, number(j)) for j in lanes}, {}
    for i, row in enumerate(a_rows):
        factor = builder.load(builder.gep(row, [builder.mul(k, a_step)]))
        results |= {(i, j): site.add_scaled(totals[i, j], factor, vectors[j]) for j in lanes}
    following = builder.add(k, number(1))
    for variable, value in [(k, following), *zip(totals.values(), results.values(), strict=True)]:
        variable.add_incoming(variable.type(None), before)
        variable.add_incoming(value, loop)
    after = builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", following, depth), loop, after)

    builder.position_at_end(after)
    for (i, j), result in results.items():
        site.store(sums, number(i * shape()[1] + j), result)
