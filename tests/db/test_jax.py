"""After a restore, JAX's arrays and Flax's objects behave as the saved ones did."""

import dataclasses

import numpy as np
import pytest

import blobnet
from support.processes import python

jax = pytest.importorskip("jax")
jnp = jax.numpy


def restored(saved, live):
    blobnet.save("db", saved)
    return blobnet.load("db", into=live)


def test_weak_types_come_back_whatever_the_template_had():
    state = {"weak": jnp.asarray(0.5), "many": jnp.full((2, 3), 2), "strong": jnp.float32(0.5)}
    opposite = {"weak": jnp.float32(0), "many": jnp.zeros((2, 3), int), "strong": jnp.asarray(0.0)}
    wanted = jax.tree.map(jax.typeof, state)
    assert jax.tree.map(jax.typeof, restored(state, opposite)) == wanted
    assert jax.tree.map(jax.typeof, blobnet.load("db")) == wanted
    assert blobnet.load("db", into=dict.fromkeys(state, None) | {"weak": 0})["weak"].weak_type


def test_an_outline_is_filled_and_checked():
    def init(width=3):
        return {"w": jnp.arange(6.0)[:width], "key": jax.random.key(7, impl="rbg"), "n": 2}

    loaded = restored(init(), jax.eval_shape(init))
    assert jax.tree.all(jax.tree.map(lambda a, b: bool(np.all(a == b)), loaded, init()))
    with pytest.raises(blobnet.Error, match=r"\['w'\] is float32\[4\], but float32\[3\]"):
        blobnet.load("db", into=jax.eval_shape(lambda: init(4)))
    with pytest.raises(blobnet.Error, match="ShapeDtypeStruct holds no values"):
        blobnet.save("db", jax.eval_shape(init))


def test_arrays_go_straight_onto_the_templates_sharding():
    script = """
        import os
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
        import blobnet, jax, jax.numpy as jnp

        mesh = jax.make_mesh((2,), ("a",))
        rows = jax.NamedSharding(mesh, jax.P("a"))
        state = {"w": jnp.arange(4.0), "weak": jnp.full(4, 0.5)}
        state["keys"] = jax.random.split(jax.random.key(0), 4)
        blobnet.save("db", state)
        outline = lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=rows)
        found = [blobnet.load("db", into=jax.tree.map(outline, state))]
        with jax.set_mesh(mesh):
            placed = jax.eval_shape(lambda: jax.reshard(state, jax.P("a")))
            found.append(blobnet.load("db", into=placed))
        for each in found:
            assert all(x.sharding.is_equivalent_to(rows, 1) for x in each.values()), each
            assert each["w"].tolist() == [0, 1, 2, 3] and each["weak"].weak_type
    """
    python(script)


def test_restored_arrays_can_be_donated_though_they_were_tied():
    w = jnp.ones(3)
    state = restored({"w": w, "average": w}, {"w": jnp.zeros(3), "average": jnp.zeros(3)})
    step = jax.jit(lambda state: jax.tree.map(lambda x: x + 1, state), donate_argnums=0)
    assert step(state)["average"].tolist() == [2, 2, 2]


def test_a_mutable_pytree_or_reference_changes_in_place():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(slots=True)
    class Training:
        w: object

    live = [Training(jnp.zeros(1)), jax.new_ref(jnp.zeros(1))]
    training, reference = live
    restored([Training(jnp.ones(1)), jax.new_ref(jnp.ones(1))], live)
    assert training.w[0] == reference[0] == 1


@pytest.fixture
def nnx():
    return pytest.importorskip("flax.nnx")


def flax_state(nnx, seed, width=2):
    class Model(nnx.Module):
        def __init__(self, rngs):
            self.layers = nnx.List([nnx.Linear(2, width, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)])
            self.tied, self.table = self.layers[0], jax.random.normal(rngs(), (2,))
            self.named = nnx.Dict(norm=nnx.BatchNorm(width, rngs=rngs))

    model = Model(rngs := nnx.Rngs(seed))
    return {"model": model, "rngs": rngs, "loose": nnx.Param(jnp.full(2, seed))}


def values(tree):
    return repr(jax.tree.leaves(tree))


def test_flaxs_objects_are_restored_in_place(nnx):
    saved, live = flax_state(nnx, 1), flax_state(nnx, 2)
    held, kernel = dict(live), live["model"].tied.kernel
    restored(saved, live)
    assert all(live[name] is held[name] for name in live)
    assert live["model"].layers[0].kernel is kernel
    assert values(held) == values(saved)


def test_an_outline_of_a_flax_model_is_filled(nnx):
    saved = nnx.Linear(2, 2, rngs=nnx.Rngs(1))
    restored(saved, live := nnx.eval_shape(lambda: nnx.Linear(2, 2, rngs=nnx.Rngs(2))))
    assert values(live) == values(saved)


def test_another_flax_model_is_refused_whole(nnx):
    live = flax_state(nnx, 2, width=3)
    before = values(live)
    with pytest.raises(blobnet.Error, match="kernel"):
        restored(flax_state(nnx, 1), live)
    assert values(live) == before


def test_flax_variables_that_are_shared_only_in_the_template_are_refused(nnx):
    shared = nnx.Param(jnp.zeros(1))
    with pytest.raises(blobnet.Error, match="is tied, but not in the db"):
        restored([nnx.Param(jnp.zeros(1)), nnx.Param(jnp.ones(1))], [shared, shared])


def test_a_flax_object_that_is_no_pytree_is_restored_in_place(nnx):
    class Model(nnx.Module, pytree=False):
        def __init__(self, seed):
            self.layers = [nnx.Linear(2, 2, rngs=nnx.Rngs(seed))]
            self.offset = jnp.full(2, seed)

    saved, live = Model(1), Model(2)
    blobnet.save("db", {"model": saved})
    assert blobnet.load("db", into={"model": live})["model"] is live
    assert live.layers[0].kernel[...].tolist() == saved.layers[0].kernel[...].tolist()
    assert live.offset.tolist() == [1, 1]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layer:
    weight: object
    activation: object
    epoch: int = dataclasses.field(default=0, metadata={"static": True})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("activation", [jax.nn.relu, jnp.tanh, lambda x: x])
def test_functions_in_a_pytree_come_from_the_template(activation):
    blobnet.save("db", Layer(jnp.ones(2), activation))
    layer = blobnet.load("db", into=Layer(jnp.zeros(2), activation))
    assert (layer.weight.tolist(), layer.activation) == ([1, 1], activation)


def test_an_equinox_model_is_rebuilt_from_its_outline():
    equinox = pytest.importorskip("equinox")

    def model(seed):
        return equinox.nn.MLP(2, 2, 2, depth=1, key=jax.random.key(seed))

    assert equinox.tree_equal(restored(model(1), equinox.filter_eval_shape(model, 2)), model(1))


def test_a_static_number_that_differs_is_warned_of():
    blobnet.save("db", Layer(jnp.ones(2), None, epoch=7))
    with pytest.warns(UserWarning, match="Layer.epoch was 7 .* stays 0"):
        blobnet.load("db", into=Layer(jnp.zeros(2), None))
