"""The random state, which Lightning leaves out of its checkpoints, and when to put it back.

As a checkpoint is loaded is too early: the program has yet to make its loaders, and may split its
data at random as it does. So the Trainer's loops are interrupted once, as the first epoch starts.
"""

import functools
import logging
from collections.abc import Callable
from typing import Any

import torch

from blobnet._lightning import callers, epochs
from blobnet.base.errors import warn
from blobnet.db.state.adapters.pytorch import samplers, streams

_KEY = "blobnet"


def with_random_state(checkpoint: Any) -> Any:
    trainer = callers.saving_trainer()
    if trainer is None or "optimizer_states" not in checkpoint:
        return checkpoint
    own = {
        "random": streams.capture_with_device(),
        "generators": {name: x.get_state() for name, x in _generators_of(trainer).items()},
        "order": epochs.order_of(trainer),
        "reloaded": trainer.fit_loop._last_train_dl_reload_epoch,
    }
    return {**checkpoint, _KEY: own}


def arrange(checkpoint: Any) -> None:
    """Take the random state out of a checkpoint, and have a `fit` that resumes go on from it."""
    is_a_trainers = isinstance(checkpoint, dict) and "loops" in checkpoint
    saved = checkpoint.pop(_KEY, None) if is_a_trainers else None
    trainer = callers.restoring_trainer()
    if trainer is None or trainer.state.fn != "fit":
        return
    if saved is not None:
        _before(trainer.fit_loop, "on_advance_start", functools.partial(_put_back, trainer, saved))
    elif trainer.is_global_zero:
        logging.getLogger(type(trainer).__module__).info(
            "The checkpoint holds no random state, so shuffling and dropout will not go on as they "
            "would have."
        )


def _put_back(trainer: Any, saved: dict[str, Any]) -> None:
    loop = trainer.fit_loop
    generators = _generators_of(trainer)
    seeds = {name: x.initial_seed() for name, x in generators.items()}
    seeds["random"] = torch.initial_seed()
    # Rank 0's state would give the same draws to ranks that are meant to differ.
    alike = dict(seeds.items() & trainer.strategy.broadcast(seeds).items())
    if "random" in alike:
        streams.reinstate(saved["random"])
    for name in alike.keys() & saved["generators"].keys():
        generators[name].set_state(saved["generators"][name])
    if alike != seeds:
        warn(
            f"Rank {trainer.global_rank} is seeded differently from rank 0, whose random state is "
            "the only one in the checkpoint, so it does not go on as it would have. To resume "
            "exactly, call `seed_everything` with the same seed on every rank."
        )
    if trainer.reload_dataloaders_every_n_epochs and _is_between_epochs(trainer):
        loop._last_train_dl_reload_epoch = saved["reloaded"]
    order = saved["order"] if alike == seeds else None
    _before(loop.epoch_loop, "on_run_start", functools.partial(epochs.take_up, trainer, order))


def _is_between_epochs(trainer: Any) -> bool:
    progress = trainer.fit_loop.epoch_progress.total
    return bool(progress.processed == progress.started)


def _generators_of(trainer: Any) -> dict[str, Any]:
    loops = trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop
    loaders = [x for loop in loops for x in getattr(loop._combined_loader, "flattened", ())]
    return {
        f"{n}.{role}": generator
        for n, loader in enumerate(loaders)
        if isinstance(loader, torch.utils.data.DataLoader)
        for role, generator in samplers.generators(loader).items()
        if generator.device.type == "cpu"
    }


def _before(loop: Any, method: str, action: Callable[[], None]) -> None:
    """Have `action` precede the next call of a loop's method."""

    def once(*arguments: Any) -> Any:
        delattr(loop, method)
        action()
        return getattr(loop, method)(*arguments)

    setattr(loop, method, once)
