"""Loops that are stopped and resumed in new objects end with the bits of unbroken ones."""

import itertools
import random

import numpy as np
import pytest

import blobnet

pytestmark = pytest.mark.slow

STOP, END = 3, 6


def resumed_and_unbroken(build, take_step, look):
    """`build` takes a seed, so that nothing of the resumed run is right by chance."""
    ends = []
    for folder, legs in (("broken", [STOP, END]), ("whole", [END])):
        for seed, until in enumerate(legs):
            state = build(seed)
            own = dict(state)
            with blobnet.Checkpointer(folder, every=STOP) as run:
                found = run.restore(state)
                for step in range(found.step + 1 if found else 1, until + 1):
                    take_step(own, state)
                    run.save(step, state)
        ends.append(look(own, state))
    return ends


def sample(count, *axes):
    """Give seeded combinations, among which is every value of every axis."""
    rng = random.Random(0)
    columns = [list(itertools.islice(itertools.cycle(axis), count)) for axis in axes]
    return list(zip(*(rng.sample(column, count) for column in columns), strict=True))


TORCH_OPTIMIZERS = [
    *itertools.product(["SGD", "Adam", "AdamW", "Adagrad"], ["fused", "foreach", "plain"]),
    *itertools.product(["NAdam", "RAdam", "Adamax", "ASGD", "RMSprop"], ["foreach", "plain"]),
    *itertools.product(["Adadelta", "Rprop", "Adafactor", "LBFGS"], ["plain"]),
]
TORCH_CASES = sample(
    4 * len(TORCH_OPTIMIZERS),
    TORCH_OPTIMIZERS,
    ["float32", "bfloat16", "float64"],
    ["contiguous_format", "channels_last"],
    ["bare", "compiled", "parallel", "weight_norm", "spectral_norm", "averaged", "owner"],
)


class Owner:
    """A user's class that keeps the model and the optimizer inside."""

    def __init__(self, parts):
        self.parts = parts

    def state_dict(self):
        return {name: part.state_dict() for name, part in self.parts.items()}

    def load_state_dict(self, state):
        for name, part in self.parts.items():
            part.load_state_dict(state[name])


@pytest.mark.parametrize(("optimizer", "dtype", "layout", "wrapper"), TORCH_CASES, ids=str)
def test_pytorch(optimizer, dtype, layout, wrapper):
    torch = pytest.importorskip("torch")
    nn, (name, form) = torch.nn, optimizer
    form_of_tensors = {"dtype": getattr(torch, dtype), "memory_format": getattr(torch, layout)}

    def build(seed):
        torch.manual_seed(seed)
        first = nn.Conv2d(3, 4, 3)
        if wrapper.endswith("_norm"):
            first = getattr(nn.utils.parametrizations, wrapper)(first)
        model = nn.Sequential(first, nn.BatchNorm2d(4), nn.Dropout(0.2), nn.Conv2d(4, 2, 2))
        model.to(**form_of_tensors)
        if wrapper == "compiled":
            model = torch.compile(model, disable=True)
        options = {form: True} if form != "plain" else {}
        options |= {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(name, {})
        parameters = model.parameters()
        if name == "LBFGS":  # It takes flat views.
            parameters = [p for p in parameters if p.is_contiguous()]
        optimizer = getattr(torch.optim, name)(parameters, lr=0.01, **options)
        parts = {
            "model": nn.DataParallel(model) if wrapper == "parallel" else model,
            "optimizer": optimizer,
            "schedule": torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, END),
        }
        if wrapper == "averaged":
            parts["average"] = torch.optim.swa_utils.AveragedModel(model)
        state = {"owner": Owner(parts)} if wrapper == "owner" else parts
        return state | {"random": torch.default_generator}

    def parts_of(own):
        return own["owner"].parts if wrapper == "owner" else own

    def take_step(own, state):
        parts, images = parts_of(own), torch.randn(4, 3, 6, 6).to(**form_of_tensors)

        def loss():
            parts["optimizer"].zero_grad()
            (value := parts["model"](images).square().mean()).backward()
            return value

        parts["optimizer"].step(loss)
        parts["schedule"].step()
        if wrapper == "averaged":
            parts["average"].update_parameters(parts["model"])

    def look(own, state):
        modules = [part for part in parts_of(own).values() if isinstance(part, nn.Module)]
        return [x.double().numpy().tobytes() for m in modules for x in m.state_dict().values()]

    resumed, unbroken = resumed_and_unbroken(build, take_step, look)
    assert resumed == unbroken


JAX_CASES = sample(
    15,
    ["sgd", "adamw", "adafactor", "lion", "injected"],
    ["float32", "bfloat16"],
    ["arrays", "outline", "nnx"],
)


@pytest.mark.parametrize(("name", "dtype", "style"), JAX_CASES)
def test_jax(name, dtype, style):
    jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")
    nnx, jnp = pytest.importorskip("flax.nnx"), jax.numpy
    rate = optax.cosine_decay_schedule(0.1, END)
    optimizer = {
        "sgd": lambda: optax.sgd(rate, momentum=0.9),
        "injected": lambda: optax.MultiSteps(optax.inject_hyperparams(optax.adam)(0.1), 2),
    }.get(name, lambda: getattr(optax, name)(rate))()

    def init(seed):
        key = jax.random.key(seed)
        w = {"w": jax.random.normal(key, (3, 3), dtype)}
        # Were it to come back strong, it would widen all that it is multiplied with.
        return {"w": w, "moments": optimizer.init(w), "key": key, "scale": jnp.asarray(0.5)}

    def build(seed):
        if style != "nnx":
            return jax.eval_shape(init, seed) if style == "outline" and seed else init(seed)
        rngs = nnx.Rngs(seed)
        layers = nnx.Linear(3, 3, param_dtype=dtype, rngs=rngs), nnx.BatchNorm(3, rngs=rngs)
        model = nnx.Sequential(*layers, nnx.Dropout(0.3, rngs=rngs))
        return {"model": model, "optimizer": nnx.Optimizer(model, optimizer, wrt=nnx.Param)}

    @jax.jit
    def pure_step(state):
        key, sub = jax.random.split(state["key"])
        x = jax.random.normal(sub, (4, 3), dtype) * state["scale"]
        gradients = jax.grad(lambda w: jnp.tanh(x @ w["w"]).sum())(state["w"])
        updates, moments = optimizer.update(gradients, state["moments"], state["w"])
        w = optax.apply_updates(state["w"], updates)
        return {"w": w, "moments": moments, "key": key, "scale": state["scale"] * 0.9}

    @nnx.jit
    def nnx_step(model, optimizer):
        x = jnp.arange(12, dtype=dtype).reshape(4, 3) ** 2
        optimizer.update(model, nnx.grad(lambda model: jnp.tanh(model(x)).sum())(model))

    def take_step(own, state):
        nnx_step(**own) if style == "nnx" else state.update(pure_step(state))

    def look(own, state):
        weights = nnx.state(own["model"], nnx.Not(nnx.RngKey)) if style == "nnx" else state["w"]
        return [np.asarray(x).tobytes() for x in jax.tree.leaves(weights)]

    resumed, unbroken = resumed_and_unbroken(build, take_step, look)
    assert resumed == unbroken
