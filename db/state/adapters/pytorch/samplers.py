"""The sampler inside a DataLoader, and the generators from which its order is drawn."""

import gc
import inspect
from typing import Any

import torch


def innermost(loader: Any) -> Any:
    sampler = loader._index_sampler
    while True:
        wrapped = (getattr(sampler, name, None) for name in ("batch_sampler", "sampler"))
        if (inner := next((x for x in wrapped if x is not None), None)) is None:
            return sampler
        sampler = inner


def generators(loader: Any) -> dict[str, Any]:
    owners = {"loader": loader, "sampler": innermost(loader), "dataset": loader.dataset}
    found = {role: getattr(owner, "generator", None) for role, owner in owners.items()}
    return {role: x for role, x in found.items() if isinstance(x, torch.Generator)}


def seed_in_use(sampler: Any) -> int | None:
    """Give the seed that a RandomSampler without a generator drew for the pass under way."""
    return iteration_of(sampler).get("seed")


def iteration_of(iterable: Any) -> dict[str, Any]:
    """Give the variables of its `__iter__`, if just one is under way. Nothing else holds them."""
    frames = (
        inspect.getgeneratorlocals(x)
        for x in gc.get_referrers(iterable)
        if inspect.isgenerator(x) and x.gi_code is type(iterable).__iter__.__code__
    )
    running = [frame for frame in frames if frame.get("self") is iterable]
    return running[0] if len(running) == 1 else {}
