"""PyTorch's tensors, modules, optimizers, loaders and generators."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from blobnet.db.state.adapters.base import Adapter, Holder, Leaf
from blobnet.db.state.adapters.pytorch import (
    accelerate,
    composites,
    dtensors,
    loaders,
    parallelism,
    tensors,
    zero,
)
from blobnet.db.state.adapters.pytorch.audit import Audit
from blobnet.db.state.adapters.pytorch.composites import revive
from blobnet.db.state.adapters.pytorch.generators import Generator
from blobnet.db.state.adapters.pytorch.modules import Module
from blobnet.db.state.adapters.pytorch.optimizers import Optimizer
from blobnet.db.state.saved import Saved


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


def build(saved: Saved, live: Callable[[], Sequence[Any]]) -> Any:
    built = dtensors.build_beside(saved, live()) if dtensors.CUT_AXES in saved.traits else None
    return tensors.build(saved) if built is None else built


ADAPTER = Adapter(adapt, build, revive, new_audit=lambda: Audit().omissions)
