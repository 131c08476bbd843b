"""One of two JAX processes: `checkpoint_with_jax.py ADDRESS RANK FOLDER`.

It answers each line of `VERB LIBRARY` with the seconds that this took, and checks what it loads.
"""

import itertools
import logging
import os
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax
import orbax.checkpoint as orbax
import xxhash
from jax.experimental.multihost_utils import sync_global_devices

import blobnet
from benchmarks import states

address, rank, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
logging.getLogger("absl").setLevel(logging.ERROR)
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(
    address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("fsdp",))
adam = optax.adam(1e-4)


def sharding_of(array):
    """Along the first axis that the devices divide."""
    axes = [axis for axis, size in enumerate(array.shape) if size % mesh.size == 0]
    return jax.NamedSharding(mesh, jax.P(*[None] * axes[0], "fsdp") if axes else jax.P())


def spread(array):
    return jax.make_array_from_callback(array.shape, sharding_of(array), array.__getitem__)


def start(weights):
    return {"weights": weights, "moments": adam.init(weights)}


def train(state):
    """Adam on the gradient of a penalty on the weights, which gives moments that are dense."""
    changes, moments = adam.update(state["weights"], state["moments"])
    return {"weights": optax.apply_updates(state["weights"], changes), "moments": moments}


weights = {n: spread(w) for n, w in states.gpt2().items() if not n.endswith(".attn.bias")}
shardings = jax.tree.map(sharding_of, jax.eval_shape(start, weights))
start = jax.jit(start, out_shardings=shardings)
train = jax.jit(train, out_shardings=shardings, donate_argnums=0)
outline, state = start.eval_shape(weights), train(start(weights))
del weights


class Ours:
    path = folder / "ours"

    def __init__(self):
        self._run = blobnet.Checkpointer(folder / "our run", keep=1)

    def save(self):
        blobnet.save(self.path, state)

    def load(self):
        return blobnet.load(self.path, into=jax.tree.map(lambda x: x, outline))

    def begin_save(self, step):
        self._run.save(step, state)

    def finish_save(self, step):
        self._run.wait()
        return self._run.restore(jax.tree.map(lambda x: x, outline), step=step).state


class Orbax:
    path = folder / "Orbax"

    def __init__(self):
        self._single = orbax.StandardCheckpointer()
        options = orbax.CheckpointManagerOptions(max_to_keep=1)
        self._run = orbax.CheckpointManager(folder / "Orbax's run", options=options)

    def save(self):
        self._single.save(self.path, state)
        self._single.wait_until_finished()
        if rank == 0:
            states.sync(self.path)

    def load(self):
        return self._single.restore(self.path, outline)

    def begin_save(self, step):
        self._run.save(step, args=orbax.args.StandardSave(state))

    def finish_save(self, step):
        self._run.wait_until_finished()
        return self._run.restore(step, args=orbax.args.StandardRestore(outline))


def timed(work):
    jax.block_until_ready(state)
    sync_global_devices("start")
    began = time.perf_counter()
    result = jax.block_until_ready(work())
    return time.perf_counter() - began, result


def digests(tree):
    """Of this process's boxes, with their places."""
    return [
        (shard.device, shard.index, xxhash.xxh3_64_digest(np.asarray(shard.data).ravel()))
        for array in jax.tree.leaves(tree)
        for shard in array.addressable_shards
    ]


def save(library):
    if rank == 0:
        states.remove(library.path)
    return timed(library.save)[0]


def load(library):
    seconds, loaded = timed(library.load)
    assert digests(loaded) == digests(state)
    return seconds


def load_and_step(library):
    return timed(lambda: train(library.load()))[0]


def take_step():
    global state
    state = train(state)
    return state


def step(library):
    return timed(take_step)[0]


def stall(library, then=lambda: None):
    number, wanted = next(steps), digests(state)
    seconds, _ = timed(lambda: (library.begin_save(number), then()))
    assert digests(library.finish_save(number)) == wanted
    os.sync()
    return seconds


def stall_and_step(library):
    return stall(library, then=take_step)


steps = itertools.count(1)
libraries = {"ours": Ours(), "Orbax": Orbax()}
verbs = {verb.__name__: verb for verb in (save, load, load_and_step, step, stall, stall_and_step)}
for line in sys.stdin:
    verb, library = line.split()
    print("seconds", verbs[verb](libraries[library]), flush=True)
