"""Checksums of what lies outside a db."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import xxhash

from blobnet.db.state.adapters.pytorch.tensors import Dense


def of_file(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def of_values(values: Iterable[Any]) -> str:
    """Tensors come to the host one at a time."""
    digest = xxhash.xxh3_128()
    for value in values:
        if torch.is_tensor(value):
            digest.update(f"{value.dtype}{list(value.shape)}".encode())
            elements = np.ascontiguousarray(Dense(value.detach()).on_host())
            digest.update(elements.reshape(-1).view(np.uint8).data)
        else:
            digest.update(ascii(value).encode())
    return digest.hexdigest()
