"""Activations. Each gradient reads only the output, so each activation may run in place."""

import numpy as np

from blobnet.ops.common import like_input, same_shapes
from blobnet.runtime import BlobReference, Floats, Launches, Net, Tensor, kernel, operator


@operator("Relu", in_place=True)
def relu(x: Floats, *, out: Tensor) -> Launches:
    """Replace the negative elements of `x` with zero."""
    yield _relu.over(x.size, x.ravel(), out.ravel())


relu.infer(like_input)


@relu.gradient
def _(net: Net, dy: BlobReference, *, out: BlobReference) -> BlobReference:
    return net.ReluGradient([out, dy])


@operator("ReluGradient", in_place=[(1, 0)])
def relu_gradient(y: Floats, dy: Floats, *, out: Tensor) -> Launches:
    """Keep `dy` where `y`, the output of Relu, is positive."""
    yield _relu_gradient.over(y.size, y.ravel(), dy.ravel(), out.ravel())


relu_gradient.infer(same_shapes)


@kernel
def _relu(start: int, stop: int, x: Tensor, y: Tensor) -> None:
    x, y = x[start:stop], y[start:stop]
    for i in range(len(y)):
        y[i] = np.float32(0) if x[i] < 0 else x[i]


@kernel
def _relu_gradient(start: int, stop: int, y: Tensor, dy: Tensor, dx: Tensor) -> None:
    y, dy, dx = y[start:stop], dy[start:stop], dx[start:stop]
    for i in range(len(dx)):
        dx[i] = dy[i] if y[i] > 0 else np.float32(0)
