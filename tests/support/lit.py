"""Small jobs for Lightning, which draw random numbers in all the usual places."""

import os
import signal

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn
from torch.utils import data

from blobnet.lightning import CheckpointIO

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


class Model(lightning.LightningModule):
    loader_class = data.DataLoader
    killed_at = None

    def __init__(self, width=8, option=None):
        super().__init__()
        self.save_hyperparameters()
        layers = nn.Linear(4, width), nn.BatchNorm1d(width), nn.Dropout(0.3), nn.Linear(width, 1)
        self.net = nn.Sequential(*layers)
        self.loader_options = {}
        self.steps = []

    def train_dataloader(self):
        if not hasattr(self, "rows"):
            self.rows = torch.randn(16, 4)
        return self.loader_class(self.rows, 4, shuffle=True, **self.loader_options)

    def val_dataloader(self):
        return data.DataLoader(torch.ones(8, 4), 4)

    def on_train_epoch_start(self):
        self.net[0].bias.data += torch.rand(()) / 100

    def training_step(self, batch):
        if self.global_step == self.killed_at:
            self.trainer.strategy.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        self.steps.append(self.global_step)
        return self.net(batch).square().mean()

    def validation_step(self, batch):
        self.log("loss", self.net(batch).square().mean(), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.01)
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3], 0.5)]


def model(kind=Model, *arguments, **attributes):
    lightning.seed_everything(0, verbose=False)
    made = kind(*arguments)
    vars(made).update(attributes)
    return made


def trainer(folder, epochs=4, plugin=CheckpointIO, saving={}, callbacks=(), **options):  # noqa: B006
    """With `plugin=None`, it has Lightning's own."""
    keeper = ModelCheckpoint(folder, **{"save_last": True} | saving)
    plugins = [LightningEnvironment(), *([plugin()] if plugin else [])]
    return lightning.Trainer(
        max_epochs=epochs, plugins=plugins, callbacks=[keeper, *callbacks], **QUIET, **options
    )


def fit(folder, module=None, ckpt_path=None, **options):
    module = module or model()
    trainer(folder, **options).fit(module, ckpt_path=ckpt_path)
    return module


def bits(module):
    return {name: x.cpu().numpy().tobytes().hex() for name, x in module.state_dict().items()}
