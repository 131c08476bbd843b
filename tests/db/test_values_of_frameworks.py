"""The everyday values of PyTorch, JAX and OmegaConf, and theirs in those of the user."""

import collections
import dataclasses
from pathlib import Path

import numpy as np
import pytest

import blobnet
from support.values import Config, Frozen, Mode, Pair, assert_alike


def restored(saved, template, **options):
    blobnet.save("db", {"x": saved})
    return blobnet.load("db", into={"x": template}, **options)["x"]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def conf():
    return pytest.importorskip("omegaconf").OmegaConf


def test_pytorchs_values_come_back_as_themselves(torch):
    saved = [torch.Size([2, 3]), torch.device("cuda:1"), torch.bfloat16, torch.channels_last]
    saved += [torch.sparse_coo, {torch.float16: 1, torch.device("cpu"): 2}, {torch.int8}]
    template = [torch.Size(), torch.device("cpu"), torch.int8, None, torch.strided, {}, set()]
    assert_alike(
        restored(dict(enumerate(saved)), dict(enumerate(template))), dict(enumerate(saved))
    )
    assert_alike(list(blobnet.load("db")["x"].values()), saved)
    assert restored(torch.__version__, "") == str(torch.__version__)


def test_a_dataclass_of_a_model_and_its_optimizer_resumes_with_the_same_bits(torch):
    @dataclasses.dataclass
    class Run:
        model: torch.nn.Module
        optimizer: torch.optim.Optimizer
        recent: collections.deque
        step: int = 0

    def start(order):
        model = torch.nn.Linear(2, 2)
        return Run(
            model, torch.optim.Adam([*model.parameters()][::order]), collections.deque(maxlen=2)
        )

    def train(run):
        run.optimizer.zero_grad()
        (loss := run.model(torch.ones(2)).square().sum()).backward()
        run.optimizer.step()
        run.recent.append(loss.detach())
        run.step += 1

    train(first := start(1))
    with blobnet.Checkpointer("run") as run:
        run.save(1, first)
        run.wait()
        # In another order, so that each parameter has to be found by its name.
        run.restore(second := start(-1))
    for each in (first, second) * 2:
        train(each)
    assert (second.step, second.recent) == (3, first.recent)
    assert second.model.weight.equal(first.model.weight)


def test_a_modules_extra_state_and_an_optimizers_settings_keep_their_classes(torch):
    class Layer(torch.nn.Linear):
        def get_extra_state(self):
            return self.extra

        def set_extra_state(self, state):
            self.extra = state

    def state(step, mode):
        (layer := Layer(1, 1)).extra = Frozen(step)
        return [layer, torch.optim.SGD([{"params": layer.parameters(), "mode": mode}])]

    layer, optimizer = restored(state(3, Mode.EVAL), state(0, Mode.TRAIN))
    assert (layer.extra, optimizer.param_groups[0]["mode"]) == (Frozen(3), Mode.EVAL)


def test_a_metric_resumes_if_it_is_persistent_and_is_warned_of_if_not(torch):
    metrics = pytest.importorskip("torchmetrics")

    def collection(*numbers):
        made = metrics.MetricCollection([metrics.SumMetric(), metrics.CatMetric()])
        for number in numbers:
            made.update(torch.tensor([number]))
        return made

    with pytest.warns(UserWarning, match="persistent"), blobnet.Checkpointer("run") as run:
        run.save(1, {"metrics": collection(1.0)})
    saved, live = collection(1.0, 2.0), collection()
    for each in (saved, live):
        each.persistent(True)
    with blobnet.Checkpointer("run") as run:
        run.save(2, {"metrics": saved})
        run.wait()
        run.restore({"metrics": live})
    live.update(torch.tensor([4.0]))
    assert {k: x.tolist() for k, x in live.compute().items()} == {
        "SumMetric": 7,
        "CatMetric": [1, 2, 4],
    }


def test_jaxs_types_come_back_as_themselves(jax):
    jnp = jax.numpy
    saved = [
        jnp.bfloat16,
        jnp.float32,
        np.float32,
        jnp.dtype(jnp.bfloat16),
        jnp.bfloat16.dtype.type,
    ]
    assert_alike(restored(saved, []), saved)
    assert restored(jnp.bfloat16, jnp.float32) is jnp.bfloat16


