"""Finds the operator at which a NaN first appears."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from blobnet.base.errors import Error, listed
from blobnet.runtime.blob import Blob
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.types import Tensor


def run_until_a_nan(net: BoundNet) -> None:
    """Run one operator at a time, and raise at the first whose output has one."""
    for position, bound in enumerate(net.ops):
        # Noted first, since the operator may overwrite its inputs.
        given, infinite = (
            _having(x, bound.context.inputs, bound.inputs) for x in (np.isnan, np.isinf)
        )
        net.run_range(position, position + 1, is_new_run=not position)
        if made := _having(np.isnan, bound.context.outputs, bound.outputs):
            cause = f"{listed(made)} is the first result with a NaN"
            if given:
                cause += f". Its input {listed(given)} had one before the net ran"
            elif infinite:
                cause += f". Its input {listed(infinite)} has an infinity"
            if net.outlines[position].is_gradient_op:
                cause += ". It computes the gradient of the operator at the line below"
            raise net.blame(position, Error(cause))


def _having(
    test: Callable[[Tensor], Tensor], names: Iterable[str], blobs: Sequence[Blob]
) -> list[str]:
    values = zip(names, (blob.value for blob in blobs), strict=True)
    return [
        name
        for name, x in values
        if isinstance(x, np.ndarray) and x.dtype.kind == "f" and test(x).any()
    ]
