"""What DDP and FSDP do to a module, as far as that bears on its state."""

import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch

from blobnet.base.errors import Error
from blobnet.db.state.adapters.pytorch.tensors import Dense


def is_fsdps(hook: Any) -> bool:
    """FSDP2's hooks on saving and loading only see to it that the parameters are the shards."""
    return str(getattr(hook, "__module__", "")).startswith("torch.distributed.fsdp._fully_shard")


def reshard(root: Any) -> None:
    """A forward pass with no backward one leaves gathered copies in the parameters' places."""
    if "torch.distributed.fsdp" in sys.modules:
        for module in root.modules():
            hooks: Mapping[Any, Callable[..., None]] = module._state_dict_pre_hooks
            for hook in filter(is_fsdps, hooks.values()):
                hook(module, "", False)


def buffers(root: Any) -> dict[Hashable, bool]:
    """By the identity of each buffer, whether a rank's own values outlast the next forward pass."""
    broadcast = {
        id(buffer)
        for module in root.modules()
        if isinstance(module, torch.nn.parallel.DistributedDataParallel)
        and module.broadcast_buffers
        # After a pass without gradients, the next one does not broadcast.
        and module.require_forward_param_sync
        for name, buffer in module.module.named_buffers()
        if name not in module.parameters_to_ignore
    }
    dense = (x for x in root.buffers() if Dense(x).is_plain())
    return {Dense(buffer).identity(): id(buffer) not in broadcast for buffer in dense}


def refuse_sharded_tensor(value: object) -> None:
    module = sys.modules.get("torch.distributed._shard.sharded_tensor")
    if isinstance(value, getattr(module, "ShardedTensorBase", ())):
        raise Error(
            "A ShardedTensor cannot be in a state. Use a DTensor, which has replaced it in "
            "PyTorch, or put its local shard in a blobnet.Slice."
        )


def refuse_old_fsdp(root: Any) -> None:
    """Its `state_dict` is a collective, which would hang if only some ranks came to it."""
    wrapper = getattr(sys.modules.get("torch.distributed.fsdp"), "FullyShardedDataParallel", None)
    for module in root.modules() if wrapper else ():
        if isinstance(module, wrapper or ()) and module.sharding_strategy.name != "NO_SHARD":
            raise Error(
                "A module in the FullyShardedDataParallel wrapper cannot be in a state. Shard it "
                "with torch.distributed.fsdp.fully_shard instead, or call its state_dict on "
                "every rank, and save the whole tensors that this gathers."
            )


def flat_shard(optimizer: Any) -> list[int] | None:
    """Give this rank and the number of ranks, if the old FSDP has flattened the parameters."""
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return None
    if not any(getattr(p, "_fsdp_flattened", False) for p in parameters):
        return None
    return [torch.distributed.get_rank(), torch.distributed.get_world_size()]
