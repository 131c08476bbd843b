"""What lets one kernel serve an operator both in place and not."""

from typing import TypeAlias

import numpy as np

from blobnet.runtime import Shape, Tensor, allocate, kernel

# A kernel's input and output: `(x, y)`, or `(y,)` in place.
Ends: TypeAlias = tuple[Tensor, ...]


def ends(x: Tensor, out: Tensor, shape: Shape = (-1,)) -> Ends:
    """Give `x` and `out` for a kernel, in `shape`.

    A loop over two arrays that turn out to overlap falls back to scalar code. Given only one, the
    compiler sees that each element is read before it is written, and keeps the vector code.
    """
    arrays = (out,) if np.may_share_memory(x, out) else (x, out)
    return tuple(array.reshape(shape) for array in arrays)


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
