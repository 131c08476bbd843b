"""What Hugging Face's accelerate prepares. Its models, schedulers and scalers need nothing more."""

import sys
from collections.abc import Callable
from typing import Any

from blobnet.db.state.adapters.base import Holder, Leaf
from blobnet.db.state.adapters.pytorch.accelerate.accelerator import Accelerator, Accumulating
from blobnet.db.state.adapters.pytorch.accelerate.loaders import Loader


def adapt(value: Any, adapt_inner: Callable[[Any], Leaf | Holder | None]) -> Leaf | Holder | None:
    if _is(value, "optimizer", "AcceleratedOptimizer"):
        # Stored as what it wraps, so that either takes the other's checkpoint.
        inner = adapt_inner(value.optimizer)
        is_between_steps = value.gradient_state.sync_gradients
        return inner if is_between_steps or not isinstance(inner, Holder) else Accumulating(inner)
    if _is(value, "data_loader", "DataLoaderShard", "DataLoaderDispatcher"):
        return Loader(value)
    return Accelerator(value) if _is(value, "accelerator", "Accelerator") else None


def _is(value: object, module: str, *names: str) -> bool:
    imported = sys.modules.get(f"accelerate.{module}")
    return imported is not None and any(isinstance(value, getattr(imported, x, ())) for x in names)
