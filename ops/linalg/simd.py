"""Vectors of float32, for the few kernels whose registers the compiler cannot arrange by itself.

A vector has `LANES` elements on every machine, and LLVM spreads it over as many registers as that
takes. These functions exist only inside kernels, and none of them checks bounds.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from blobnet.db.jit import Instruction, Site, instruction, kernel

LANES = 16
HALF = LANES // 2

# Indexed as a 1-D array is, but without a length, and without keeping its memory alive.
Pointer: TypeAlias = Any


class _Code(Site):
    """A site, with shorthands for vectors."""

    def floats(self, count: int = LANES) -> Any:
        return self.ir.VectorType(self.ir.FloatType(), count)

    def integers(self, values: Any) -> Any:
        return self.ir.VectorType(self.ir.IntType(32), len(values))(list(values))

    def vector_at(self, pointer: Any, offset: Any, count: int = LANES) -> Any:
        element = self.builder.gep(pointer, [offset])
        return self.builder.bitcast(element, self.floats(count).as_pointer())

    def load(self, pointer: Any, offset: Any, count: int = LANES) -> Any:
        return self.builder.load(self.vector_at(pointer, offset, count), align=4)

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

    def call(self, intrinsic: str, result: Any, *values: Any) -> Any:
        kind = self.ir.FunctionType(result, [value.type for value in values])
        function = self.builder.module.declare_intrinsic(f"llvm.{intrinsic}", fnty=kind)
        return self.builder.call(function, values)


def _vector(*_: Any) -> Any:
    from blobnet.db.jit.compiler import vector_type

    return vector_type(LANES)


def _two_vectors(*_: Any) -> Any:
    from numba import types

    return types.UniTuple(_vector(), 2)


def _nothing(*_: Any) -> Any:
    from numba import types

    return types.none


def _integer(*_: Any) -> Any:
    from numba import types

    return types.int64


def _same_elements(source: Any, *_: Any) -> Any:
    from numba import types

    return types.CPointer(source.dtype)


def _floats(*_: Any) -> Any:
    from numba import types

    return types.CPointer(types.float32)


def _bytes(*_: Any) -> Any:
    from numba import types

    return types.CPointer(types.uint8)


def _instruction(gives: Callable[..., Any]) -> Callable[[Callable[..., Any]], Instruction]:
    return instruction(gives, _Code)


@_instruction(_same_elements)
def address(code: _Code, source: Any, offset: Any) -> Any:
    """Point to element `offset` of a contiguous array, or `offset` elements past a pointer."""
    return code.builder.gep(source, [offset])


@_instruction(_bytes)
def bytes_of(code: _Code, array: Any) -> Any:
    """Point to the first byte of an array."""
    return code.builder.bitcast(array, code.ir.IntType(8).as_pointer())


@_instruction(_floats)
def reserve(code: _Code, count: Any) -> Any:
    """Point to a constant number of floats on the stack, which start on a cache line."""
    with code.builder.goto_entry_block():
        memory = code.builder.alloca(code.ir.FloatType(), code.types[0].literal_value)
    memory.align = 64
    return memory


@_instruction(_integer)
def least(code: _Code, a: Any, b: Any) -> Any:
    """Give the smaller of two int64s. It compiles much sooner than `min` does."""
    return code.builder.select(code.builder.icmp_signed("<", a, b), a, b)


@_instruction(_nothing)
def keep_loops_plain(code: _Code) -> None:
    """Spare this function the unrolling that takes long to compile and slows short loops down."""
    code.builder.function.attributes.add("optsize")


@_instruction(_nothing)
def prefetch(code: _Code, pointer: Any, offset: Any) -> None:
    """Start to bring an element into the cache. It need not exist."""
    word, element = code.ir.IntType(32), code.builder.gep(pointer, [offset])
    for_reading, keep_close, as_data = word(0), word(3), word(1)
    code.call("prefetch.p0", code.ir.VoidType(), element, for_reading, keep_close, as_data)


@_instruction(_vector)
def splat(code: _Code, value: Any) -> Any:
    """Give a vector with one float32 in every lane."""
    return code.splat(value)


@_instruction(_vector)
def load(code: _Code, pointer: Any, offset: Any) -> Any:
    return code.load(pointer, offset)


@_instruction(_vector)
def _load_alternate(code: _Code, pointer: Any, offset: Any) -> Any:
    both = code.load(pointer, offset, 2 * LANES)
    return code.shuffle(both, both, range(0, 2 * LANES, 2))


@kernel
def load_spaced(pointer: Pointer, offset: int, spacing: int) -> Any:
    """Give elements that lie 1 or 2 apart. All `LANES * spacing` elements are read."""
    return load(pointer, offset) if spacing == 1 else _load_alternate(pointer, offset)


@_instruction(_nothing)
def store(code: _Code, pointer: Any, offset: Any, vector: Any) -> None:
    code.builder.store(vector, code.vector_at(pointer, offset), align=4)


@_instruction(_nothing)
def store_all(code: _Code, pointer: Any, *vectors: Any) -> None:
    """Store vectors one after another."""
    for n, vector in enumerate(vectors):
        offset = code.ir.IntType(64)(n * LANES)
        code.builder.store(vector, code.vector_at(pointer, offset), align=4)


@_instruction(_vector)
def load_half(code: _Code, pointer: Any, offset: Any) -> Any:
    """Read `HALF` elements into each half of a vector."""
    half = code.load(pointer, offset, HALF)
    return code.shuffle(half, half, [*range(HALF)] * 2)


@_instruction(_nothing)
def store_half(code: _Code, pointer: Any, offset: Any, vector: Any) -> None:
    half = code.shuffle(vector, vector, range(HALF))
    code.builder.store(half, code.vector_at(pointer, offset, HALF), align=4)


@_instruction(_two_vectors)
def load_pairs(code: _Code, row: Any, first: Any, end: Any) -> Any:
    """Give the left and the right elements of pairs. Those outside `row[:end]` are 0, unread."""
    builder, zeros, parts = code.builder, code.floats(HALF)(None), []
    # By halves, since the compiler would keep a longer mask in a form that is slow to unpack.
    for start in (builder.add(first, first.type(n)) for n in range(0, 2 * LANES, HALF)):
        how = code.ir.IntType(32)(4), code.lanes_within(start, end, HALF), zeros
        at = code.vector_at(row, start, HALF)
        parts.append(code.call(f"masked.load.v{HALF}f32.p0", zeros.type, at, *how))
    low, high = (code.shuffle(a, b, range(LANES)) for a, b in (parts[:2], parts[2:]))
    return [code.shuffle(low, high, range(side, 2 * LANES, 2)) for side in (0, 1)]


@_instruction(_nothing)
def store_pairs(code: _Code, pointer: Any, left: Any, right: Any, room: Any) -> None:
    """Store the lanes of two vectors in turn, but no more than `room` elements."""
    builder, count = code.builder, 2 * LANES
    both = code.shuffle(left, right, [n // 2 + n % 2 * LANES for n in range(count)])
    at = code.vector_at(pointer, room.type(0), count)
    # Some processors are slow to store through a mask, even one that hides nothing.
    with builder.if_else(builder.icmp_signed(">=", room, room.type(count))) as (whole, partly):
        with whole:
            builder.store(both, at, align=4)
        with partly:
            how = code.ir.IntType(32)(4), code.lanes_before(room, count)
            code.call(f"masked.store.v{count}f32.p0", code.ir.VoidType(), both, at, *how)


@_instruction(_vector)
def add(code: _Code, a: Any, b: Any) -> Any:
    return code.builder.fadd(a, b)


@_instruction(_vector)
def subtract(code: _Code, a: Any, b: Any) -> Any:
    return code.builder.fsub(a, b)


@_instruction(_vector)
def multiply(code: _Code, a: Any, b: Any) -> Any:
    return code.builder.fmul(a, b)


@_instruction(_vector)
def add_scaled(code: _Code, total: Any, factor: Any, vector: Any) -> Any:
    """Give `total + factor * vector` for a float32 `factor`, fused where the machine can."""
    product = code.builder.fmul(code.splat(factor), vector, flags=["contract"])
    return code.builder.fadd(total, product, flags=["contract"])


@_instruction(_vector)
def add_pairs(code: _Code, total: Any, pair: Any, vector: Any) -> Any:
    """Add to each lane, as an int32, the dot product of two pairs of int16: its own and `pair`."""
    builder, ir = code.builder, code.ir
    halves, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    a, b = (builder.sext(builder.bitcast(x, halves), wide) for x in (code.splat(pair), vector))
    products = builder.mul(a, b)
    even, odd = (code.shuffle(products, products, range(side, 2 * LANES, 2)) for side in (0, 1))
    result = builder.add(builder.bitcast(total, even.type), builder.add(even, odd))
    return builder.bitcast(result, code.floats())


@_instruction(_vector)
def maximum(code: _Code, a: Any, b: Any) -> Any:
    """Give the larger in each lane, or NaN where either is NaN."""
    larger = code.builder.select(code.builder.fcmp_ordered(">", b, a), b, a)
    return code.builder.select(code.builder.fcmp_unordered("uno", b, b), b, larger)


@_instruction(_vector)
def splice(code: _Code, a: Any, b: Any, lane: Any) -> Any:
    """Give the lanes of `a` before `lane`, and those of `b` from there on."""
    return code.builder.select(code.lanes_before(lane), a, b)


@_instruction(_nothing)
def transpose(code: _Code, source: Any, offsets: Any, target: Any, pitch: Any) -> None:
    """Set `target[k * pitch + j]` to `source[offsets[j] + k]`, for `j` and `k` below `HALF`."""
    builder, index, side = code.builder, code.ir.IntType(64), range(HALF)
    rows = [code.load(source, builder.load(builder.gep(offsets, [index(j)])), HALF) for j in side]
    # Exchange the off-diagonal blocks of ever smaller squares.
    for block in (4, 2, 1):
        upper = [HALF + j - block if j & block else j for j in side]
        lower = [HALF + j if j & block else j + block for j in side]
        rows = [
            code.shuffle(rows[k & ~block], rows[k | block], lower if k & block else upper)
            for k in side
        ]
    for k, row in enumerate(rows):
        builder.store(row, code.vector_at(target, builder.mul(index(k), pitch), HALF), align=4)
