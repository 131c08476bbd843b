"""Sums of products."""

import functools

import numpy as np

from blobnet.runtime import Launches, Tensor


def contract(
    formula: str, a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Launches:
    yield functools.partial(np.einsum, formula, a, b, out=out, optimize=True)
    if bias is not None:
        yield functools.partial(np.add, out, bias, out)
    if relu:
        yield functools.partial(np.maximum, out, 0, out=out)
