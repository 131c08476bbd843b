"""What the optimizers' operators share."""

from collections.abc import Sequence

import numpy as np

from blobnet.ops.common import copy_elements
from blobnet.runtime import Error, Launches, Tensor, TensorSpec


def check_scalars(**inputs: TensorSpec) -> None:
    for name, x in inputs.items():
        if x.size != 1:
            raise Error(f"`{name}` must hold one element, but has {x.size}")


def check_sizes(**inputs: TensorSpec) -> None:
    if len({x.size for x in inputs.values()}) > 1:
        sizes = ", ".join(f"`{name}` has {x.size}" for name, x in inputs.items())
        raise Error(f"these must have equally many elements, but {sizes}")


def carry_over(state: Sequence[Tensor], out: Sequence[Tensor]) -> Launches:
    """Copy the inputs that are not updated in place to their outputs, for the kernel to update.

    A kernel that read one array and wrote another would fall back to scalar code in the usual
    case, in which the two are the same.
    """
    for before, after in zip(state, out, strict=False):
        yield from copy_elements(before, after)


def flattened(out: Sequence[Tensor], count: int) -> Sequence[Tensor]:
    """Give `count` flat arrays. An empty one tells the kernel to skip that optional output."""
    return [x.ravel() for x in out] + [np.empty(0, np.float32)] * (count - len(out))


def singles(*values: float) -> tuple[np.float32, ...]:
    """Round arguments to float32, since one double would widen a kernel's whole loop."""
    return tuple(map(np.float32, values))
