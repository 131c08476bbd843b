"""PyTorch's sizes, devices and element types."""

import torch

from blobnet.db.state.adapters.pytorch import tensors
from blobnet.db.state.values.base import Kind

KINDS = (
    Kind("torch.Size", torch.Size, tuple, tuple, torch.Size),
    Kind("torch.device", torch.device, str, str, torch.device),
    # Only as a key or in a set. Elsewhere it keeps the node that its adapter has always given it.
    Kind("torch.dtype", torch.dtype, str, tensors.type_name, lambda x: tensors.named_type(x) or x),
)
