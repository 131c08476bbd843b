"""Where the elements of a stack of matrices lie, told by a few numbers whatever its size.

Entry `[n, i, j]` lies at the sum of three offsets: those of `n`, of `i` and of `j`. Each of these
indices counts through some axes, given as (size, step) from the innermost on. That describes a
transposed matrix, or all the windows of an image, as easily as a plain one.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from blobnet.base.jit import Kernel, KernelLaunch
from blobnet.ops.kernels import simd
from blobnet.ops.kernels.simd import Pointer, address, least
from blobnet.runtime import Launch, Tensor, kernel

Axes: TypeAlias = list[tuple[int, int]]
# In a kernel: the elements of one matrix, and the axes of its rows and of its columns.
Matrix: TypeAlias = tuple[Pointer, Pointer, Pointer]

# The order of a product's stacks in its table.
A, B, OUT, BIAS = range(4)


class KernelCall(NamedTuple):
    """A kernel with all but its operands."""

    kernel: Kernel
    items: int
    cost: float
    settings: tuple[Any, ...]

    def launch(self, *operands: Tensor) -> Launch:
        return KernelLaunch(
            self.kernel, operands + self.settings, self.items, int(self.items * self.cost)
        )


def merged(axes: Iterable[tuple[int, int]]) -> Axes:
    """Join the axes that continue each other. There is always one."""
    result = [(1, 1)]
    for size, step in axes:
        last_size, last_step = result[-1]
        if last_size == 1:
            result[-1] = size, step
        elif step == last_size * last_step:
            result[-1] = last_size * size, last_step
        else:
            result.append((size, step))
    return result


def gapless(axes: Axes) -> int:
    """Tell how many indices in a row lie next to each other."""
    size, step = axes[0]
    return size if step == 1 else 1


def table_of(stacks: Sequence[Sequence[Axes]]) -> Tensor:
    """Give the axes of several stacks as one array, for `matrix_at`."""
    most = max(len(axes) for stack in stacks for axes in stack)
    padded = (axes + [(1, 0)] * (most - len(axes)) for stack in stacks for axes in stack)
    numbers = [number for axes in padded for axis in axes for number in axis]
    return np.array(numbers, np.int64).reshape(len(stacks), -1, 2 * most)


def first_element(view: Tensor) -> Tensor:
    """Give a view as kernels take it. It has the same type whatever the view's rank and strides."""
    return view[(0,) * view.ndim + (None,)]


@kernel
def matrix_at(elements: Tensor, table: Tensor, stack: int, n: int) -> Matrix:
    pitch = table.shape[2]
    batches = address(table, 3 * stack * pitch)
    return (
        address(elements, offset_of(batches, n)),
        address(batches, pitch),
        address(batches, 2 * pitch),
    )


@kernel
def offset_of(axes: Pointer, index: int) -> int:
    offset = 0
    while index >= axes[0]:
        rest = simd.quotient(index, axes[0])
        offset += (index - rest * axes[0]) * axes[1]
        index, axes = rest, address(axes, 2)
    return int(offset + index * axes[1])


@kernel
def list_offsets(axes: Pointer, first: int, count: int, offsets: Pointer) -> None:
    """Fill `offsets` with those of `count` indices, from `first` on."""
    simd.never_inline()
    simd.keep_loops_plain()
    done, end = 0, rest_of_run(axes[0], first)
    while done < count:
        offset, step, stop = offset_of(axes, first + done), axes[1], least(end, count)
        for n in range(stop - done):
            offsets[done + n] = offset + n * step
        done, end = stop, end + axes[0]


@kernel
def rest_of_run(run: int, index: int) -> int:
    """Tell how many indices, from this one on, are in the same run of `run`."""
    return int(run - index + simd.quotient(index, run) * run)
