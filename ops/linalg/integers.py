"""Products of matrices of bytes, as quantised models have them.

With its zero point taken off, a byte fits an int16. Two of those that follow each other in depth
make one word, since processors multiply such pairs and add both products in one instruction. The
words travel as float32, which is what vectors hold.
"""

import functools
import math
from typing import Annotated, TypeAlias

import numpy as np

from blobnet.ops.common import ZERO
from blobnet.ops.kernels import simd
from blobnet.ops.kernels.simd import LANES, Pointer, address, least
from blobnet.ops.linalg.products import product_shape
from blobnet.runtime import (
    Elements,
    Error,
    Launches,
    Shape,
    Tensor,
    TensorSpec,
    allocate,
    kernel,
    no_gradient,
    operator,
)

Bytes: TypeAlias = Annotated[Tensor, Elements(np.uint8, np.int8)]

# The rows of a tile.
_ROWS = 6
# A task's rows and columns, and the depth in words that it packs at once.
_HEIGHT, _WIDTH, _DEPTH = 64 * _ROWS, 8 * LANES, 256
# The pitch staggers rows in the cache.
_PITCH = _WIDTH + LANES
_BLOCK, _TILE = _DEPTH * _PITCH, _ROWS * LANES


@operator("MatMulInteger")
def matmul_integer(
    a: Bytes, b: Bytes, a_zero: Bytes | None = None, b_zero: Bytes | None = None, *, out: Tensor
) -> Launches:
    """Give `np.matmul(a - a_zero, b - b_zero)`, exactly, in int32.

    A zero point is one number, or one for each row of `a`, or for each column of `b`.
    """
    a, b = a.reshape(1, -1) if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    a_zeros, b_zeros = (
        allocate(_without(x.shape, axis), np.int32) for x, axis in ((a, -1), (b, -2))
    )
    for zeros, given, axis in (a_zeros, a_zero, -1), (b_zeros, b_zero, -2):
        yield functools.partial(np.copyto, zeros, _zero_points(given, axis, zeros.shape))
    if not (a.size and b.size):
        yield functools.partial(out.fill, 0)
        return
    depth, width = b.shape[-2:]
    rows = a.reshape(-1, depth)
    halves = np.zeros((len(rows), depth + depth % 2), np.int16)
    yield _widen.over(len(rows), rows, a_zeros.ravel(), halves, cost=depth // 4)

    # One matrix on the right is packed once for all those on the left.
    stack, height = (a.shape[:-2], a.shape[-2]) if b.ndim > 2 else ((), len(rows))
    numbers = (np.arange(math.prod(shape)).reshape(shape) for shape in (stack, b.shape[:-2]))
    pairs = np.stack(np.broadcast_arrays(*numbers), -1).reshape(-1, 2)
    words = halves.view(np.float32).reshape(math.prod(stack), height, -1)
    right = b.reshape(-1, depth, width), b_zeros.reshape(-1, width)
    tasks = len(pairs) * -(-height // _HEIGHT) * -(-width // _WIDTH)
    cost = (min(height, _HEIGHT) + 2 * _ROWS) * min(width, _WIDTH) * depth // (2 * LANES)
    yield _multiply.over(tasks, words, *right, pairs, out.reshape(-1, height, width), cost=cost)


@matmul_integer.infer
def _(a: TensorSpec, b: TensorSpec) -> TensorSpec:
    return TensorSpec(product_shape(a.shape, b.shape), np.int32)


matmul_integer.gradient(no_gradient)


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis:][1:]


def _zero_points(given: Tensor | None, depth_axis: int, shape: Shape) -> Tensor:
    if given is None or given.size == 1:
        return np.zeros((), np.int32) if given is None else given.reshape(())
    try:
        return np.broadcast_to(given if given.ndim == 1 else given.squeeze(depth_axis), shape)
    except ValueError:
        line = "row of its first" if depth_axis == -1 else "column of its second"
        raise Error(f"it needs one zero point, or one for each {line} input") from None


@kernel
def _widen(start: int, stop: int, a: Tensor, zeros: Tensor, halves: Tensor) -> None:
    for row in range(start, stop):
        old, new, zero = a[row], halves[row], zeros[row]
        for k in range(len(old)):
            new[k] = np.int32(old[k]) - zero


@kernel
def _multiply(
    start: int, stop: int, a: Tensor, b: Tensor, zeros: Tensor, pairs: Tensor, out: Tensor
) -> None:
    """Do tasks, which are blocks of `out`. `pairs` tells each product's place in `a` and in `b`."""
    block, sums = simd.reserve(_BLOCK), simd.reserve(_TILE)
    (_, height, width), depth = out.shape, a.shape[2]
    down, across = (height - 1) // _HEIGHT + 1, (width - 1) // _WIDTH + 1
    for task in range(start, stop):
        n, top, left = (
            task // (down * across),
            task // across % down * _HEIGHT,
            task % across * _WIDTH,
        )
        bottom, columns = least(top + _HEIGHT, height), least(_WIDTH, width - left)
        for k in range(0, depth, _DEPTH):
            length = least(_DEPTH, depth - k)
            _pack(b[pairs[n, 1]], zeros[pairs[n, 1]], k, length, left, columns, block)
            for j in range(0, columns, LANES):
                lanes = least(LANES, columns - j)
                for i in range(top, bottom, _ROWS):
                    rows = least(_ROWS, bottom - i)
                    corner = address(a, (pairs[n, 0] * height + i) * depth + k)
                    _multiply_tile(corner, depth, rows, address(block, j), length, sums)
                    target = address(out, (n * height + i) * width + left + j)
                    _store(sums, rows, lanes, k > 0, target, width)


@kernel
def _pack(
    b: Tensor, zeros: Tensor, first: int, length: int, left: int, columns: int, block: Pointer
) -> None:
    """Join rows two by two. An odd last row is taken twice, and meets the zero that pads `a`."""
    zero = address(zeros, left)
    for k in range(length):
        row, target = 2 * (first + k), address(block, k * _PITCH)
        upper = address(b, row * b.shape[1] + left)
        lower = address(b, least(row + 1, len(b) - 1) * b.shape[1] + left)
        for j in range(columns):
            low, high = np.int32(upper[j]) - zero[j], np.int32(lower[j]) - zero[j]
            target[j] = np.int32(low & 0xFFFF | high << 16).view(np.float32)


@kernel
def _multiply_tile(
    a: Pointer, pitch: int, height: int, panel: Pointer, length: int, sums: Pointer
) -> None:
    """Set `sums` to `_ROWS` rows times a panel. A tile that is short of rows repeats its last."""
    last = (height - 1) * pitch
    a1, a2 = address(a, least(pitch, last)), address(a, least(2 * pitch, last))
    a3, a4 = address(a, least(3 * pitch, last)), address(a, least(4 * pitch, last))
    a5 = address(a, last)
    s0 = s1 = s2 = s3 = s4 = s5 = simd.splat(ZERO)
    for k in range(length):
        b = simd.load(panel, k * _PITCH)
        s0, s1 = simd.add_pairs(s0, a[k], b), simd.add_pairs(s1, a1[k], b)
        s2, s3 = simd.add_pairs(s2, a2[k], b), simd.add_pairs(s3, a3[k], b)
        s4, s5 = simd.add_pairs(s4, a4[k], b), simd.add_pairs(s5, a5[k], b)
    simd.store_all(sums, s0, s1, s2, s3, s4, s5)


@kernel
def _store(sums: Pointer, height: int, width: int, adds: bool, out: Pointer, pitch: int) -> None:
    for row in range(height):
        old, new = address(sums, row * LANES), address(out, row * pitch)
        for lane in range(width):
            new[lane] = np.float32(old[lane]).view(np.int32) + (new[lane] if adds else 0)
