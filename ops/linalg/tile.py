"""The tile of a product that is held in registers, whose shape suits the processor."""

import itertools
from collections.abc import Callable
from typing import Any

from blobnet.ops.kernels import simd
from blobnet.ops.kernels.simd import LANES, Pointer, VectorSite
from blobnet.runtime import kernel

# A vector is one of AVX-512's 32 registers, which leaves room for 24 sums. It is two of AVX2's 16,
# or four of NEON's 32, and six sums with their operands just fit either.
_WIDE, _NARROW = (8, 3 * LANES), (6, LANES)
# Room for the sums of either.
SUMS = _WIDE[0] * _WIDE[1]
# The lines that one turn of the loop fetches ahead.
_FETCHES = 4


def shape() -> tuple[int, int]:
    """Give the rows and columns for the processor that kernels are compiled for."""
    return _WIDE if simd.register_lanes() == LANES else _NARROW


@simd.instruction(simd.an_integer)
def rows(site: VectorSite) -> Any:
    return site.integer(shape()[0])


@simd.instruction(simd.an_integer)
def columns(site: VectorSite) -> Any:
    return site.integer(shape()[1])


def _unrolled() -> int:
    """The steps of the depth in one turn of the loop, so that counting them costs little."""
    return 4 if simd.register_lanes() == LANES else 8


@simd.instruction(simd.an_integer)
def reach(site: VectorSite) -> Any:
    """How many adjacent elements `multiply` can fetch ahead for each step of the depth."""
    return site.integer(_FETCHES * LANES // _unrolled())


@kernel
def multiply(
    a: tuple[Pointer, Pointer, int],
    b: tuple[Pointer, int],
    sizes: tuple[int, int, int],
    upcoming: tuple[Pointer, int],
    sums: Pointer,
) -> None:
    """Set `sums`, whose rows are `columns()` long, to `a @ b`. Each is summed in order of depth.

    Args:
        a: Its elements, the offset of each row, and the step along the depth.
        b: Its elements, and the step along the depth. Rows are read as whole vectors.
        sizes: The height, the depth and the width, none of them 0.
        upcoming: Memory to bring into the cache meanwhile: the rows of a later `a`, and the step
            from one to the next; or, if that is 0, adjacent elements.
    """
    simd.never_inline()
    _multiply(*(a + b + sizes + upcoming), sums)


@simd.instruction(simd.nothing)
def _multiply(site: VectorSite, *given: Any) -> None:
    """Write the loops for each size of tile, and take the smallest that holds the product."""
    builder, (most_rows, most_columns), (height, _, width) = site.builder, shape(), given[5:8]
    done = builder.append_basic_block()
    for tile_rows in (1, most_rows // 2, most_rows):
        for tile_columns in range(LANES, most_columns + 1, LANES):
            is_tall_enough = builder.icmp_signed("<=", height, site.integer(tile_rows))
            is_wide_enough = builder.icmp_signed("<=", width, site.integer(tile_columns))
            with builder.if_then(builder.and_(is_tall_enough, is_wide_enough)):
                _write_tile(site, tile_rows, tile_columns, *given)
                builder.branch(done)
    builder.branch(done)
    builder.position_at_end(done)


def _write_tile(site: VectorSite, tile_rows: int, tile_columns: int, *given: Any) -> None:
    a, starts, a_step, b, b_step, height, depth, _, upcoming, pitch, sums = given
    builder, number, (most_rows, panel) = site.builder, site.integer, shape()
    lanes, last = range(0, tile_columns, LANES), builder.sub(height, number(1))
    # A tile that is short of rows repeats its last.
    offsets = (builder.gep(starts, [site.least(number(i), last)]) for i in range(tile_rows))
    a_rows = [builder.gep(a, [builder.load(offset)]) for offset in offsets]

    def step(totals: list[Any], a_at: Any, b_at: Any) -> list[Any]:
        vectors = [site.load(builder.gep(b, [b_at]), number(j)) for j in lanes]
        factors = (builder.load(builder.gep(row, [a_at])) for row in a_rows)
        pairs = ((factor, vector) for factor in factors for vector in vectors)
        return [site.add_scaled(total, *pair) for total, pair in zip(totals, pairs, strict=True)]

    def any_step(k: Any, totals: list[Any]) -> list[Any]:
        return step(totals, builder.mul(k, a_step), builder.mul(k, b_step))

    def usual_steps(k: Any, totals: list[Any]) -> list[Any]:
        _fetch_ahead(site, upcoming, pitch, k)
        for at in (builder.add(k, number(n)) for n in range(_unrolled())):
            totals = step(totals, at, builder.mul(at, number(panel)))
        return totals

    totals, done = [site.floats()(None)] * (tile_rows * len(lanes)), number(0)
    # For NEON, LLVM would move the loads of later steps forward until the sums were spilled.
    if tile_rows == most_rows and simd.register_lanes() > 4:
        steps = (
            builder.icmp_signed("==", a_step, number(1)),
            builder.icmp_signed("==", b_step, number(panel)),
        )
        done = builder.select(builder.and_(*steps), builder.and_(depth, number(-_unrolled())), done)
        totals = _write_loop(site, (number(0), done, _unrolled()), totals, usual_steps)
    totals = _write_loop(site, (done, depth, 1), totals, any_step)
    for (i, j), total in zip(itertools.product(range(tile_rows), lanes), totals, strict=True):
        site.store(sums, number(i * panel + j), total)


def _fetch_ahead(site: VectorSite, upcoming: Any, pitch: Any, k: Any) -> None:
    """Rows are taken by halves, in turn."""
    builder, number = site.builder, site.integer
    is_flat = builder.icmp_signed("==", pitch, number(0))
    half = builder.and_(builder.udiv(k, number(_unrolled())), number(1))
    in_rows = builder.add(k, builder.mul(half, builder.mul(pitch, number(_FETCHES))))
    first = builder.select(is_flat, builder.mul(k, reach.function(site)), in_rows)
    spacing = builder.select(is_flat, number(LANES), pitch)
    for n in range(_FETCHES):
        site.prefetch(builder.gep(upcoming, [first]), builder.mul(spacing, number(n)))


def _write_loop(
    site: VectorSite,
    steps: tuple[Any, Any, int],
    values: list[Any],
    body: Callable[[Any, list[Any]], list[Any]],
) -> list[Any]:
    """Write `for k in range(*steps): values = body(k, values)`, and give the last values."""
    builder, (start, stop, step) = site.builder, steps
    before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", start, stop), loop, after)
    builder.position_at_end(loop)
    k, *current = variables = [builder.phi(x.type) for x in (start, *values)]
    results = body(k, current)
    results = [builder.add(k, site.integer(step)), *results]
    builder.cbranch(builder.icmp_signed("<", results[0], stop), loop, after)
    builder.position_at_end(after)
    lasts = [builder.phi(x.type) for x in variables]
    for first, result, *phis in zip((start, *values), results, variables, lasts, strict=True):
        for phi in phis:
            phi.add_incoming(first, before)
            phi.add_incoming(result, loop)
    return lasts[1:]
