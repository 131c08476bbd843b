"""Layer-wise adaptive rate scaling."""

import math

import numpy as np

from blobnet.ops.optimizers.common import check_scalars, check_sizes
from blobnet.ops.reductions.sums import sum_sqr_elements
from blobnet.runtime import Error, Floats, Launches, Tensor, TensorSpec, allocate, kernel, operator


@operator("Lars")
def lars(
    w: Floats,
    g: Floats,
    weight_decay: Floats,
    trust: Floats,
    lr_max: Floats,
    *,
    offset: float = 0.5,
    lr_min: float = 0.02,
    out: Tensor,
) -> Launches:
    """Give the factor of one parameter's learning rate, from the norms of `w` and its gradient.

    It is `trust / (norm(g) / norm(w) + weight_decay + offset)`, or 1 if either norm is zero. It is
    then held below `lr_max`, and above `lr_min`.
    """
    squares = allocate((2,), np.float32)
    yield from sum_sqr_elements(w, out=squares[:1])
    yield from sum_sqr_elements(g, out=squares[1:])
    settings = weight_decay.ravel(), trust.ravel(), lr_max.ravel(), offset, lr_min
    yield _factor.bind(squares, *settings, out)


@lars.infer
def _(
    w: TensorSpec,
    g: TensorSpec,
    weight_decay: TensorSpec,
    trust: TensorSpec,
    lr_max: TensorSpec,
    *,
    offset: float,
    lr_min: float,
) -> TensorSpec:
    check_sizes(w=w, g=g)
    check_scalars(weight_decay=weight_decay, trust=trust, lr_max=lr_max)
    if min(offset, lr_min) < 0:
        raise Error(f"`offset` and `lr_min` cannot be negative, but are {offset:g} and {lr_min:g}")
    return TensorSpec([1])


@kernel
def _factor(
    squares: Tensor,
    weight_decay: Tensor,
    trust: Tensor,
    lr_max: Tensor,
    offset: float,
    lr_min: float,
    out: Tensor,
) -> None:
    factor = 1.0
    if squares[0] > 0 and squares[1] > 0:
        ratio = math.sqrt(np.float64(squares[1]) / squares[0])
        factor = trust[0] / (ratio + weight_decay[0] + offset)
    out[0] = max(min(factor, lr_max[0]), lr_min)
