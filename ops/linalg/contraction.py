"""Plans sums of products, written as for `np.einsum`, as products of matrices.

Operands are any strided views, so the one kernel serves FC, MatMul, attention, every convolution
and all their gradients. It takes the place of BLAS, which would need each window copied out first,
could not apply a bias or an activation to a tile in the cache, and rounds in another way when its
work is split among another number of threads.

A plan is a few numbers that follow from shapes and strides, so layers of one size share it.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from blobnet.ops.kernels.layouts import Axes, KernelCall, first_element, gapless, merged, table_of
from blobnet.ops.kernels.simd import HALF, LANES
from blobnet.ops.linalg import blocks, thin, tile
from blobnet.ops.linalg.bands import MAX_DEPTH
from blobnet.runtime import Launches, Shape, Tensor

# With no more rows or columns than this, packing the other operand costs more than it saves.
_THIN = 3
# A matrix of no more elements than this stays in the first cache, however it lies.
_SMALL = 1 << 13
# Few enough rows to read side by side, for the processor to fetch them ahead.
_ROWS_IN_PLACE = 32
_NO_BIAS = np.zeros((), np.float32)
_FLOAT = _NO_BIAS.itemsize


def contract(
    formula: str,
    a: Tensor,
    b: Tensor,
    out: Tensor,
    *,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    relu: bool = False,
    accumulate: bool = False,
) -> Launches:
    """Set `out` to `np.einsum(formula, a, b)`.

    Every axis belongs to at least two of the three. Types other than float32 are left
    to NumPy's own loops, and take none of the options.

    Args:
        bias: Added to the result, against which it is broadcast.
        addend: Added too. It has the shape and the strides of `out`.
        relu: Whether to replace negative results with zero.
        accumulate: Whether to add to `out` instead, with no bias. `out` may then overlap itself,
            except along the axes that all three operands have, by which alone the work is split.
    """
    if out.size == 0:
        return
    if out.dtype != np.float32:
        assert not any([bias is not None, addend is not None, relu, accumulate])
        yield functools.partial(np.einsum, formula, a, b, out=out)
        return
    if a.size == 0:
        # An empty sum equals the sum of one zero, which the kernels can take.
        a, b = (np.zeros([max(size, 1) for size in x.shape], np.float32) for x in (a, b))
    bias = _NO_BIAS if bias is None else bias
    views = (a.shape, a.strides), (b.shape, b.strides), (out.shape, out.strides)
    options = Epilogue(addend is not None, relu, accumulate)
    plan, is_turned = _plan(formula, (*views, (bias.shape, bias.strides)), options)
    operands = *((b, a) if is_turned else (a, b)), out, bias, out if addend is None else addend
    yield plan.launch(*map(first_element, operands))


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    """Like `np.broadcast_to`, whose read-only result would make numba compile kernels again."""
    return as_strided(x, shape, np.broadcast_to(x, shape).strides)


class Epilogue(NamedTuple):
    adds: bool = False
    relu: bool = False
    accumulate: bool = False


class Stack(NamedTuple):
    """The layout of one operand."""

    batches: Axes
    rows: Axes
    columns: Axes

    @property
    def transposed(self) -> Stack:
        return Stack(self.batches, self.columns, self.rows)


class Product:
    """`left @ right + bias`. `right` may have more columns than `out`, to fill its last vector."""

    def __init__(self, left: Stack, right: Stack, out: Stack, bias: Stack) -> None:
        self._stacks = self._left, self._right, self._out, self._bias = left, right, out, bias
        self._batches, self.height, self.width = map(_count, out)
        self._depth = _count(left.columns)

    @property
    def is_thin(self) -> bool:
        is_gapless = gapless(self._left.columns) == gapless(self._right.rows) == self._depth
        return is_gapless and min(self.height, self.width) <= _THIN

    def by_dots(self, relu: bool) -> KernelCall:
        settings = table_of(self._stacks), (self.height, self._depth, self.width), relu
        items = self._batches * -(-self.height // thin.STREAMS)
        return KernelCall(thin.multiply_by_dots, items, self.width * (self._depth + 32), settings)

    def by_row(self, options: Epilogue) -> KernelCall:
        """The left-hand matrix must be one row, and the right-hand one packed."""
        sizes, panel = (self._depth, _evenly(self._depth, MAX_DEPTH), self.width), tile.shape()[1]
        settings = sizes, (options.adds, options.relu)
        return KernelCall(
            thin.multiply_row, -(-self.width // panel), self._depth * panel / 8, settings
        )

    def by_tiles(self, options: Epilogue) -> KernelCall:
        rows, panel = tile.shape()
        strips, (_, pitch) = -(-self.height // rows), self._right.rows[0]
        is_compact = pitch <= panel or self._depth * pitch <= _SMALL
        in_place = self._has_whole_vectors() and (is_compact or strips <= 2)
        # Where the sums are cut decides how they round, so the threads have no say in it.
        depth = _evenly(self._depth, _ROWS_IN_PLACE if in_place and not is_compact else MAX_DEPTH)
        panels = min(blocks.MAX_COLUMNS, blocks.BLOCK // depth) // panel
        if gapless(self._left.columns) == self._depth:
            # With nothing to copy for each block, narrow ones divide better among threads.
            panels = min(panels, max(strips, 1 if is_compact else 12 * LANES // panel))
        columns = _evenly(-(-self.width // panel), panels) * panel
        sizes, blocking = (self.height, self._depth, self.width), (depth, columns, self._run())
        settings = table_of(self._stacks), sizes, blocking, (in_place, *options)
        items = strips * self.width
        cost = (min(self.height, rows) + rows / strips) * (self._depth + LANES) / LANES
        if options.accumulate:
            items, cost = 1, cost * items
        return KernelCall(blocks.multiply_blocks, self._batches * items, cost, settings)

    def _has_whole_vectors(self) -> bool:
        """Whether tiles could read the right-hand matrix where it lies."""
        run, panel = gapless(self._right.columns), tile.shape()[1]
        has_panels = run % panel == 0 or (run >= self.width and run % LANES == 0)
        return has_panels and len(self._right.rows) == 1

    def _run(self) -> int:
        run = gapless(self._out.columns)
        is_uniform = not any(step for size, step in self._bias.columns if size > 1)
        return run if is_uniform else math.gcd(run, gapless(self._bias.columns))


def _count(axes: Axes) -> int:
    return math.prod([size for size, _ in axes])


def _evenly(size: int, most: int) -> int:
    """Give the size of the fewest equal parts that are no larger than `most`."""
    return -(-size // -(-size // most))


@functools.lru_cache(maxsize=512)
def _plan(
    formula: str, views: tuple[tuple[Shape, Shape], ...], options: Epilogue
) -> tuple[KernelCall, bool]:
    """Give a plan for views of these shapes and strides, and whether it takes `b` on the left."""
    names = formula.replace("->", ",").split(",")
    names.append(names[-1][len(names[-1]) - len(views[-1][0]) :])
    sizes: dict[str, int] = {}
    a, b, out, bias = operands = [dict[str, int]() for _ in views]
    for steps, axes, (shape, strides) in zip(operands, names, views, strict=True):
        for axis, size, stride in zip(axes, shape, strides, strict=True):
            if size > 1:
                sizes[axis], steps[axis] = size, stride // _FLOAT

    def layout(steps: dict[str, int], axes: list[str]) -> Axes:
        return merged([(sizes[axis], steps.get(axis, 0)) for axis in axes])

    def product(is_turned: bool) -> Product:
        left, right = (b, a) if is_turned else (a, b)
        depth = sorted([axis for axis in left if axis not in out], key=left.__getitem__)
        rows, columns = (of_b, of_a) if is_turned else (of_a, of_b)
        groups = [(rows, depth), (depth, columns), (rows, columns), (rows, columns)]
        return Product(
            *(
                Stack(layout(steps, batch), layout(steps, down), layout(steps, across))
                for steps, (down, across) in zip((left, right, out, bias), groups, strict=True)
            )
        )

    def fitness(columns: list[str]) -> tuple[bool, int]:
        """Vectors run along the columns, so best those are adjacent in the result, or else many."""
        axes = layout(out, columns)
        return gapless(axes) >= HALF, _count(axes)

    batch = [axis for axis in reversed(out) if axis in a and axis in b]
    of_a = sorted([axis for axis in a if axis not in b], key=a.__getitem__)
    of_b = sorted([axis for axis in b if axis not in a], key=b.__getitem__)
    is_turned = fitness(of_a) > fitness(of_b)
    best = product(is_turned)
    if not best.is_thin or options.accumulate or options.adds:
        return best.by_tiles(options), is_turned
    is_turned ^= best.height < best.width
    return product(is_turned).by_dots(options.relu), is_turned
