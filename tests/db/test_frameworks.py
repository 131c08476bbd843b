import numpy as np
import pytest

import blobnet
from blobnet.base import dtypes
from support.processes import python
from support.storage import records_of

TYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    *sorted(dtypes.IN_ML_DTYPES),
]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def trainer(torch, seed, hidden=4):
    torch.manual_seed(seed)
    nn = torch.nn
    model = nn.Sequential(
        nn.Linear(3, hidden), nn.BatchNorm1d(hidden), nn.Dropout(), nn.Linear(hidden, 1)
    )
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])
    return {
        "model": model,
        "optimizer": optimizer,
        "schedule": schedule,
        "random": torch.default_generator,
    }


def train(torch, state, steps):
    for _ in range(steps):
        state["optimizer"].zero_grad()
        state["model"](torch.randn(8, 3)).square().sum().backward()
        state["optimizer"].step()
        state["schedule"].step()
    return [tensor.tolist() for tensor in state["model"].state_dict().values()]


def test_torch_tensors_of_every_type_come_back_as_tensors(torch):
    kinds = [getattr(torch, name) for name in TYPES if hasattr(torch, name)]
    kinds = [kind for kind in kinds if not str(kind).endswith(("int2", "int4"))]
    state = {str(kind): torch.arange(1.0, 7).reshape(2, 3).to(kind).T for kind in kinds}
    state |= {
        "scalar": torch.tensor(2, dtype=torch.bfloat16),
        "conjugate": torch.tensor([1j]).conj(),
    }
    blobnet.save("db", state)
    for name, tensor in blobnet.load("db").items():
        assert (tensor.dtype, tensor.tolist()) == (state[name].dtype, state[name].tolist())


def test_without_the_framework_the_file_opens_as_numpy(torch, jax):
    blobnet.save(
        "db",
        {"t": torch.ones(2, dtype=torch.bfloat16), "j": jax.numpy.ones(2), "k": jax.random.key(0)},
    )
    script = """
        import sys, blobnet
        types = [str(array.dtype) for array in blobnet.load("db").values()]
        print(types, {"torch", "jax"} & set(sys.modules))
    """
    assert python(script).stdout == "['bfloat16', 'float32', 'uint32'] set()\n"


def test_training_resumes_exactly_into_objects_that_have_not_stepped(torch):
    state = trainer(torch, seed=0)
    train(torch, state, 3)
    blobnet.save("db", state)
    expected = train(torch, state, 3)
    assert train(torch, blobnet.load("db", into=trainer(torch, seed=1)), 3) == expected


def test_a_stepped_optimizer_goes_back_to_one_that_had_not(torch):
    state = trainer(torch, seed=0)
    blobnet.save("db", state)
    expected = train(torch, state, 3)
    assert train(torch, blobnet.load("db", into=state), 3) == expected


def test_another_model_is_refused_whole(torch):
    state = trainer(torch, seed=0)
    train(torch, state, 1)
    blobnet.save("db", state)
    other = trainer(torch, seed=1, hidden=5)
    before = train(torch, other, 0)
    with pytest.raises(blobnet.Error, match=r"(?s)\['0.weight'\] is float32\[5, 3\].*exp_avg"):
        blobnet.load("db", into=other)
    assert train(torch, other, 0) == before
    with pytest.warns(UserWarning, match="mismatched"):
        blobnet.load("db", into=other, strict=False)
    assert other["model"][3].bias == state["model"][3].bias


def test_tied_weights_are_stored_once_and_stay_tied(torch):
    def tied():
        model = torch.nn.Sequential(torch.nn.Embedding(5, 2), torch.nn.Linear(2, 5, bias=False))
        model[1].weight = model[0].weight
        return model

    model = tied()
    blobnet.save("db", model)
    assert len(records_of("db")) == 1
    loaded = blobnet.load("db")
    assert loaded["0.weight"] is loaded["1.weight"]
    assert loaded._metadata == model.state_dict()._metadata
    other = blobnet.load("db", into=tied())
    assert other[1].weight is other[0].weight
    assert other[1].weight.equal(model[0].weight)


def test_a_parameter_is_filled_in_place_from_any_framework(torch):
    blobnet.save("db", {"w": np.float32([1, 2])})
    w = torch.zeros(2, requires_grad=True)
    assert blobnet.load("db", into={"w": w})["w"] is w
    assert (w.tolist(), w.requires_grad) == ([1, 2], True)


def test_tensors_without_plain_values_are_refused(torch):
    for tensor in (torch.eye(2).to_mkldnn(), torch.empty(2, device="meta")):
        with pytest.raises(blobnet.Error, match=r"state\['x'\]"):
            blobnet.save("db", {"x": tensor})


def test_jax_arrays_and_keys_come_back(jax):
    kinds = [dtypes.named(name) for name in TYPES if not name.startswith("float6")]
    state = {
        kind.name: jax.numpy.ones(3, kind)
        for kind in kinds
        if jax.dtypes.canonicalize_dtype(kind) == kind
    }
    keys = {"key": jax.random.key(1), "keys": jax.random.split(jax.random.key(2, impl="rbg"), 3)}
    blobnet.save("db", state | keys)
    for name, array in blobnet.load("db").items():
        original = (state | keys)[name]
        assert isinstance(array, jax.Array)
        assert array.dtype == original.dtype
        assert (array == original).all()


def test_pytrees_are_restored_into_a_template(jax):
    import dataclasses

    optax = pytest.importorskip("optax")

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Training:
        parameters: dict
        optimizer: tuple
        key: object

    optimizer = optax.chain(optax.clip(1.0), optax.adamw(0.1))

    def make(seed):
        parameters = {"w": jax.numpy.full(2, seed, "float32")}
        _, moments = optimizer.update(parameters, optimizer.init(parameters), parameters)
        return Training(parameters, moments, jax.random.key(seed))

    blobnet.save("db", {"training": make(1)})
    restored = blobnet.load("db", into={"training": make(0)})["training"]
    assert jax.tree.all(jax.tree.map(lambda a, b: bool((a == b).all()), restored, make(1)))


def test_tensors_that_cannot_hold_the_values_are_replaced(torch):
    blobnet.save("db", {"meta": torch.arange(2.0), "expanded": torch.arange(2.0)})
    live = {"meta": torch.empty(2, device="meta"), "expanded": torch.zeros(1).expand(2)}
    blobnet.load("db", into=live)
    assert [tensor.tolist() for tensor in live.values()] == [[0, 1], [0, 1]]


def test_a_module_on_the_meta_device_is_refused(torch):
    blobnet.save("db", torch.nn.Linear(2, 2))
    with pytest.raises(blobnet.Error, match="meta device"):
        blobnet.load("db", into=torch.nn.Linear(2, 2, device="meta"))


def test_the_state_of_another_kind_of_optimizer_is_refused(torch):
    parameters = list(torch.nn.Linear(2, 2).parameters())
    blobnet.save("db", torch.optim.AdamW(parameters))
    with pytest.raises(blobnet.Error, match=r"SGD, but one with .*'betas'"):
        blobnet.load("db", into=torch.optim.SGD(parameters))
