"""What decides the order of a loader's batches."""

import sys
from typing import Any

import torch
from torch.utils import data

from blobnet.db.state.adapters.pytorch.samplers import innermost, seed_in_use


def is_seedable(sampler: Any) -> bool:
    return isinstance(sampler, sys.modules["accelerate.data_loader"].SeedableRandomSampler)


def goes_by_epoch(loader: Any) -> bool:
    """Whether the number of a pass is all that the order depends on."""
    sampler = innermost(loader)
    fixed = (data.SequentialSampler, data.DistributedSampler, list, tuple, range)
    return type(sampler) in fixed or is_seedable(sampler)


def is_a_stream(loader: Any) -> bool:
    return isinstance(loader.dataset, data.IterableDataset)


def is_stateful(loader: Any) -> bool:
    """Whether a StatefulDataLoader's own state holds the order."""
    if is_a_stream(loader):
        return hasattr(loader.dataset, "state_dict")
    batches, sampler = loader._index_sampler, innermost(loader)
    keeps_its_order = _is_torchdatas(sampler) or hasattr(sampler, "state_dict")
    return keeps_its_order and (batches is sampler or _is_torchdatas(batches))


def _is_torchdatas(sampler: Any) -> bool:
    return type(sampler).__module__.startswith("torchdata.")


def state_before_shuffling(loader: Any, epoch: int) -> Any:
    """Work out the state from which the pass under way drew its order. None if that is lost."""
    sampler = innermost(loader)
    if type(sampler) is not data.RandomSampler:
        return None
    if sampler.generator is None:
        seed = seed_in_use(sampler)
        return None if seed is None else torch.Generator().manual_seed(seed).get_state()
    # A generator cannot go back, but another can be led along its way from the same seed.
    follower = torch.Generator().manual_seed(sampler.generator.initial_seed())
    for _ in range(epoch + 1):
        state = follower.get_state()
        if loader.generator is sampler.generator:
            torch.empty((), dtype=torch.int64).random_(generator=follower)
        # The sampler shuffles as it begins, and again as it ends.
        for _ in range(2):
            torch.randperm(len(sampler.data_source), generator=follower)
            if follower.get_state().equal(sampler.generator.get_state()):
                return state
    return None
