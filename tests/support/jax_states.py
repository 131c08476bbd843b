"""What the processes of a JAX job save, restore and train. Any number of them builds the same."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import NamedSharding, P
from jax.sharding import AxisType, Mesh

# Its axes can be cut into two, three, four or six.
GRID = np.arange(12 * 24, dtype=np.float32).reshape(12, 24)


def mesh_of(columns=1, kind=AxisType.Auto, devices=None):
    grid = np.array(devices or jax.devices()).reshape(-1, columns)
    return Mesh(grid, ("x", "y"), axis_types=(kind, kind))


def spread(values, mesh, *spec, memory=None):
    sharding = NamedSharding(mesh, P(*spec), memory_kind=memory)
    return jax.make_array_from_callback(values.shape, sharding, values.__getitem__, values.dtype)


def assortment(mesh, a="x", b="y", scale=1):
    """Give an array of every kind. Swapping the axes `a` and `b` moves all their boxes."""
    grid, on = GRID * scale, functools.partial(NamedSharding, mesh)
    seeds = grid[:, :2].astype(np.uint32)
    first = mesh_of(devices=jax.devices()[:2])
    return {
        "rows": spread(grid, mesh, (a, b)),
        "tiles": spread(grid, mesh, a, b),
        "columns with replicas": spread(grid, mesh, None, a),
        "rows with replicas": spread(grid, mesh, b),
        "replicated": spread(grid, mesh),
        "bfloat16": spread(grid.astype(jnp.bfloat16), mesh, b, a),
        "flags": spread(grid % 3 > 0, mesh, a),
        "pinned": spread(grid, mesh, a, memory="pinned_host"),
        "scalar": spread(np.array(scale, np.int32), mesh),
        "empty": spread(grid[:, :0], mesh, a),
        "weak": jax.jit(lambda: jnp.full(12, 0.5 * scale), out_shardings=on(P(a)))(),
        "key": jax.random.wrap_key_data(spread(seeds[1], mesh)),
        "keys": jax.random.wrap_key_data(spread(seeds, mesh, a)),
        "on two devices": spread(grid, first, "x"),
        "on one device": spread(grid, mesh_of(devices=jax.devices()[-1:])),
        "local": jnp.asarray(grid),
        "local and weak": jnp.asarray(0.5 * scale),
        "local key": jax.random.key(scale),
        "local and committed": jax.device_put(grid, jax.local_devices()[-1]),
    }


def numbers(array):
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(array) if is_key else array


def outline(array):
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)


def differences(found, wanted):
    """Name the arrays that differ, in this process's values or in anything that `jit` can see."""

    def facts(array):
        shards = numbers(array).addressable_shards
        values = [(x.device, x.index, np.asarray(x.data).tolist()) for x in shards]
        return values, jax.typeof(array), array.sharding, array.committed

    return [name for name in wanted if facts(found[name]) != facts(wanted[name])]


@contextlib.contextmanager
def compilations():
    """Give a list that gains an entry whenever a function is lowered."""
    events = []

    def hear(event, seconds, **_):
        events.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(hear)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(hear)


class Training:
    """Two layers with dropout under Adam. The step donates its state."""

    def __init__(self, mesh):
        optimizer = optax.adam(0.01)

        def start():
            first, second, key = jax.random.split(jax.random.key(0), 3)
            weights = [jax.random.normal(k, (12, 12)) / 4 for k in (first, second)]
            return {"weights": weights, "moments": optimizer.init(weights), "key": key}

        def loss(weights, key):
            x = jax.random.normal(key, (12, 12))
            hidden = jnp.tanh(x @ weights[0]) * jax.random.bernoulli(key, 0.8, (12, 12))
            return jnp.mean((hidden @ weights[1] - x) ** 2)

        def step(state):
            key, own = jax.random.split(state["key"])
            gradients = jax.grad(loss)(state["weights"], own)
            changes, moments = optimizer.update(gradients, state["moments"])
            weights = optax.apply_updates(state["weights"], changes)
            return {"weights": weights, "moments": moments, "key": key}

        shardings = jax.tree.map(
            lambda x: NamedSharding(mesh, P(*("x", "y")[: x.ndim])), jax.eval_shape(start)
        )
        self.start = jax.jit(start, out_shardings=shardings)
        self.step = jax.jit(step, out_shardings=shardings, donate_argnums=0)
        self._gather = jax.jit(jnp.stack, out_shardings=NamedSharding(mesh, P()))

    def run(self, run, last, after_step=lambda step: None):
        """Give the step that it resumed from, the one that it reached, and the weights."""
        found = run.restore(self.start.eval_shape())
        state, first = (found.state, found.step) if found else (self.start(), 0)
        for step in range(first + 1, last + 1):
            state = self.step(state)
            run.save(step, state)
            after_step(step)
            if run.should_stop:
                break
        return first, step, np.asarray(self._gather(state["weights"])).tolist()
