"""The global random generators that a PyTorch program draws from, taken together."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch


def capture() -> dict[str, Any]:
    """Give the states of Python's, NumPy's and PyTorch's on the host. This takes microseconds."""
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
    }


def capture_with_device() -> dict[str, Any]:
    """As `capture`, with that of this process's accelerator if it has been used."""
    device = torch.accelerator.current_accelerator()
    module = None if device is None else torch.get_device_module(device)
    if module is None or not getattr(module, "is_initialized", module.is_available)():
        return capture()
    return capture() | {"device": {device.type: module.get_rng_state()}}


def reinstate(states: Mapping[str, Any]) -> None:
    """Put back what was captured. The state of a kind of device that is not here is left out."""
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"].cpu())
    for kind, state in states.get("device", {}).items():
        if kind == getattr(torch.accelerator.current_accelerator(check_available=True), "type", ""):
            torch.get_device_module(kind).set_rng_state(state.cpu())
