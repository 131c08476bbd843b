"""A JAX loop that can be killed at any moment. Run it again, and it ends with the same bits.

python jax_loop.py RUN_FOLDER [STEP_AT_WHICH_TO_DIE]
"""

import hashlib
import os
import signal
import sys

import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_digits

import blobnet

STEPS = 300
optimizer = optax.adamw(optax.cosine_decay_schedule(0.01, STEPS))


def loss(parameters: dict, key: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    hidden = jax.nn.relu(x @ parameters["hidden"])
    hidden *= jax.random.bernoulli(key, 0.8, hidden.shape) / 0.8
    return optax.softmax_cross_entropy_with_integer_labels(hidden @ parameters["out"], y).mean()


@jax.jit
def update(model: dict, x: jax.Array, y: jax.Array) -> dict:
    key, dropout = jax.random.split(model["key"])
    gradients = jax.grad(loss)(model["parameters"], dropout, x, y)
    changes, moments = optimizer.update(gradients, model["moments"], model["parameters"])
    return {
        "parameters": optax.apply_updates(model["parameters"], changes),
        "moments": moments,
        "key": key,
    }


def train(folder: str, dies_at: int | None) -> dict:
    pixels, y = load_digits(return_X_y=True)
    x = pixels / 16

    first, second, key = jax.random.split(jax.random.key(0), 3)
    parameters = {
        "hidden": jax.random.normal(first, (64, 64)) / 8,
        "out": jax.random.normal(second, (64, 10)) / 8,
    }
    model = {"parameters": parameters, "moments": optimizer.init(parameters), "key": key}
    state = {"model": model, "batches": blobnet.batches(len(x), 32, seed=0)}

    with blobnet.Checkpointer(folder, every=25, keep=2) as run:
        # JAX's arrays cannot be filled in place, so the restore puts new ones in the dicts.
        found = run.restore(state)
        print(f"Resuming from step {found.step}." if found else "Starting afresh.", flush=True)
        for step in range(found.step + 1 if found else 1, STEPS + 1):
            rows = next(state["batches"])
            state["model"] = update(state["model"], x[rows], y[rows])
            run.save(step, state)
            if step == dies_at:
                os.kill(os.getpid(), signal.SIGKILL)
    return state["model"]["parameters"]


if __name__ == "__main__":
    trained = train(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else None)
    weights = jnp.concatenate([array.ravel() for array in jax.tree.leaves(trained)])
    print("Weights:", hashlib.sha256(weights.tobytes()).hexdigest())
