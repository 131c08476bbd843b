"""Adam, as Caffe2 has it and with decoupled weight decay, in one pass over memory."""

import math
from collections.abc import Sequence

import numpy as np

from blobnet.ops.common import ONE
from blobnet.ops.optimizers.common import carry_over, check_scalars, check_sizes, flattened, singles
from blobnet.ops.optimizers.formulas import Float, adam_correction, moving_average
from blobnet.runtime import Floats, Launches, Longs, Tensor, TensorSpec, kernel, operator


@operator("Adam", outputs=(3, 4), in_place=[(0, 0), (1, 1), (2, 2)])
def adam(
    w: Floats,
    m: Floats,
    v: Floats,
    g: Floats,
    lr: Floats,
    iteration: Longs,
    *,
    out: Sequence[Tensor],
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
) -> Launches:
    """Take a step of Adam, and give `(w + lr * step, m', v')` and optionally the step.

    `m'` and `v'` are moving averages of `g` and `g * g`, which decay by `beta1` and `beta2`. With
    `t = iteration + 1`, the step is
    `sqrt(1 - beta2**t) / (1 - beta1**t) * m' / (sqrt(v') + epsilon)`.
    It is added, so `lr` is negative.
    """
    yield from carry_over([w, m, v], out)
    arrays = *flattened(out, 4), g.ravel(), lr.ravel(), iteration.ravel()
    numbers = singles(beta1, beta2, epsilon, 0)
    yield _adam.over(w.size, *arrays, np.ones(1, np.float32), *numbers, False, cost=4)


@operator("AdamW", outputs=3, in_place=[(0, 0), (1, 1), (2, 2)])
def adam_w(
    w: Floats,
    m: Floats,
    v: Floats,
    g: Floats,
    lr: Floats,
    iteration: Longs,
    scale: Floats | None = None,
    *,
    out: Sequence[Tensor],
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: float = 0.0,
) -> Launches:
    """Take a step of Adam as PyTorch's AdamW does, and give `(w', m', v')`.

    Unlike in Adam, `lr` is positive, and `epsilon` is added after `v'` has been corrected for its
    start at zero. `w` first shrinks by `lr * weight_decay`. `scale`, one number, multiplies `g`.
    """
    yield from carry_over([w, m, v], out)
    arrays = *flattened(out, 4), g.ravel(), lr.ravel(), iteration.ravel()
    factor = np.ones(1, np.float32) if scale is None else scale.ravel()
    numbers = singles(beta1, beta2, epsilon, weight_decay)
    yield _adam.over(w.size, *arrays, factor, *numbers, True, cost=4)


@adam.infer
@adam_w.infer
def _(
    w: TensorSpec,
    m: TensorSpec,
    v: TensorSpec,
    g: TensorSpec,
    lr: TensorSpec,
    iteration: TensorSpec,
    scale: TensorSpec | None = None,
) -> Sequence[TensorSpec]:
    check_sizes(w=w, m=m, v=v, g=g)
    check_scalars(lr=lr, iteration=iteration, scale=scale or lr)
    return w, m, v, g


@kernel
def _adam(
    start: int,
    stop: int,
    w: Tensor,
    m: Tensor,
    v: Tensor,
    steps: Tensor,
    g: Tensor,
    lr: Tensor,
    iteration: Tensor,
    scale: Tensor,
    beta1: Float,
    beta2: Float,
    epsilon: Float,
    weight_decay: Float,
    is_decoupled: bool,
) -> None:
    w, m, v, g = w[start:stop], m[start:stop], v[start:stop], g[start:stop]
    steps, t, factor = steps[start:stop], iteration[0] + 1, scale[0]
    rate, correction, kept = lr[0], adam_correction(t, beta1, beta2), ONE
    if is_decoupled:
        epsilon *= np.float32(math.sqrt(1 - beta2 ** np.float64(t)))
        rate, kept = -rate, ONE - rate * weight_decay
    for i in range(len(w)):
        gradient = factor * g[i]
        mean = moving_average(m[i], gradient, beta1)
        square = moving_average(v[i], gradient * gradient, beta2)
        step = correction * (mean / (np.sqrt(square) + epsilon))
        w[i], m[i], v[i] = kept * w[i] + rate * step, mean, square
        if len(steps):
            steps[i] = step
