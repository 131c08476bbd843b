"""The states of the global random generators, as values that a db can hold."""

import random
from typing import Any

import numpy as np
import torch


def on_host() -> dict[str, Any]:
    version, words, gauss = random.getstate()
    return {
        "python": (version, np.array(words, np.uint32), gauss),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
    }


def set_on_host(states: dict[str, Any]) -> None:
    version, words, gauss = states["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])


def on_devices(args: Any) -> dict[str, list[Any]]:
    module = torch.get_device_module(args.device)
    return {args.device.type: [module.get_rng_state(device) for device in _devices(args)]}


def set_on_devices(args: Any, states: dict[str, list[Any]]) -> None:
    for device, state in zip(_devices(args), states.get(args.device.type, ()), strict=False):
        torch.get_device_module(device).set_rng_state(state, device)


def _devices(args: Any) -> list[Any]:
    """A rank has one device. A lone process may spread its model over all."""
    if args.device.type == "cpu":
        return []
    if args.world_size > 1:
        return [args.device]
    count = torch.get_device_module(args.device).device_count()
    return [torch.device(args.device.type, index) for index in range(count)]
