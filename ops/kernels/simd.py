"""Vectors of float32, for the few kernels whose registers the compiler cannot arrange by itself.

A vector has `LANES` elements on every machine, and LLVM spreads it over as many registers as that
takes. These functions exist only inside kernels, and none of them checks bounds.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from blobnet.base import jit
from blobnet.base.jit import Instruction, Site, kernel

LANES = 16
HALF = LANES // 2

# Indexed as a 1-D array is, but without a length, and without keeping its memory alive.
Pointer: TypeAlias = Any


@functools.cache
def register_lanes() -> int:
    """Tell how many floats a register holds, on the processor that kernels are compiled for."""
    from blobnet.base.jit import compiler

    return 16 if compiler.target_has("avx512f") else 8 if compiler.target_has("avx") else 4


class VectorSite(Site):
    """A site, with shorthands for vectors."""

    def floats(self, count: int = LANES) -> Any:
        return self.ir.VectorType(self.ir.FloatType(), count)

    def integer(self, value: int) -> Any:
        return self.ir.IntType(64)(value)

    def least(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def integers(self, values: Any) -> Any:
        return self.ir.VectorType(self.ir.IntType(32), len(values))(list(values))

    def vector_at(self, pointer: Any, offset: Any, count: int = LANES) -> Any:
        element = self.builder.gep(pointer, [offset])
        return self.builder.bitcast(element, self.floats(count).as_pointer())

    def load(self, pointer: Any, offset: Any, count: int = LANES) -> Any:
        return self.builder.load(self.vector_at(pointer, offset, count), align=4)

    def store(self, pointer: Any, offset: Any, vector: Any) -> None:
        self.builder.store(vector, self.vector_at(pointer, offset), align=4)

    def load_where(self, pointer: Any, offset: Any, wanted: Any) -> Any:
        """Read the lanes that are `wanted`, and give 0 in the others."""
        count = wanted.type.count
        zeros, at = self.floats(count)(None), self.vector_at(pointer, offset, count)
        how = self.ir.IntType(32)(4), wanted, zeros
        return self.call(f"masked.load.v{count}f32.p0", zeros.type, at, *how)

    def store_where(self, pointer: Any, offset: Any, vector: Any, wanted: Any) -> None:
        count, alignment = wanted.type.count, self.ir.IntType(32)(4)
        at = self.vector_at(pointer, offset, count)
        self.call(f"masked.store.v{count}f32.p0", self.ir.VoidType(), vector, at, alignment, wanted)

    def prefetch(self, pointer: Any, offset: Any) -> None:
        word, element = self.ir.IntType(32), self.builder.gep(pointer, [offset])
        for_reading, keep_close, as_data = word(0), word(3), word(1)
        self.call("prefetch.p0", self.ir.VoidType(), element, for_reading, keep_close, as_data)

    def add_scaled(self, total: Any, factor: Any, vector: Any) -> Any:
        product = self.builder.fmul(self.splat(factor), vector, flags=["contract"])
        return self.builder.fadd(total, product, flags=["contract"])

    def shuffle(self, a: Any, b: Any, lanes: Any) -> Any:
        return self.builder.shuffle_vector(a, b, self.integers(lanes))

    def splat(self, value: Any, count: int = LANES) -> Any:
        blank = self.ir.VectorType(value.type, count)(None)
        first = self.builder.insert_element(blank, value, self.ir.IntType(32)(0))
        return self.shuffle(first, first, [0] * count)

    def lanes_before(self, edge: Any, count: int = LANES) -> Any:
        edge = self.splat(self.builder.trunc(edge, self.ir.IntType(32)), count)
        return self.builder.icmp_signed("<", self.integers(range(count)), edge)

    def lanes_within(self, first: Any, end: Any, count: int) -> Any:
        """Tell for each lane whether `0 <= first + lane < end`."""
        word = self.ir.IntType(32)
        first, end = (self.splat(self.builder.trunc(n, word), count) for n in (first, end))
        return self.builder.icmp_unsigned(
            "<", self.builder.add(first, self.integers(range(count))), end
        )

    def lanes_between(self, first: Any, stop: Any) -> Any:
        return self.lanes_within(self.builder.neg(first), self.builder.sub(stop, first), LANES)

    def across_lanes(self, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
        """Combine halves, in the same order on every machine."""
        while (half := vector.type.count // 2) > 0:
            low, high = (self.shuffle(vector, vector, range(n, n + half)) for n in (0, half))
            vector = combine(low, high)
        return self.builder.extract_element(vector, self.ir.IntType(32)(0))

    def call(self, intrinsic: str, result: Any, *values: Any) -> Any:
        kind = self.ir.FunctionType(result, [value.type for value in values])
        function = self.builder.module.declare_intrinsic(f"llvm.{intrinsic}", fnty=kind)
        return self.builder.call(function, values)


def _vector(*_: Any) -> Any:
    from blobnet.base.jit.compiler import vector_type

    return vector_type(LANES)


def _two_vectors(*_: Any) -> Any:
    from numba import types

    return types.UniTuple(_vector(), 2)


def nothing(*_: Any) -> Any:
    from numba import types

    return types.none


def an_integer(*_: Any) -> Any:
    from numba import types

    return types.int64


def _a_float(*_: Any) -> Any:
    from numba import types

    return types.float32


def _same_elements(source: Any, *_: Any) -> Any:
    from numba import types

    return types.CPointer(source.dtype)


def _floats(*_: Any) -> Any:
    from numba import types

    return types.CPointer(types.float32)


def _integers(*_: Any) -> Any:
    from numba import types

    return types.CPointer(types.int64)


def _pointers(*_: Any) -> Any:
    from numba import types

    return types.CPointer(_floats())


def _bytes(*_: Any) -> Any:
    from numba import types

    return types.CPointer(types.uint8)


def instruction(gives: Callable[..., Any]) -> Callable[[Callable[..., Any]], Instruction]:
    return jit.instruction(gives, VectorSite)


@instruction(_same_elements)
def address(site: VectorSite, source: Any, offset: Any) -> Any:
    """Point to element `offset` of a contiguous array, or `offset` elements past a pointer."""
    return site.builder.gep(source, [offset])


@instruction(_bytes)
def bytes_of(site: VectorSite, array: Any) -> Any:
    """Point to the first byte of an array."""
    return site.builder.bitcast(array, site.ir.IntType(8).as_pointer())


@instruction(_floats)
def floats_at(site: VectorSite, memory: Any, offset: Any) -> Any:
    """Point to the floats that start `offset` bytes into an array of bytes."""
    return site.builder.bitcast(
        site.builder.gep(memory, [offset]), site.ir.FloatType().as_pointer()
    )


@instruction(nothing)
def copy_bytes(site: VectorSite, source: Any, target: Any, count: Any) -> None:
    is_volatile = site.ir.IntType(1)(0)
    site.call("memcpy.p0.p0.i64", site.ir.VoidType(), target, source, count, is_volatile)


@instruction(_floats)
def reserve(site: VectorSite, count: Any) -> Any:
    """Point to a constant number of floats on the stack, which start on a cache line."""
    with site.builder.goto_entry_block():
        memory = site.builder.alloca(site.ir.FloatType(), site.types[0].literal_value)
    memory.align = 64
    return memory


@instruction(_integers)
def reserve_offsets(site: VectorSite, count: Any) -> Any:
    """Point to a constant number of int64s on the stack."""
    with site.builder.goto_entry_block():
        return site.builder.alloca(site.ir.IntType(64), site.types[0].literal_value)


@instruction(_pointers)
def reserve_pointers(site: VectorSite, count: Any) -> Any:
    """Point to a constant number of pointers to floats, on the stack."""
    with site.builder.goto_entry_block():
        return site.builder.alloca(site.ir.FloatType().as_pointer(), site.types[0].literal_value)


@instruction(an_integer)
def quotient(site: VectorSite, a: Any, b: Any) -> Any:
    """Divide int64s that are not negative, without the tests that `//` makes."""
    return site.builder.udiv(a, b)


@instruction(an_integer)
def least(site: VectorSite, a: Any, b: Any) -> Any:
    """Give the smaller of two int64s. It compiles much sooner than `min` does."""
    return site.least(a, b)


@instruction(nothing)
def keep_loops_plain(site: VectorSite) -> None:
    """Spare this function the unrolling that takes long to compile and slows short loops down."""
    site.builder.function.attributes.add("optsize")


@instruction(nothing)
def prefer_wide_vectors(site: VectorSite) -> None:
    """Have this function's plain loops use all of AVX-512, which on Intel's LLVM would not."""
    # llvmlite refuses the attributes that it does not know.
    set.add(site.builder.function.attributes, '"prefer-vector-width"="512"')


@instruction(nothing)
def always_inline(site: VectorSite) -> None:
    """Have this function compiled within its callers, so that its vectors stay in registers."""
    site.builder.function.attributes.add("alwaysinline")


@instruction(nothing)
def never_inline(site: VectorSite) -> None:
    """Have this function compiled once, rather than within each of its callers."""
    site.builder.function.attributes.add("noinline")


@instruction(nothing)
def prefetch(site: VectorSite, pointer: Any, offset: Any) -> None:
    """Start to bring an element into the cache. It need not exist."""
    site.prefetch(pointer, offset)


@instruction(_vector)
def splat(site: VectorSite, value: Any) -> Any:
    """Give a vector with one float32 in every lane."""
    return site.splat(value)


@instruction(_vector)
def load(site: VectorSite, pointer: Any, offset: Any) -> Any:
    return site.load(pointer, offset)


@instruction(_vector)
def _load_alternate(site: VectorSite, pointer: Any, offset: Any) -> Any:
    both = site.load(pointer, offset, 2 * LANES)
    return site.shuffle(both, both, range(0, 2 * LANES, 2))


@kernel
def load_spaced(pointer: Pointer, offset: int, spacing: int) -> Any:
    """Give elements that lie 1 or 2 apart. All `LANES * spacing` elements are read."""
    return load(pointer, offset) if spacing == 1 else _load_alternate(pointer, offset)


@instruction(nothing)
def store(site: VectorSite, pointer: Any, offset: Any, vector: Any) -> None:
    site.store(pointer, offset, vector)


@instruction(nothing)
def store_all(site: VectorSite, pointer: Any, *vectors: Any) -> None:
    """Store vectors one after another."""
    for n, vector in enumerate(vectors):
        site.store(pointer, site.integer(n * LANES), vector)


@instruction(_vector)
def load_lanes(site: VectorSite, pointer: Any, offset: Any, first: Any, stop: Any) -> Any:
    """Read the lanes from `first` up to `stop`. The others are 0, unread."""
    return site.load_where(pointer, offset, site.lanes_between(first, stop))


@instruction(_vector)
def load_alternate_lanes(site: VectorSite, pointer: Any, offset: Any, first: Any, stop: Any) -> Any:
    """Do as `load_lanes` does, with elements that lie 2 apart."""
    builder, number = site.builder, site.integer
    first, stop = builder.add(first, first), builder.sub(builder.add(stop, stop), number(1))
    low, high = (
        site.load_where(
            pointer,
            builder.add(offset, n),
            site.lanes_between(builder.sub(first, n), builder.sub(stop, n)),
        )
        for n in (number(0), number(LANES))
    )
    return site.shuffle(low, high, range(0, 2 * LANES, 2))


@instruction(nothing)
def store_lanes(site: VectorSite, pointer: Any, offset: Any, vector: Any, count: Any) -> None:
    """Store the first `count` lanes."""
    site.store_where(pointer, offset, vector, site.lanes_before(count))


@instruction(_two_vectors)
def load_pairs(site: VectorSite, row: Any, first: Any, end: Any) -> Any:
    """Give the left and the right elements of pairs. Those outside `row[:end]` are 0, unread."""
    builder, parts = site.builder, []
    # Without AVX-512, the compiler would keep a mask of a whole vector in a form slow to unpack.
    count = max(register_lanes(), HALF)
    for start in (builder.add(first, first.type(n)) for n in range(0, 2 * LANES, count)):
        parts.append(site.load_where(row, start, site.lanes_within(start, end, count)))
    if count == HALF:
        parts = [site.shuffle(a, b, range(LANES)) for a, b in (parts[:2], parts[2:])]
    return [site.shuffle(parts[0], parts[1], range(side, 2 * LANES, 2)) for side in (0, 1)]


@instruction(nothing)
def store_pairs(site: VectorSite, pointer: Any, left: Any, right: Any, most: Any) -> None:
    """Store the lanes of two vectors in turn, but no more than `most` elements."""
    builder, count = site.builder, 2 * LANES
    both = site.shuffle(left, right, [n // 2 + n % 2 * LANES for n in range(count)])
    at = site.vector_at(pointer, most.type(0), count)
    # Some processors are slow to store through a mask, even one that hides nothing.
    with builder.if_else(builder.icmp_signed(">=", most, most.type(count))) as (whole, partly):
        with whole:
            builder.store(both, at, align=4)
        with partly:
            site.store_where(pointer, most.type(0), both, site.lanes_before(most, count))


@instruction(_vector)
def add(site: VectorSite, a: Any, b: Any) -> Any:
    return site.builder.fadd(a, b)


@instruction(_vector)
def subtract(site: VectorSite, a: Any, b: Any) -> Any:
    return site.builder.fsub(a, b)


@instruction(_vector)
def multiply(site: VectorSite, a: Any, b: Any) -> Any:
    return site.builder.fmul(a, b)


@instruction(_vector)
def add_scaled(site: VectorSite, total: Any, factor: Any, vector: Any) -> Any:
    """Give `total + factor * vector` for a float32 `factor`, fused where the machine can."""
    return site.add_scaled(total, factor, vector)


@instruction(_a_float)
def multiply_add(site: VectorSite, a: Any, b: Any, c: Any) -> Any:
    """Give `a * b + c` for float32s, fused where the machine can, in vectorized loops and out."""
    return site.call("fmuladd.f32", a.type, a, b, c)


@instruction(_vector)
def add_pairs(site: VectorSite, total: Any, pair: Any, vector: Any) -> Any:
    """Add to each lane, as an int32, the dot product of two pairs of int16: its own and `pair`."""
    builder, ir = site.builder, site.ir
    halves, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    a, b = (builder.sext(builder.bitcast(x, halves), wide) for x in (site.splat(pair), vector))
    products = builder.mul(a, b)
    even, odd = (site.shuffle(products, products, range(side, 2 * LANES, 2)) for side in (0, 1))
    result = builder.add(builder.bitcast(total, even.type), builder.add(even, odd))
    return builder.bitcast(result, site.floats())


@instruction(_vector)
def maximum(site: VectorSite, a: Any, b: Any) -> Any:
    """Give the larger in each lane, or NaN where either is NaN."""
    larger = site.builder.select(site.builder.fcmp_ordered(">", b, a), b, a)
    return site.builder.select(site.builder.fcmp_unordered("uno", b, b), b, larger)


@instruction(_vector)
def rectified(site: VectorSite, vector: Any) -> Any:
    """Replace the negative lanes with zero."""
    zeros = site.floats()(None)
    return site.builder.select(site.builder.fcmp_ordered(">", zeros, vector), zeros, vector)


@instruction(_vector)
def unless_zero(site: VectorSite, a: Any, b: Any) -> Any:
    """Give the lanes of `a`, and those of `b` where they are 0."""
    return site.builder.select(site.builder.fcmp_ordered("==", a, a.type(None)), b, a)


@instruction(_a_float)
def sum_of_lanes(site: VectorSite, vector: Any) -> Any:
    return site.across_lanes(vector, site.builder.fadd)


@instruction(_a_float)
def largest_lane(site: VectorSite, vector: Any) -> Any:
    """Where a lane is NaN, the result may be any lane."""
    builder = site.builder
    return site.across_lanes(
        vector, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
    )


@instruction(_vector)
def splice(site: VectorSite, a: Any, b: Any, lane: Any) -> Any:
    """Give the lanes of `a` before `lane`, and those of `b` from there on."""
    return site.builder.select(site.lanes_before(lane), a, b)


@instruction(nothing)
def transpose(site: VectorSite, source: Any, offsets: Any, target: Any, pitch: Any) -> None:
    """Set `target[k * pitch + j]` to `source[offsets[j] + k]`, for `j` and `k` below `HALF`."""
    builder, index, side = site.builder, site.ir.IntType(64), range(HALF)
    rows = [site.load(source, builder.load(builder.gep(offsets, [index(j)])), HALF) for j in side]
    # Exchange the off-diagonal blocks of ever smaller squares.
    for block in (4, 2, 1):
        upper = [HALF + j - block if j & block else j for j in side]
        lower = [HALF + j if j & block else j + block for j in side]
        rows = [
            site.shuffle(rows[k & ~block], rows[k | block], lower if k & block else upper)
            for k in side
        ]
    for k, row in enumerate(rows):
        builder.store(row, site.vector_at(target, builder.mul(index(k), pitch), HALF), align=4)
