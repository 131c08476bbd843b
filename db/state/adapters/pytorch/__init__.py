"""PyTorch's tensors, modules, optimizers and generators."""

from typing import Any

import torch

from blobnet.db.state.adapters.base import Holder, Leaf
from blobnet.db.state.adapters.builtin import Generator
from blobnet.db.state.adapters.pytorch import composites
from blobnet.db.state.adapters.pytorch.composites import revive
from blobnet.db.state.adapters.pytorch.modules import Module
from blobnet.db.state.adapters.pytorch.optimizers import Optimizer
from blobnet.db.state.adapters.pytorch.tensors import Dense, build

__all__ = ["adapt", "build", "revive"]


def adapt(value: Any) -> Leaf | Holder | None:
    if isinstance(value, torch.Tensor):
        return composites.adapt(value) or Dense(value)
    if isinstance(value, torch.nn.Module):
        return Module(value)
    if isinstance(value, torch.optim.Optimizer):
        return Optimizer(value)
    if isinstance(value, torch.Generator):
        return Generator(value, value.get_state, value.set_state)
    return composites.ElementType(value) if isinstance(value, torch.dtype) else None
