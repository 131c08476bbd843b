"""Small pieces that operators of several families share."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable

import numpy as np

from blobnet.ops.kernels.copies import copy_view
from blobnet.runtime import Error, Launch, Launches, Shape, Tensor, TensorSpec

# In kernels, a plain 0 or 1 would widen the arithmetic to float64.
ZERO, ONE = np.float32(0), np.float32(1)
# A script that only copies fewer elements than this does not wait for numba.
_WORTH_A_KERNEL = 32


def like_input(x: TensorSpec) -> TensorSpec:
    """The inference rule of an operator whose output has its first input's shape and type."""
    return x


def same_shapes(*inputs: TensorSpec) -> TensorSpec:
    """The inference rule of an operator that pairs its inputs' elements, without broadcasting."""
    if any(x.shape != inputs[0].shape for x in inputs):
        raise Error("its inputs must all have the same shape")
    return inputs[0]


def check_same_type(*inputs: Tensor) -> None:
    if any(x.dtype != inputs[0].dtype for x in inputs):
        raise Error("its inputs must have the same type. Convert one with Cast")


def axis_index(axis: int, ndim: int, *, past_end: bool = False) -> int:
    """Give `axis` counted from the front. With `past_end`, it may also equal `ndim`."""
    if not -ndim <= axis < ndim + past_end:
        raise Error(f"axis {axis} is out of range for {ndim} dimensions")
    return axis + ndim if axis < 0 else axis


def matrix_shape(shape: Shape, axis: int) -> tuple[int, int]:
    """Give the rows and columns of a tensor that is flattened to a matrix at `axis`."""
    axis = axis_index(axis, len(shape), past_end=True)
    return math.prod(shape[:axis]), math.prod(shape[axis:])


def as_matrix(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(matrix_shape(x.shape, axis))


def as_rows(x: Tensor) -> Tensor:
    """View `x` as a matrix with a row for each index of its first axis. A scalar is one row."""
    return as_matrix(x, min(1, x.ndim))


def offsets(sizes: Iterable[int], steps: Iterable[int]) -> Tensor:
    """List `sum(index * steps)` for every index below `sizes`, in row-major order."""
    table = np.zeros(1, np.int64)
    for size, step in zip(sizes, steps, strict=True):
        table = np.add.outer(table, np.arange(size) * step).ravel()
    return table


def copy_elements(x: Tensor, out: Tensor) -> Launches:
    """Fill `out` with the elements of `x`, in order. In place, there is nothing to do."""
    if np.may_share_memory(x, out):
        return
    x = x.reshape(out.shape)
    yield copy_view(x, out) if x.size >= _WORTH_A_KERNEL else functools.partial(np.copyto, out, x)


def run_now(launches: Iterable[Launch]) -> None:
    for launch in launches:
        launch()


def planned_on_each_run(plan: Callable[[], Launches]) -> Launch:
    """Give a launch that plans and then runs, for a plan that reads the values of its inputs."""
    return lambda: run_now(plan())


def broadcast_shape(*shapes: Shape) -> Shape | None:
    """As `np.broadcast_shapes`, which refuses shapes too large to allocate, as free sizes give."""
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    sizes = [set(column) - {1} or {1} for column in columns]
    return None if any(len(x) > 1 for x in sizes) else tuple(x.pop() for x in reversed(sizes))
