"""One training step as a jitted function that donates its state: `train_with_jax.py PROBLEM`."""

import functools
import itertools
import sys

import jax
import numpy as np
import optax
import problems
from serving import serve

problem = sys.argv[1]
sizes = [800, 500, 10] if problem == "lenet" else problems.MLPS[problem][0]
filters = [(20, 1, 5, 5), (50, 20, 5, 5)] if problem == "lenet" else []
matrices = [(outputs, inputs) for inputs, outputs in itertools.pairwise(sizes)]
weights = [[(problems.weights(s), np.zeros(s[0], "f4")) for s in x] for x in (filters, matrices)]
optimizer = optax.adam(problems.RATE)
state, batch = jax.device_put(((weights, optimizer.init(weights)), problems.batch(problem)))


def loss_of(weights, x, labels):
    for w, b in weights[0]:
        x = jax.lax.conv(x, w, (1, 1), "VALID") + b[:, None, None]
        x = x.reshape(*x.shape[:2], x.shape[2] // 2, 2, -1, 2).max((3, 5))
    x = x.reshape(len(x), -1)
    for n, (w, b) in enumerate(weights[1]):
        x = (jax.nn.relu(x) if n else x) @ w.T + b
    return optax.softmax_cross_entropy_with_integer_labels(x, labels).mean()


@functools.partial(jax.jit, donate_argnums=0)
def update(state, batch):
    loss, gradients = jax.value_and_grad(loss_of)(state[0], *batch)
    changes, moments = optimizer.update(gradients, state[1])
    return (optax.apply_updates(state[0], changes), moments), loss


def step():
    global state
    state, loss = update(state, batch)
    return float(loss)


serve(step, lambda: [step() for _ in range(5)])