def test_named_tuples_keep_their_classes_while_they_are_pytrees(jax):
    other = collections.namedtuple("Other", "c")
    assert_alike(restored((Pair(1, 2), other(3)), (Pair(0, 0), other(0))), (Pair(1, 2), other(3)))
    assert_alike(restored([Pair(1, 2)] * 3, [Pair(0, 0)]), [Pair(1, 2)] * 3)
    got = restored(Config(Pair(1, jax.numpy.ones(1))), Config(Pair(0, jax.numpy.zeros(1))))
    assert_alike(got, Config(Pair(1, jax.numpy.ones(1))))
    with pytest.warns(RuntimeWarning, match="instances of 'Pair'"):
        restored(collections.deque([Pair(1, 2)]), collections.deque())


RAW = {"size": 8, "model": {"width": "${size}", "name": "???"}, "out": [Path("a"), r"\${not}"]}


def test_a_config_keeps_its_interpolations_missing_values_and_flags(conf):
    config = conf.create(RAW)
    conf.set_struct(config, True)
    conf.set_readonly(config, True)
    blobnet.save("db", {"config": config, "type": type(config), "list": conf.create([1, "???"])})
    loaded = blobnet.load("db")
    assert (conf.to_container(loaded["config"]), loaded["config"].model.width) == (RAW, 8)
    assert (conf.is_struct(loaded["config"]), conf.is_readonly(loaded["config"])) == (True, True)
    assert (loaded["type"], conf.to_container(loaded["list"])) == (type(config), [1, "???"])
    blobnet.save("db", config)
    assert conf.to_container(blobnet.load("db")) == RAW


def test_a_config_is_restored_in_place_down_to_its_parts(conf):
    live = conf.create({"size": "???", "model": {"width": 1, "name": "x"}, "out": [1, 2, 3]})
    conf.set_readonly(live, True)
    part = live.model
    assert restored(conf.create(RAW), live) is live
    assert (conf.to_container(live), part.width, conf.is_readonly(live)) == (RAW, 8, True)


def test_a_config_takes_only_what_is_asked_for(conf):
    live = conf.create({"size": 1, "model": {"width": 1, "name": "x"}})
    restored(conf.create(RAW), live, names=["x/model/width"])
    assert conf.to_container(live) == {"size": 1, "model": {"width": "${size}", "name": "x"}}


def test_an_option_that_a_config_has_gained_goes_unless_strict_is_off(conf):
    saved, raw = conf.create({"a": {"b": 1}}), {"a": {"b": 0, "new": 2}}
    with pytest.warns(RuntimeWarning, match=r"\['a'\]\['new'\]"):
        assert restored(saved, conf.create(raw)) == saved
    with pytest.warns(UserWarning, match="missing"):
        assert restored(saved, conf.create(raw), strict=False) == {"a": {"b": 1, "new": 2}}


def test_a_part_of_a_config_resolves_only_what_lies_outside_it(conf):
    config = conf.create({"size": 8, "part": {"a": "${size}", "b": "${.a}", "c": ["${size}"]}})
    assert conf.to_container(restored(config.part, None)) == {"a": 8, "b": "${.a}", "c": [8]}


def test_a_structured_config_keeps_its_types_and_is_unchanged_if_it_refuses(conf):
    live = conf.structured(Config())
    assert conf.to_object(restored(conf.structured(Config(0.5, Mode.EVAL)), live)) == Config(
        0.5, Mode.EVAL
    )
    with pytest.raises(blobnet.Error, match="refused what was saved"):
        restored(conf.create({"rate": 2.0, "mode": "neither"}), live)
    assert conf.to_object(live) == Config(0.5, Mode.EVAL)


def test_no_resolver_runs_in_a_save_or_a_load(conf):
    class Holder:
        config = conf.create({"a": "${counted:}", "b": "???"})

        def state_dict(self):
            return {"config": self.config}

        def load_state_dict(self, state):
            self.config = state["config"]

    calls = []
    conf.register_resolver("counted", lambda: calls.append(1))
    try:
        template = [conf.create({"a": "${counted:1}", "b": 1}), Holder(), None]
        restored([Holder.config, Holder(), Holder.config], template)
        with pytest.raises(blobnet.Error, match="missing"):
            blobnet.load("db", into={"absent": Holder.config})
    finally:
        conf.clear_resolver("counted")
    assert (calls, template[0]) == ([], template[2])
