"""Loops under accelerate, for one process and for ranks."""

import itertools
import os
import random
import signal

import numpy as np
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import set_seed
from torch import nn
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader

import blobnet


class Numbers(data.Dataset):
    def __init__(self, size=22, noisy=False):
        self.size, self.noisy = size, noisy

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        noise = torch.rand(()).item() + random.random() + np.random.rand() if self.noisy else 0
        return torch.tensor([float(index), noise])


class Stream(data.IterableDataset):
    def __iter__(self):
        yield from torch.randperm(22).float()[:, None]


class Counter(data.IterableDataset):
    """A stream that keeps its own place, and goes on from there in the next epoch."""

    count = 0

    def __iter__(self):
        while True:
            yield torch.tensor([float(self._advance())])
            if self.count % 14 == 0:
                return

    def _advance(self):
        self.count += 1
        return self.count

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def seeded():
    return torch.Generator().manual_seed(torch.initial_seed() + 5)


def shuffled(kind=data.DataLoader, noisy=False, **options):
    return kind(Numbers(noisy=noisy), 3, shuffle=True, **options)


# Each gives a loader, and how accelerate is to prepare it.
LOADERS = {
    "in order": lambda: (data.DataLoader(Numbers(), 3), {}),
    "shuffled": lambda: (shuffled(), {}),
    "with a generator": lambda: (shuffled(generator=seeded(), drop_last=True), {}),
    "seedable": lambda: (shuffled(), {"use_seedable_sampler": True}),
    "torchdata's": lambda: (shuffled(StatefulDataLoader), {}),
    "dispatched": lambda: (shuffled(), {"dispatch_batches": True}),
    "random transforms": lambda: (shuffled(noisy=True), {}),
    "weighted": lambda: (
        data.DataLoader(Numbers(), 3, sampler=data.WeightedRandomSampler(range(1, 23), 22)),
        {},
    ),
    "a stream": lambda: (data.DataLoader(Stream(), 2), {}),
    "a stream with state": lambda: (data.DataLoader(Counter(), 2), {}),
    "workers": lambda: (shuffled(noisy=True, num_workers=1, generator=seeded()), {}),
    "persistent workers": lambda: (shuffled(num_workers=1, persistent_workers=True), {}),
}


def prepared_loader(name, stateful, seed):
    set_seed(seed)
    loader, options = LOADERS[name]()
    config = DataLoaderConfiguration(use_stateful_dataloader=stateful, **options)
    accelerator = Accelerator(cpu=True, dataloader_config=config)
    set_seed(seed, device_specific=True)
    return {"accelerator": accelerator, "loader": accelerator.prepare(loader)}


def events(loader, epochs=3):
    """Give each batch and each epoch's end, with a draw such as dropout would make."""
    for epoch in range(loader.iteration, epochs):
        for batch in loader:
            yield epoch, batch.tolist(), torch.rand(()).item()
        yield epoch, "end", torch.rand(()).item()


def unbroken_and_resumed(name, stateful, cuts, folder, restores_first=True, **options):
    """The first is of a loop that blobnet never sees. The second has a new seed after each cut."""
    unbroken = list(events(prepared_loader(name, stateful, 0)["loader"]))
    resumed = []
    for seed, count in enumerate([*cuts, None]):
        # Workers that `prepare` starts get their order before anything can be restored.
        state = prepared_loader(name, stateful, 0 if stateful and "workers" in name else seed)
        with blobnet.Checkpointer(folder, background=False, **options) as run:
            if seed or restores_first:
                run.restore(state)
            loop = events(state["loader"])
            resumed += itertools.islice(loop, count)
            run.save(seed, state)
    return unbroken, resumed


def training(seed=0, **options):
    set_seed(seed)
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3, **options)
    layers = nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1)
    model = nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    loader = data.DataLoader(Numbers(32, noisy=True), 4, shuffle=True)
    prepared = accelerator.prepare(model, optimizer, scheduler, loader)
    set_seed(seed, device_specific=True)
    names = ("model", "optimizer", "scheduler", "loader")
    return {"accelerator": accelerator, **dict(zip(names, prepared, strict=True))}


def train(state, folder, killed_after=None, **options):
    """Give the step that it resumed from, and the bits of its weights after four epochs."""
    accelerator, model, optimizer, scheduler, loader = state.values()
    with blobnet.Checkpointer(folder, **options) as run:
        found = run.restore(state)
        first = step = found.step if found else 0
        for _ in range(loader.iteration, 4):
            for batch in loader:
                with accelerator.accumulate(model):
                    accelerator.backward(model(batch).square().mean())
                    optimizer.step()
                    scheduler.step()
                    optimizer.zero_grad()
                run.save(step := step + 1, state)
                if step == killed_after:
                    run.wait()
                    accelerator.wait_for_everyone()
                    os.kill(os.getpid(), signal.SIGKILL)
    return first, [p.detach().numpy().tobytes().hex() for p in model.parameters()]
