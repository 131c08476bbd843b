"""Optimizers that update every element of a parameter, in one pass over memory."""

from collections.abc import Sequence

import numpy as np

from blobnet.ops.optimizers.common import carry_over, check_scalars, check_sizes, flattened, singles
from blobnet.ops.optimizers.formulas import (
    Float,
    flushed,
    momentum_step,
    moving_average,
)
from blobnet.runtime import Floats, Launches, Numbers, Tensor, TensorSpec, kernel, operator


@operator("MomentumSGDUpdate", outputs=3, in_place=[(0, 0), (1, 1), (3, 2)])
def momentum_sgd_update(
    g: Floats,
    m: Floats,
    lr: Floats,
    w: Floats,
    *,
    out: Sequence[Tensor],
    momentum: float = 0.0,
    nesterov: bool = False,
) -> Launches:
    """Take a step of gradient descent with momentum, and give `(step, m', w - step)`.

    `m' = momentum * m + lr * g`. The step is `m'`, or with `nesterov`
    `(1 + momentum) * m' - momentum * m`. It is subtracted, so `lr` is positive.
    """
    yield from carry_over([g, m, w], out)
    arrays = *flattened(out, 3), lr.ravel()
    yield _momentum_sgd.over(g.size, *arrays, np.float32(momentum), nesterov, cost=2)


@momentum_sgd_update.infer
def _(g: TensorSpec, m: TensorSpec, lr: TensorSpec, w: TensorSpec) -> Sequence[TensorSpec]:
    check_sizes(g=g, m=m, w=w)
    check_scalars(lr=lr)
    return g, m, w


@operator("MomentumSGD", outputs=2, in_place=[(0, 0), (1, 1)])
def momentum_sgd(
    g: Floats,
    m: Floats,
    lr: Floats,
    *,
    out: Sequence[Tensor],
    momentum: float = 0.0,
    nesterov: bool = False,
) -> Launches:
    """Give the `(step, m')` of MomentumSGDUpdate, without applying the step."""
    yield from carry_over([g, m], out)
    arrays = *flattened(out, 3), lr.ravel()
    yield _momentum_sgd.over(g.size, *arrays, np.float32(momentum), nesterov, cost=2)


@momentum_sgd.infer
def _(g: TensorSpec, m: TensorSpec, lr: TensorSpec) -> Sequence[TensorSpec]:
    check_sizes(g=g, m=m)
    check_scalars(lr=lr)
    return g, m


@kernel
def _momentum_sgd(
    start: int,
    stop: int,
    g: Tensor,
    m: Tensor,
    w: Tensor,
    lr: Tensor,
    momentum: Float,
    nesterov: bool,
) -> None:
    g, m, w, rate = g[start:stop], m[start:stop], w[start:stop], lr[0]
    for i in range(len(g)):
        step, m[i] = momentum_step(g[i], m[i], rate, momentum, nesterov)
        g[i] = step
        if len(w):
            w[i] -= step


@operator("Adagrad", outputs=(2, 4), in_place=[(0, 0), (1, 1)])
def adagrad(
    w: Floats,
    h: Numbers,
    g: Floats,
    lr: Floats,
    *,
    out: Sequence[Tensor],
    epsilon: float = 1e-5,
    decay: float = 1.0,
    weight_decay: float = 0.0,
) -> Launches:
    """Take a step of Adagrad, and give `(w + update, h')` and optionally `rate` and `update`.

    `g` first gains `weight_decay * w`. Then `h' = decay * h + g * g`,
    `rate = lr / (sqrt(h') + epsilon)` and `update = rate * g`. It is added, so `lr` is negative.
    `h` may start in another type, as `numpy.full(shape, 0)` makes it, and `h'` is float32.
    """
    yield from carry_over([w, h], out)
    arrays = *flattened(out, 4), g.ravel(), lr.ravel()
    yield _adagrad.over(w.size, *arrays, *singles(epsilon, decay, weight_decay), cost=3)


@adagrad.infer
def _(w: TensorSpec, h: TensorSpec, g: TensorSpec, lr: TensorSpec) -> Sequence[TensorSpec]:
    check_sizes(w=w, h=h, g=g)
    check_scalars(lr=lr)
    return w, TensorSpec(h.shape), g, g


@kernel
def _adagrad(
    start: int,
    stop: int,
    w: Tensor,
    h: Tensor,
    rates: Tensor,
    updates: Tensor,
    g: Tensor,
    lr: Tensor,
    epsilon: Float,
    decay: Float,
    weight_decay: Float,
) -> None:
    w, h, g, base_rate = w[start:stop], h[start:stop], g[start:stop], lr[0]
    rates, updates = rates[start:stop], updates[start:stop]
    for i in range(len(w)):
        gradient = g[i] + weight_decay * w[i]
        squares = flushed(decay * h[i] + gradient * gradient)
        rate = base_rate / (np.sqrt(squares) + epsilon)
        w[i], h[i] = w[i] + rate * gradient, squares
        if len(rates):
            rates[i] = rate
        if len(updates):
            updates[i] = rate * gradient


@operator("RmsProp", outputs=3, in_place=[(0, 0), (1, 1), (2, 2)])
def rms_prop(
    g: Floats,
    ms: Floats,
    m: Floats,
    lr: Floats,
    *,
    out: Sequence[Tensor],
    decay: float = 0.9,
    momentum: float = 0.0,
    epsilon: float = 1e-5,
) -> Launches:
    """Work out a step of RMSProp without applying it, and give `(m', ms', m')`.

    `ms' = decay * ms + (1 - decay) * g * g` and
    `m' = momentum * m + lr * g / sqrt(ms' + epsilon)`.
    """
    yield from carry_over([g, ms, m], out)
    arrays = *flattened(out, 3), lr.ravel()
    yield _rms_prop.over(g.size, *arrays, *singles(decay, momentum, epsilon), cost=3)


@rms_prop.infer
def _(g: TensorSpec, ms: TensorSpec, m: TensorSpec, lr: TensorSpec) -> Sequence[TensorSpec]:
    check_sizes(g=g, ms=ms, m=m)
    check_scalars(lr=lr)
    return g, ms, m


@kernel
def _rms_prop(
    start: int,
    stop: int,
    g: Tensor,
    ms: Tensor,
    m: Tensor,
    lr: Tensor,
    decay: Float,
    momentum: Float,
    epsilon: Float,
) -> None:
    g, ms, m, rate = g[start:stop], ms[start:stop], m[start:stop], lr[0]
    for i in range(len(g)):
        square = moving_average(ms[i], g[i] * g[i], decay)
        step = flushed(momentum * m[i] + rate * g[i] / np.sqrt(square + epsilon))
        g[i], ms[i], m[i] = step, square, step
