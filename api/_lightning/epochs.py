"""Takes an ordinary DataLoader back to its place in an epoch, which Lightning would start anew."""

import weakref
from typing import Any

import torch
from torch.utils import data

from blobnet.db.state.adapters.pytorch import samplers, streams

# For each sampler that shuffles: an epoch, and its seed, which is gone once workers have read ahead
# to the end.
_seeds: weakref.WeakKeyDictionary[Any, tuple[int, int | None]] = weakref.WeakKeyDictionary()


def order_of(trainer: Any) -> dict[str, Any] | None:
    """Give what repeats the order of the epoch under way; None if that cannot be done."""
    loader = _ordinary_loader(trainer)
    if loader is None or not 0 < _batches_used(trainer) < trainer.num_training_batches:
        return None
    sampler, order = loader.sampler, _form_of(loader)
    if type(sampler) is not data.RandomSampler:
        return order | {"seed": None}
    if _seeds.get(sampler, (None, None))[0] != trainer.current_epoch:
        _seeds[sampler] = trainer.current_epoch, samplers.seed_in_use(sampler)
    return None if (seed := _seeds[sampler][1]) is None else order | {"seed": seed}


def take_up(trainer: Any, order: dict[str, Any] | None) -> None:
    """Lightning has started on the data before it knew the epoch, or had the random state."""
    fetcher, loader = trainer.fit_loop._data_fetcher, _ordinary_loader(trainer)
    if not _batches_used(trainer):
        if trainer.current_epoch:
            iter(fetcher)
    elif order and loader is not None and _form_of(loader).items() <= order.items():
        _pass_over(trainer, loader, order["seed"])


def _pass_over(trainer: Any, loader: Any, seed: int | None) -> None:
    random_state = streams.capture()
    if seed is not None:
        _seeds[loader.sampler] = trainer.current_epoch, seed
        loader.sampler.generator = torch.Generator().manual_seed(seed)
    try:
        iter(trainer.fit_loop._data_fetcher)
        (batches,) = trainer.fit_loop._combined_loader._iterator.iterators
        for _ in range(_batches_used(trainer)):
            # Workers have already been given the first indices.
            next(batches) if loader.num_workers else batches._next_index()
    finally:
        if seed is not None:
            loader.sampler.generator = None
        streams.reinstate(random_state)


def _batches_used(trainer: Any) -> int:
    return int(trainer.fit_loop.epoch_loop.batch_progress.current.ready)


def _form_of(loader: Any) -> dict[str, Any]:
    return {"sampler": type(loader.sampler).__name__, "batches": len(loader)}


def _ordinary_loader(trainer: Any) -> Any:
    """Any other may have its own way to resume, and would then skip its batches twice."""
    loaders: Any = getattr(trainer.fit_loop._combined_loader, "flattened", ())
    if [type(loader) for loader in loaders] != [data.DataLoader]:
        return None
    (loader,) = loaders
    kinds = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)
    is_ordinary = type(loader.batch_sampler) is data.BatchSampler and type(loader.sampler) in kinds
    is_ordinary &= getattr(loader.batch_sampler, "sampler", None) is loader.sampler
    return loader if is_ordinary and not samplers.generators(loader) else None
