"""Lightning keeps its checkpoints with blobnet, and a resumed run is the one that was broken."""

import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import io
import os
import pickle
import signal
import threading
from pathlib import Path

import pytest

import blobnet
from support import processes
from support.ranks import on_torch

torch = pytest.importorskip("torch")
lightning = pytest.importorskip("lightning")
OmegaConf = pytest.importorskip("omegaconf").OmegaConf

from lightning.pytorch import callbacks, strategies  # noqa: E402
from lightning.pytorch.plugins.io import AsyncCheckpointIO  # noqa: E402

from blobnet.lightning import CheckpointIO  # noqa: E402
from support import lit  # noqa: E402

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning",
        "ignore::lightning_fabric.utilities.warnings.PossibleUserWarning",
        "ignore:Checkpoint directory .* is not empty",
        "ignore:.*set_vital",
        "ignore:.*LeafSpec",
    ),
]


@pytest.fixture(autouse=True)
def _without_lightnings_variables(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())


class Interruption(Exception):
    pass


class Interrupting(lightning.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step:
            raise Interruption


def broken_and_resumed(make=lit.model, more=list, at=10, **options):
    with pytest.raises(Interruption):
        lit.fit("run", make(), callbacks=[*more(), Interrupting(at)], **options)
    return lit.fit("run", make(), "last", callbacks=more(), **options)


def stateful():
    loaders = pytest.importorskip("torchdata.stateful_dataloader")
    return lit.model(loader_class=loaders.StatefulDataLoader)


def loading(**options):
    return lambda: lit.model(loader_options=options)


SETUPS = {
    "plain": {},
    "best two and a link": {"saving": {"monitor": "loss", "save_top_k": 2, "save_last": "link"}},
    "a loader's own generator": {
        "make": lambda: lit.model(loader_options={"generator": torch.Generator().manual_seed(3)})
    },
    "persistent workers": {"make": loading(num_workers=1, persistent_workers=True)},
    "reloaded loaders": {"reload_dataloaders_every_n_epochs": 1},
    "part of the data": {"limit_train_batches": 3, "at": 7},
    "a stateful loader": {"make": stateful},
    "in mid-epoch": {"saving": {"every_n_train_steps": 3}},
    "in the first epoch": {"saving": {"every_n_train_steps": 1}, "at": 2},
    "in mid-epoch, with a worker": {
        "make": loading(num_workers=1, prefetch_factor=1),
        "saving": {"every_n_train_steps": 3},
    },
    "in mid-epoch, with a stateful loader": {
        "make": stateful,
        "saving": {"every_n_train_steps": 3},
    },
    "at an epoch's last step": {
        # Lightning itself skips this hook then, and the validation.
        "make": lambda: lit.model(on_train_epoch_start=lambda: None),
        "saving": {"every_n_train_steps": 4},
        "limit_val_batches": 0,
    },
    "after a validation in mid-epoch": {"val_check_interval": 2, "at": 11},
    "after a validation": {"check_val_every_n_epoch": 2},
    "mixed precision and accumulation": {
        "precision": "bf16-mixed",
        "accumulate_grad_batches": 2,
        "at": 5,
    },
    "callbacks": {
        "max_time": datetime.timedelta(hours=1),
        "more": lambda: [callbacks.EarlyStopping("loss", patience=9), callbacks.WeightAveraging()],
    },
    "compressed": {"plugin": functools.partial(CheckpointIO, compress=True)},
}


@pytest.mark.parametrize("setup", SETUPS)
def test_a_resumed_run_has_the_bits_of_one_with_lightnings_own_plugin(setup):
    options = dict(SETUPS[setup])
    resumed = broken_and_resumed(**options)

    make, more = options.pop("make", lit.model), options.pop("more", list)
    options.pop("at", None)
    unbroken = lit.fit("unbroken", make(), callbacks=more(), **options | {"plugin": None})
    assert 0 < len(resumed.steps) < len(unbroken.steps)
    assert lit.bits(resumed) == lit.bits(unbroken)


def test_a_run_is_broken_twice_in_one_epoch():
    saving = {"every_n_train_steps": 1}
    with pytest.raises(Interruption):
        lit.fit("run", callbacks=[Interrupting(5)], saving=saving)
    with pytest.raises(Interruption):
        lit.fit("run", ckpt_path="last", callbacks=[Interrupting(7)], saving=saving)

    resumed = lit.fit("run", ckpt_path="last", saving=saving)
    assert resumed.steps[0] == 7
    assert lit.bits(resumed) == lit.bits(lit.fit("unbroken", plugin=None))


def test_a_job_that_is_killed_resumes_with_the_same_bits():
    script = "from support import lit; lit.fit('run', lit.model(killed_at=10))"
    killed = processes.python(script, check=False)
    assert killed.returncode == -signal.SIGKILL, killed.stderr

    resumed = lit.fit("run", ckpt_path="last")
    assert resumed.steps == list(range(8, 16))
    assert lit.bits(resumed) == lit.bits(lit.fit("unbroken"))


def test_two_ranks_are_killed_and_resume_with_the_same_bits():
    prelude = """
        from support import lit
        def fit(folder, ckpt_path=None, seed=None, options={}, **attributes):
            module = lit.model(**attributes)
            if seed is not None:
                lit.lightning.seed_everything(seed)
            return lit.fit(folder, module, ckpt_path, strategy="ddp", devices=2, **options)
        """
    _, killed = on_torch(2, prelude + "fit('run', killed_at=5)", check=False)
    assert [each.returncode for each in killed] == [-signal.SIGKILL] * 2, killed[0].stderr

    told = on_torch(
        2,
        prelude
        + """
        import shutil
        if rank == 0:
            shutil.copy("run/last.ckpt", "copy.ckpt")
        # A worker is given its order before Lightning has told the sampler of the epoch.
        resumed = fit("run", "last", loader_options={"num_workers": 1})
        tell([resumed.steps, lit.bits(resumed), lit.bits(fit("unbroken"))])
        fit("steps", options={"max_steps": 3, "saving": {"every_n_train_steps": 3}})
        tell(lit.bits(fit("steps", "last")))
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            fit("other", "copy.ckpt", seed=rank, options={"epochs": 3})
        tell([any("seeded differently" in str(x.message) for x in warned), torch.initial_seed()])
        """,
    )
    for (steps, resumed, unbroken), from_mid_epoch, _ in told:
        assert steps == [4, 5, 6, 7]
        assert resumed == from_mid_epoch == unbroken
    assert [seeding for *_, seeding in told] == [[False, 0], [True, 1]]


def test_the_folder_holds_what_it_would_with_lightnings_own_plugin():
    saving = {"monitor": "loss", "save_top_k": 2, "filename": "best"}
    for folder, plugin in {"new/ours": CheckpointIO, "new/theirs": None}.items():
        lit.fit(folder, plugin=plugin, saving=saving)
        lit.fit(folder, plugin=plugin, saving=saving | {"save_last": "link"})

    names = sorted(os.listdir("new/ours"))
    assert names == sorted(os.listdir("new/theirs"))
    assert {"best-v1.ckpt", "last.ckpt", "last-v1.ckpt"} < set(names)
    assert all(blobnet.verify(f"new/ours/{name}").location for name in names)


def test_the_best_checkpoint_is_loaded_for_a_validation_and_leaves_the_random_state_alone():
    trainer = lit.trainer("run", saving={"monitor": "loss", "mode": "max"})
    trainer.fit(lit.model())
    torch.manual_seed(7)

    (metrics,) = trainer.validate(ckpt_path="best", verbose=False)
    assert metrics["loss"] == trainer.checkpoint_callback.best_model_score
    assert torch.initial_seed() == 7


def test_a_checkpoint_comes_back_as_lightnings_own_would():
    ours = lit.trainer("run", 1)
    ours.fit(lit.model())
    expected = ours._checkpoint_connector.dump_checkpoint(False)
    ours.save_checkpoint("whole.ckpt", weights_only=False)
    ours.save_checkpoint("weights.ckpt", weights_only=True, storage_options={"compress": True})

    loaded = CheckpointIO().load_checkpoint(Path("whole.ckpt"), weights_only=True)
    assert repr(loaded) == repr(expected)
    assert loaded["state_dict"]._metadata == expected["state_dict"]._metadata
    assert "optimizer_states" not in CheckpointIO().load_checkpoint("weights.ckpt")
    with pytest.raises(TypeError, match="the one storage option is 'compress'"):
        ours.save_checkpoint("other.ckpt", storage_options={"anon": True})


def test_a_run_resumes_from_a_checkpoint_of_lightnings_own_and_saves_over_it():
    class Steady(lit.Model):
        on_train_epoch_start = lightning.LightningModule.on_train_epoch_start

        def __init__(self):
            super().__init__()
            self.net[2].p = 0.0

        def train_dataloader(self):
            return torch.utils.data.DataLoader(torch.arange(64.0).reshape(16, 4), 4)

    lit.fit("run", lit.model(Steady), epochs=2, plugin=None)
    resumed = lit.fit("run", lit.model(Steady), "last")

    assert resumed.steps[0] == 8
    assert lit.bits(resumed) == lit.bits(lit.fit("unbroken", lit.model(Steady), plugin=None))
    with pytest.raises(pickle.UnpicklingError):
        torch.load("run/last.ckpt")


@pytest.mark.parametrize(
    "value",
    [
        Path("data/train"),
        torch.bfloat16,
        torch.device("cpu"),
        torch.Size([3, 4]),
        argparse.Namespace(rate=0.1, root=Path("a")),
        OmegaConf.create({"rate": 0.1, "again": "${rate}"}),
        {"classes": {1, 2}, 3: datetime.timedelta(1)},
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_model_is_made_from_its_file_with_its_hyperparameters(value):
    trained = lit.fit("run", lit.model(lit.Model, 5, value), epochs=1)

    checkpoint = CheckpointIO().load_checkpoint("run/last.ckpt")
    model = lit.Model(**checkpoint["hyper_parameters"])
    model.load_state_dict(checkpoint["state_dict"])
    assert (type(model.hparams.option), model.hparams.option) == (type(value), value)
    assert lit.bits(model) == lit.bits(trained)


class Configured(lit.Model):
    def __init__(self, config):
        super().__init__(config.width)
        del self._hparams
        self.save_hyperparameters(config)


def test_load_from_checkpoint_takes_a_checkpoint_by_way_of_a_buffer():
    config = OmegaConf.create({"width": 3, "again": "${width}"})
    trained = lit.fit("run", lit.model(Configured, config), epochs=1)

    torch.save(CheckpointIO().load_checkpoint("run/last.ckpt"), buffer := io.BytesIO())
    buffer.seek(0)
    model = Configured.load_from_checkpoint(buffer, weights_only=False)
    assert (type(model.hparams), model.hparams) == (type(config), config)
    assert lit.bits(model) == lit.bits(trained)
    with pytest.raises(pickle.UnpicklingError, match="Weights only load failed"):
        Configured.load_from_checkpoint("run/last.ckpt")


@pytest.mark.filterwarnings("ignore:Attribute 'option' is an instance of `nn.Module`")
@pytest.mark.parametrize(
    "value",
    [functools.partial(torch.optim.SGD, lr=1), torch.nn.ReLU, [torch.nn.MSELoss()]],
    ids=str,
)
def test_a_hyperparameter_that_needs_pickle_is_left_out_with_one_warning(value):
    with pytest.warns(UserWarning, match=r"save_hyperparameters\(ignore=\['option'\]\)") as warned:
        trained = lit.fit("run", lit.model(lit.Model, 5, value), epochs=2)

    assert sum("'option' is left out" in str(x.message) for x in warned) == 1
    assert trained.hparams.option is not None
    assert CheckpointIO().load_checkpoint("run/last.ckpt")["hyper_parameters"] == {"width": 5}


class Phase(enum.Enum):
    EARLY, LATE = 1, 2


@dataclasses.dataclass
class Progress:
    phase: Phase
    losses: collections.deque


class Keeping(lightning.Callback):
    def __init__(self, kept):
        self.kept = kept

    def state_dict(self):
        return {"kept": self.kept}

    def load_state_dict(self, state):
        self.kept = state["kept"]


def test_a_callback_gets_back_instances_of_its_own_classes():
    saved = Progress(Phase.LATE, collections.deque([0.5], 3))
    lit.fit("run", epochs=1, callbacks=[Keeping(saved)])

    fresh = Keeping(Progress(Phase.EARLY, collections.deque()))
    lit.fit("run", ckpt_path="last", epochs=1, callbacks=[fresh])
    assert fresh.kept == saved
    with pytest.warns(UserWarning, match="'Progress', which have come back as plain values"):
        lit.fit("run", ckpt_path="last", epochs=1, callbacks=[Keeping(None)])


def test_other_state_that_needs_pickle_gets_advice():
    with pytest.raises(blobnet.Error, match=r"(?s)\['Keeping'\]\['kept'\].*`on_save_checkpoint`"):
        lit.fit("run", epochs=1, callbacks=[Keeping(print)])
    assert os.listdir("run") == []
    with pytest.warns(UserWarning, match=r"\['kept'\] is a Generator, which will come back as its"):
        lit.fit("run", epochs=1, callbacks=[Keeping(torch.Generator())])


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b""], ids=["cut", "empty"])
def test_a_damaged_checkpoint_names_the_one_to_resume_from(damage):
    lit.fit("run", epochs=3, saving={"save_top_k": -1})
    for path in (Path("run/last.ckpt"), Path("run/epoch=2-step=12.ckpt")):
        path.write_bytes(damage(path.read_bytes()))

    with pytest.raises(blobnet.Error, match=r"last\.ckpt.*ckpt_path='.*/epoch=1-step=8\.ckpt'"):
        lit.fit("run", ckpt_path="last")
    with pytest.raises(FileNotFoundError, match=r"absent\.ckpt"):
        lit.fit("run", ckpt_path="absent.ckpt")


@pytest.mark.parametrize(
    "place",
    ["meta", torch.device("meta"), {"cpu": "meta"}, lambda *_: torch.UntypedStorage(device="meta")],
    ids=["text", "device", "dict", "function"],
)
def test_tensors_go_where_map_location_says(place):
    weights = torch.nn.Linear(2, 2).state_dict()
    weights["tied"] = weights["weight"]
    CheckpointIO().save_checkpoint({"state_dict": weights, "more": [torch.ones(1)]}, "a.ckpt")

    loaded = CheckpointIO().load_checkpoint("a.ckpt", place)
    assert all(x.is_meta for x in (*loaded["state_dict"].values(), *loaded["more"]))
    assert loaded["state_dict"]["tied"] is loaded["state_dict"]["weight"]
    assert loaded["state_dict"]._metadata == weights._metadata


def test_a_link_is_replaced_and_removed_as_a_link():
    plugin = CheckpointIO()
    plugin.save_checkpoint({"epoch": 1}, "best.ckpt")
    os.symlink("best.ckpt", "last.ckpt"), os.symlink("best.ckpt", "other.ckpt")

    plugin.save_checkpoint({"epoch": 2}, "last.ckpt")
    plugin.remove_checkpoint("other.ckpt"), plugin.remove_checkpoint("other.ckpt")
    assert [plugin.load_checkpoint(x)["epoch"] for x in sorted(Path().glob("*.ckpt"))] == [1, 2]


def test_checkpoints_are_kept_and_pruned_in_an_object_store():
    pytest.importorskip("obstore")
    folder = f"memory://bucket/{os.path.basename(os.getcwd())}"
    lit.fit(folder, epochs=2)

    resumed = lit.fit(folder, ckpt_path=f"{folder}/last.ckpt")
    assert lit.bits(resumed) == lit.bits(lit.fit("unbroken"))
    assert blobnet.load(f"{folder}/epoch=3-step=16.ckpt")["epoch"] == 3
    with pytest.raises(FileNotFoundError):
        blobnet.load(f"{folder}/epoch=2-step=12.ckpt")


def test_saves_in_the_background_resume():
    def plugin():
        return AsyncCheckpointIO(CheckpointIO())

    trained = lit.fit("run", epochs=3, plugin=plugin, saving={"enable_version_counter": False})
    assert sorted(os.listdir("run")) == ["epoch=2-step=12.ckpt", "last.ckpt"]
    assert lit.bits(lit.fit("run", ckpt_path="last", epochs=3, plugin=plugin)) == lit.bits(trained)


def test_a_checkpoint_stays_until_the_background_save_of_its_successor_has_succeeded():
    wrapper, may_go_on = AsyncCheckpointIO(CheckpointIO()), threading.Event()
    wrapper.save_checkpoint({"epoch": 1}, "first.ckpt")
    assert wrapper.load_checkpoint("first.ckpt") == {"epoch": 1}

    wrapper._executor.submit(may_go_on.wait)
    wrapper.save_checkpoint({"epoch": print}, "second.ckpt")
    wrapper.remove_checkpoint("first.ckpt")
    may_go_on.set()
    with pytest.raises(blobnet.Error, match="cannot be stored"):
        wrapper.teardown()
    assert os.listdir() == ["first.ckpt"]


def test_a_strategy_that_goes_past_plugins_is_refused_as_the_trainer_is_made():
    with pytest.raises(blobnet.Error, match="ModelParallelStrategy goes past plugins"):
        lit.trainer("run", strategy=strategies.ModelParallelStrategy())


def test_fabric_saves_and_loads_with_it():
    fabric = lightning.Fabric(accelerator="cpu", plugins=[CheckpointIO()])

    def state(seed, phase):
        torch.manual_seed(seed)
        model = torch.nn.Linear(2, 2)
        model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters()))
        return {"model": model, "optimizer": optimizer, "phase": phase}

    first, second = state(0, Phase.LATE), state(1, Phase.EARLY)
    fabric.backward(first["model"](torch.ones(2)).sum())
    first["optimizer"].step()
    fabric.save("new/state.ckpt", first | {"step": 3})

    assert fabric.load("new/state.ckpt", second) == {"step": 3}
    assert second["phase"] is Phase.LATE
    for key in ("model", "optimizer"):
        assert repr(second[key].state_dict()) == repr(first[key].state_dict())


def test_the_pytorch_lightning_package_takes_it_too():
    pl = pytest.importorskip("pytorch_lightning")
    environments = pytest.importorskip("lightning_fabric.plugins.environments")

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))

        def training_step(self, batch):
            return self.net(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def fit(folder, epochs, ckpt_path=None):
        torch.manual_seed(0)
        plugins = [CheckpointIO(), environments.LightningEnvironment()]
        keeper = pl.callbacks.ModelCheckpoint(folder, save_last=True)
        trainer = pl.Trainer(max_epochs=epochs, plugins=plugins, callbacks=keeper, **lit.QUIET)
        loader = torch.utils.data.DataLoader(torch.rand(8, 4), 2, shuffle=True)
        trainer.fit(model := Model(), loader, ckpt_path=ckpt_path)
        return lit.bits(model)

    assert fit("run", 1) != fit("run", 3, "last") == fit("unbroken", 3)
    assert blobnet.load("run/last.ckpt")["epoch"] == 2


def test_without_lightning_the_error_says_what_to_install():
    script = """
        import sys
        sys.modules["lightning"] = sys.modules["lightning_fabric"] = None
        import blobnet.lightning
        """
    assert "pip install 'blobnet[lightning]'" in processes.python(script, check=False).stderr
