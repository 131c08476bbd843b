"""PyTorch's tensors, modules, optimizers, loaders and generators."""

from typing import Any

import torch

from blobnet.db.state.adapters.base import Holder, Leaf
from blobnet.db.state.adapters.pytorch import (
    accelerate,
    composites,
    dtensors,
    loaders,
    parallelism,
    zero,
)
from blobnet.db.state.adapters.pytorch.audit import Audit
from blobnet.db.state.adapters.pytorch.composites import revive
from blobnet.db.state.adapters.pytorch.generators import Generator
from blobnet.db.state.adapters.pytorch.modules import Module
from blobnet.db.state.adapters.pytorch.optimizers import Optimizer
from blobnet.db.state.adapters.pytorch.tensors import build

__all__ = ["Audit", "adapt", "build", "revive"]


def adapt(value: Any) -> Leaf | Holder | None:
    if isinstance(value, torch.Tensor):
        parallelism.refuse_sharded_tensor(value)
        return composites.adapt(value) or dtensors.leaf_of(value)
    if isinstance(value, torch.nn.Module):
        return Module(value)
    if (prepared := accelerate.adapt(value, adapt)) is not None:
        return prepared
    if isinstance(value, torch.optim.Optimizer):
        return zero.Zero(value) if zero.is_zero(value) else Optimizer(value)
    if loaders.is_stateful(value):
        return loaders.Loader(value)
    if isinstance(value, torch.Generator):
        return Generator(value)
    return composites.ElementType(value) if isinstance(value, torch.dtype) else None
