"""PyTorch's sizes, devices, layouts and element types."""

from typing import Any

import torch

from blobnet.db.state.adapters.pytorch import tensors
from blobnet.db.state.kinds import Kind


def _device(name: str) -> Any:
    try:
        return torch.device(name)
    except RuntimeError:
        return name  # Its backend is a package that is not imported.


def _constant_kind(cls: type) -> Kind:
    known = {str(value): value for value in vars(torch).values() if type(value) is cls}
    return Kind(f"torch.{cls.__name__}", cls, str, str, lambda name: known.get(name, name))


KINDS = (
    _constant_kind(torch.layout),
    _constant_kind(torch.memory_format),
    Kind("torch.Size", torch.Size, tuple, tuple, torch.Size),
    Kind("torch.device", torch.device, str, str, _device),
    # Only as a key or in a set. Elsewhere it keeps the node that its adapter has always given it.
    Kind("torch.dtype", torch.dtype, str, tensors.type_name, lambda x: tensors.named_type(x) or x),
)
