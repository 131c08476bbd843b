"""A background save holds JAX's arrays without a copy, and nothing that the loop does spoils it."""

import contextlib
import gc
import threading
import tracemalloc

import numpy as np
import pytest

import blobnet
from blobnet.db import storage

jax = pytest.importorskip("jax")
jnp = jax.numpy

SIZE = 1 << 20
add_one = jax.jit(lambda x: x + 1, donate_argnums=0)


@pytest.fixture
def saving(monkeypatch):
    """In the block, the save has returned, but has not yet looked at any element."""
    may_write, write = threading.Event(), storage.write

    def write_later(*args, **kwargs):
        assert may_write.wait(60)
        return write(*args, **kwargs)

    monkeypatch.setattr(storage, "write", write_later)

    @contextlib.contextmanager
    def saving(state):
        with blobnet.Checkpointer("run") as run:
            try:
                run.save(1, state)
                yield
            finally:
                may_write.set()

    return saving


def saved():
    return np.unique(np.asarray(blobnet.load("run")["w"], np.float32)).tolist()


@contextlib.contextmanager
def tracing():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def arrays_in_bytes():
    """Of the memory that NumPy has taken while `tracing`, and still has."""
    traces = tracemalloc.take_snapshot().traces
    return sum(trace.size for trace in traces if trace.domain == np.lib.tracemalloc_domain)


def aligned_ones():
    room = np.ones(SIZE + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:SIZE]


def test_what_was_computed_is_not_copied(saving):
    # JAX calls a function in one way the first time, and in another after that.
    step = jax.jit(lambda x: x + 1)
    state = [step(jnp.zeros(SIZE)), step(jnp.zeros(SIZE)), jnp.ones(SIZE) * 2, jnp.zeros(SIZE)]
    with tracing(), saving(state):
        assert arrays_in_bytes() < state[0].nbytes


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int4"])
def test_donation_during_a_save_changes_neither_it_nor_the_training(saving, dtype):
    w = add_one(jnp.zeros(SIZE, dtype))
    with saving({"w": w}):
        w = add_one(add_one(w))
        assert np.unique(np.asarray(w, np.float32)).tolist() == [3]
    assert saved() == [1]


def test_deletion_during_a_save_does_not_change_it(saving):
    with saving({"w": (w := add_one(jnp.zeros(SIZE)))}):
        w.delete()
        jax.block_until_ready([jnp.full(SIZE, 7.0) for _ in range(4)])
    assert saved() == [1]


def test_a_write_to_a_reference_during_a_save_does_not_change_it(saving):
    with saving({"w": (w := jax.new_ref(jnp.ones(SIZE)))}):
        w[...] += 1
        assert w[0] == 2
    assert saved() == [1]


def test_an_array_can_be_donated_again_once_its_save_has_ended():
    w = add_one(jnp.zeros(SIZE))
    with blobnet.Checkpointer("run") as run:
        run.save(1, {"w": w})
        run.wait()
        address = w.unsafe_buffer_pointer()
        assert add_one(w).unsafe_buffer_pointer() == address


def from_a_callback(values):
    sharding = jax.sharding.SingleDeviceSharding(jax.devices()[0])
    return jax.make_array_from_callback(values.shape, sharding, values.__getitem__)


def from_its_shards(values):
    shard = jax.device_put(values)
    return jax.make_array_from_single_device_arrays(values.shape, shard.sharding, [shard])


@pytest.mark.parametrize(
    "adopt",
    [
        jax.device_put,
        jnp.asarray,
        jnp.from_dlpack,
        from_a_callback,
        from_its_shards,
        lambda values: jax.device_put(values).astype("float32").reshape(-1),
        lambda values: jax.jit(lambda x: x)(jax.device_put(values)),
        lambda values: jax.jit(lambda x: x, donate_argnums=0)(jnp.from_dlpack(values)),
    ],
)
def test_a_change_to_numpy_memory_that_jax_has_adopted_does_not_change_a_save(saving, adopt):
    with saving({"w": adopt(values := aligned_ones())}):
        values += 1
    assert saved() == [1]


def test_a_restored_array_adopts_the_memory_that_it_was_read_into():
    blobnet.save("db", [jnp.ones(SIZE)])
    with tracing():
        [w] = jax.block_until_ready(blobnet.load("db"))
        gc.collect()
        assert w.nbytes <= arrays_in_bytes() < 1.1 * w.nbytes
    assert add_one(w)[-1] == 2
