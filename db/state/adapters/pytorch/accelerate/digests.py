"""Tells one batch from another, by the tensors, numbers and text in it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import xxhash


def digest_of(batch: Any) -> str | None:
    return None if batch is None else xxhash.xxh3_64_hexdigest(b"".join(_contents(batch)))


def _contents(value: Any) -> Iterator[bytes]:
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        flat = value.detach().cpu().contiguous().reshape(-1)
        yield xxhash.xxh3_64_digest(flat.view(torch.uint8).numpy())
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield xxhash.xxh3_64_digest(value.tobytes())
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _contents(item)
    elif isinstance(value, str | bytes | int | float):
        yield ascii(value).encode()
