"""What lets one kernel serve an operator both in place and not."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from blobnet.base.jit import Kernel
from blobnet.runtime import Launch, Shape, Tensor, allocate, kernel

# A kernel's input and output: `(x, y)`, or `(y,)` in place.
Ends: TypeAlias = tuple[Tensor, ...]


def ends(x: Tensor, out: Tensor, shape: Shape = (-1,)) -> Ends:
    """Give `x` and `out` for a kernel, in `shape`.

    A loop over two arrays that turn out to overlap falls back to scalar code. Given only one, the
    compiler sees that each element is read before it is written, and keeps the vector code.
    """
    arrays = (out,) if np.may_share_memory(x, out) else (x, out)
    return tuple(array.reshape(shape) for array in arrays)


def mapped(
    fast: Kernel, formula: Callable[..., Tensor], x: Tensor, out: Tensor, *args: float, cost: int
) -> Launch:
    """Apply a function to each element. The series in `fast` are only as exact as float32 is."""
    if x.dtype == np.float32:
        return fast.over(x.size, ends(x, out), *map(np.float32, args), cost=cost)
    return lambda: np.copyto(out, formula(x, *args))


@kernel
def span(xy: Ends, start: int, stop: int) -> tuple[Tensor, Tensor]:
    """Give a range of a kernel's input and output. In place, both are the very same slice."""
    y = xy[-1][start:stop]
    return (y if len(xy) == 1 else xy[0][start:stop]), y


def accumulator(out: Tensor, *read_later: Tensor) -> Tensor:
    """Give where to build a result in steps: `out`, unless a later step must still read it."""
    if any(np.may_share_memory(x, out) for x in read_later):
        return allocate(out.shape, out.dtype)
    return out
