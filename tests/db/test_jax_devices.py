"""Arrays that are sharded over the devices of one process, as JAX's libraries make them."""

import pytest

from support.ranks import on_jax

pytestmark = pytest.mark.slow

pytest.importorskip("flax")

SCRIPT = """
    import tracemalloc
    from flax import linen, nnx
    from flax.training.train_state import TrainState
    from jax.experimental.layout import Format, Layout
    from support.jax_states import *

    mesh, explicit = mesh_of(2), mesh_of(2, AxisType.Explicit)
    told = {}

    def is_the_same_to_jit(state, template):
        step = jax.jit(lambda state: state)
        step(state)
        blobnet.save("db", state)
        restored = blobnet.load("db", into=template)
        with compilations() as compiled:
            step(restored)
        leaves = [dict(enumerate(jax.tree.leaves(x))) for x in (restored, state)]
        return not compiled and not differences(*leaves)

    local = {n: x for n, x in assortment(mesh).items() if len(x.devices()) == 4 or not x.committed}
    told["every kind"] = is_the_same_to_jit(local, dict(local))

    columns_first = Format(Layout((1, 0)), NamedSharding(mesh, P("x", "y")))
    w = jax.device_put(spread(GRID, mesh, "x", "y"), columns_first)
    told["layout"] = is_the_same_to_jit([w], template := [w]) and template[0].format == w.format

    with jax.default_device(jax.devices()[2]):
        w = jnp.ones(3)
    told["another default device"] = is_the_same_to_jit([w], [w])

    w = jax.pmap(lambda x: x + 1)(GRID[:4])
    told["pmap"] = is_the_same_to_jit([w], [w])

    adam, tiled = optax.adam(0.1), (nnx.initializers.normal(), ("x", "y"))
    dense = linen.Dense(4, kernel_init=linen.with_partitioning(*tiled))

    def train_state():
        parameters = dense.init(jax.random.key(0), jnp.ones(4))
        return TrainState.create(apply_fn=dense.apply, params=parameters, tx=adam)

    shardings = linen.get_sharding(jax.eval_shape(train_state), mesh)
    start = jax.jit(train_state, out_shardings=shardings)
    told["TrainState"] = is_the_same_to_jit(start(), start.eval_shape())

    def objects(seed):
        model = nnx.Linear(4, 4, rngs=nnx.Rngs(seed), kernel_init=nnx.with_partitioning(*tiled))
        return [model, nnx.Optimizer(model, adam, wrt=nnx.Param)]

    with jax.set_mesh(explicit):
        model, optimizer = objects(1)
        told["nnx"] = is_the_same_to_jit(state := objects(0), [model, optimizer])
        told["nnx in place"] = not differences([model.kernel[...]], {0: state[0].kernel[...]})
        told["nnx outline"] = is_the_same_to_jit(state, nnx.eval_shape(lambda: objects(1)))
        abstract = jax.eval_shape(lambda: [jnp.zeros(GRID.shape, out_sharding=P("x"))])
        terms = spread(GRID, explicit, None, "x"), spread(GRID.T, explicit, "x")
        unreduced = jnp.einsum("ab,bc->ac", *terms, out_sharding=P(unreduced={"x"}))

    # Its chunks of a million elements end inside rows, and inside boxes.
    large = np.arange(6 * 1002 * 2002, dtype=np.float32).reshape(6, 1002, 2002)
    told["plain"], told["peaks"] = [], []
    for spec in [("x",), (None, "x", "y"), ("y", None, "x")]:
        w = spread(large, mesh, *spec)
        tracemalloc.start()
        blobnet.save("large", [w])
        told["peaks"].append(tracemalloc.get_traced_memory()[1] / large.nbytes)
        tracemalloc.stop()
        told["plain"].append(np.array_equal(blobnet.load("large")[0], large))

    blobnet.save("db", [w := spread(GRID, mesh, "x")])
    with jax.transfer_guard("disallow"):
        guarded = blobnet.load("db", into=[w])
    told["transfer guard"] = not differences(guarded, {0: w})
    told["inside jit"] = np.array_equal(jax.jit(lambda: blobnet.load("db"))()[0], GRID)

    told["no mesh"] = failure_of(blobnet.load, "db", into=abstract)
    told["unreduced"] = failure_of(blobnet.save, "db", [unreduced])
    told["traced"] = failure_of(jax.jit(lambda w: blobnet.save("db", [w])), w)
    w.delete()
    told["donated"] = failure_of(blobnet.save, "db", [w])
    told["donated template"] = np.array_equal(blobnet.load("db", into=[w])[0], GRID)
    blobnet.save("db", [np.ones(7, np.float32)])
    told["uneven"] = failure_of(
        blobnet.load, "db", into=[jax.ShapeDtypeStruct((7,), "float32", sharding=w.sharding)]
    )
    tell(told)
"""


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("devices"))
        # Each thread holds a chunk.
        patch.setenv("BLOBNET_NUM_THREADS", "2")
        [[told]] = on_jax(1, SCRIPT, devices=4)
    return told


@pytest.mark.parametrize(
    "state",
    ["every kind", "layout", "another default device", "pmap", "TrainState", "nnx", "nnx outline"],
)
def test_a_restored_state_is_the_same_to_jit(told, state):
    assert told[state]


@pytest.mark.parametrize(
    "way", ["nnx in place", "transfer guard", "inside jit", "donated template"]
)
def test_the_values_come_back(told, way):
    assert told[way]


def test_a_plain_db_is_written_from_the_boxes_without_putting_them_together(told):
    assert told["plain"] == [True] * 3
    assert max(told["peaks"]) < 0.5


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("no mesh", "under jax.set_mesh"),
        ("unreduced", "unreduced"),
        ("traced", "outside jax.jit"),
        ("donated", "Save what the step returned"),
        ("uneven", "evenly divide"),
    ],
)
def test_what_has_no_values_or_no_place_is_refused_by_name(told, mistake, cause):
    assert "state[0]" in told[mistake]
    assert cause in told[mistake]
