"""Plans sums of products, written as for `np.einsum`, as products of matrices.

Operands are any strided views, so the one kernel serves FC, MatMul, every convolution and all their
gradients. It takes the place of BLAS, which would need each window copied out first, could not
apply a bias or an activation to a tile in registers, and has threads that spin against ours.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from blobnet.db.jit import KernelLaunch, TailoredLaunch
from blobnet.ops.common import offsets
from blobnet.ops.linalg import thin, tiles
from blobnet.ops.linalg.simd import HALF, LANES
from blobnet.runtime import Launch, Launches, Shape, Tensor

# With no more rows or columns than this, packing the other operand costs more than it saves.
_THIN = 3
# The same, where the other operand's rows can be added up as they lie.
_FLAT = 6
# The cycles of work that pay for one more thread's packing.
_WORTH_SHARING = 1 << 16


def contract(
    formula: str,
    a: Tensor,
    b: Tensor,
    out: Tensor,
    *,
    bias: Tensor | None = None,
    relu: bool = False,
    accumulate: bool = False,
) -> Launches:
    """Set `out` to `np.einsum(formula, a, b)`.

    Every axis belongs to at least two of the three, and no stride is negative. Types other than
    float32 are left to NumPy's own loops, and take none of the options.

    Args:
        bias: Added to the result, against which it is broadcast.
        relu: Whether to replace negative results with zero.
        accumulate: Whether to add to `out` instead, with no bias. `out` may then overlap itself,
            except along the axes that all three operands have, by which alone the work is split.
    """
    if out.size == 0:
        return
    if out.dtype != np.float32:
        assert not any([bias is not None, relu, accumulate])
        yield functools.partial(np.einsum, formula, a, b, out=out)
        return
    a_axes, b_axes, out_axes = formula.replace("->", ",").split(",")
    if a.size == 0:
        # An empty sum equals the sum of one zero, which the kernels can take.
        a, b = (np.zeros([max(size, 1) for size in x.shape], np.float32) for x in (a, b))
    bias = broadcast(np.zeros((), np.float32) if bias is None else bias, out.shape)
    result, added = _Operand(out, out_axes), _Operand(bias, out_axes)
    first, second = _Operand(a, a_axes), _Operand(b, b_axes)
    product = _Product(first, second, result, added)
    turned = _Product(second, first, result, added)
    if product.is_thin and not accumulate:
        yield min(product, turned, key=lambda option: option.width).by_dots(relu)
    elif product.is_flat and not accumulate:
        yield product.by_rows(relu)
    else:
        best = max(product, turned, key=lambda option: option.fitness)
        yield best.by_tiles(accumulate, relu)


class _Product:
    """A contraction seen as `left @ right`, by sorting its axes into four groups."""

    def __init__(self, left: _Operand, right: _Operand, out: _Operand, bias: _Operand) -> None:
        self._left, self._right, self._out, self._bias = left, right, out, bias
        self._batch = [axis for axis in out.sizes if axis in left.sizes and axis in right.sizes]
        self._rows = left.sorted(axis for axis in left.sizes if axis not in right.sizes)
        self._columns = right.sorted(axis for axis in right.sizes if axis not in left.sizes)
        self._depth = left.sorted(axis for axis in left.sizes if axis not in out.sizes)
        self.batches, self.length = out.count(self._batch), left.count(self._depth)
        self.height, self.width = out.count(self._rows), out.count(self._columns)

    @property
    def is_thin(self) -> bool:
        gapless = self._left.gapless(self._depth) == self._right.gapless(self._depth) == self.length
        return gapless and min(self.height, self.width) <= _THIN

    @property
    def is_flat(self) -> bool:
        gapless = (
            self._right.gapless(self._columns) == self._out.gapless(self._columns) == self.width
        )
        return gapless and self.height <= _FLAT and self.width >= 2 * LANES

    @property
    def fitness(self) -> tuple[bool, int]:
        """Vectors run along the columns, so best those are adjacent in the result, or else many."""
        return self._out.gapless(self._columns) >= HALF, self.width

    def by_dots(self, relu: bool) -> Launch:
        count, cost = self.batches * self.height, self.width * (self.length // 4 + 8)
        return thin.multiply_by_dots.over(count, *self._matrices(), relu, cost=cost)

    def by_rows(self, relu: bool) -> Launch:
        count, cost = self.batches * math.ceil(self.width / LANES), (self.height + 3) * self.length
        return thin.multiply_by_rows.over(count, *self._matrices(), relu, cost=cost)

    def by_tiles(self, accumulate: bool, relu: bool) -> Launch:
        return TailoredLaunch(functools.partial(self._by_tiles, accumulate, relu))

    def _by_tiles(self, accumulate: bool, relu: bool, threads: int) -> KernelLaunch:
        cycles = (self.height + tiles.ROWS) * self.width * (self.length + LANES) // LANES
        sharers = 1 if accumulate else min(threads, 1 + cycles // _WORTH_SHARING)
        blocks = _blocks(self.batches, self.height, self.width, sharers)
        # Blocks that may overlap are one task, done in an order that no number of threads changes.
        tasks = blocks if accumulate else blocks.reshape(-1, 1, blocks.shape[-1])
        settings = self._runs(), _depth_block(self.width, self.length), accumulate, relu
        cost = cycles * self.batches // len(tasks)
        return tiles.multiply_blocks.over(
            len(tasks), *self._matrices(), tasks, *settings, cost=cost
        )

    def _matrices(self) -> list[tuple[Tensor, ...]]:
        return [
            self._left.matrix(self._batch, self._rows, self._depth),
            self._right.matrix(self._batch, self._depth, self._columns),
            self._out.matrix(self._batch, self._rows, self._columns),
            self._bias.matrix(self._batch, self._rows, self._columns),
        ]

    def _runs(self) -> tuple[int, ...]:
        of_left = self._left.gapless(self._rows), self._left.gapless(self._depth)
        of_right = self._right.gapless(self._depth), *self._right.runs(self._columns)
        of_out = self._out.gapless(self._columns)
        if not self._bias.is_uniform(self._columns):
            of_out = math.gcd(of_out, self._bias.gapless(self._columns))
        return *of_left, of_out, *of_right


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    """Like `np.broadcast_to`, whose read-only result would make numba compile kernels again."""
    return as_strided(x, shape, np.broadcast_to(x, shape).strides)


class _Operand:
    """A strided view with named axes. Those of size 1 are left out."""

    def __init__(self, view: Tensor, axes: str) -> None:
        named = [axis for axis in zip(axes, view.shape, view.strides, strict=True) if axis[1] > 1]
        self.sizes = {name: size for name, size, _ in named}
        self._steps = {name: stride // view.itemsize for name, _, stride in named}
        self._view = view

    def sorted(self, axes: Iterable[str]) -> list[str]:
        """Order axes as they lie in memory, the outermost first."""
        return sorted(axes, key=self._steps.__getitem__, reverse=True)

    def count(self, axes: Iterable[str]) -> int:
        return math.prod(self.sizes[axis] for axis in axes)

    def runs(self, axes: Sequence[str]) -> tuple[int, int]:
        """Tell how many neighbours in the table for `axes` are evenly spaced, and how far apart."""
        run, step = 1, self._steps[axes[-1]] if axes else 1
        for axis in reversed(axes):
            if self._steps[axis] != run * step:
                break
            run *= self.sizes[axis]
        return run, step

    def gapless(self, axes: Sequence[str]) -> int:
        run, step = self.runs(axes)
        return run if step == 1 else 1

    def is_uniform(self, axes: Sequence[str]) -> bool:
        return not any(self._steps[axis] for axis in axes)

    def matrix(self, *groups: Sequence[str]) -> tuple[Tensor, ...]:
        """Give the memory under the view, and a table of offsets for each group of axes."""
        span = 1 + sum((size - 1) * self._steps[axis] for axis, size in self.sizes.items())
        elements = as_strided(self._view, (span,), (self._view.itemsize,))
        return elements, *map(self._table, groups)

    def _table(self, axes: Sequence[str]) -> Tensor:
        return offsets([self.sizes[axis] for axis in axes], [self._steps[axis] for axis in axes])


def _blocks(batches: int, height: int, width: int, sharers: int) -> Tensor:
    """Cut each product into blocks that fit the cache, and that divide evenly among threads."""
    shares = sharers // math.gcd(batches, sharers) if batches < 4 * sharers else 1
    # A thread reads all its rows and packs all its columns, so square shares cost least.
    divisors = (count for count in range(1, shares + 1) if shares % count == 0)
    down = min(divisors, key=lambda count: height / count + width * count / shares)
    across = shares // down
    across *= math.ceil(width / (across * tiles.MAX_COLUMNS))
    spans = itertools.product(_cut(height, tiles.ROWS, down), _cut(width, LANES, across))
    blocks = np.array([[(0, *rows, left, right - left) for rows, (left, right) in spans]])
    blocks = blocks.repeat(batches, axis=0)
    blocks[..., 0] = np.arange(batches)[:, None]
    return blocks


def _cut(size: int, unit: int, parts: int) -> list[tuple[int, int]]:
    units = math.ceil(size / unit)
    edges = {min(size, units * part // parts * unit) for part in range(parts + 1)}
    return list(itertools.pairwise(sorted(edges)))


def _depth_block(width: int, length: int) -> int:
    """Choose by shape alone, since where the sums are cut decides how they round."""
    columns = min(math.ceil(width / LANES) * LANES, tiles.MAX_COLUMNS)
    most = min(tiles.BLOCK // columns, tiles.MAX_DEPTH) // LANES
    vectors = math.ceil(length / LANES)
    return math.ceil(vectors / math.ceil(vectors / most)) * LANES
