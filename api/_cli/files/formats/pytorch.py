"""What `torch.save` writes, read by the loader that runs none of a file's code."""

import contextlib
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

from blobnet.db.errors import Error, damage, warn
from blobnet.db.inspection.inventory import Inventory
from blobnet.db.state import paths
from blobnet.db.state.flattening import flatten


def read(path: Path, held: contextlib.ExitStack) -> Inventory:
    try:
        import torch
    except ImportError:
        raise Error(f"Reading {path} needs PyTorch. Run `pip install torch`.") from None
    try:
        state = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    # A damaged pickle can raise anything.
    except Exception as error:
        forbidden = re.search(r"GLOBAL (\S+)|TorchScript", str(error))
        if forbidden and isinstance(error, pickle.UnpicklingError | RuntimeError):
            raise Error(
                f"Cannot read {path}: it holds {forbidden[1] or forbidden[0]!r:.200}, which could "
                "run code, and was not loaded. Save only tensors and plain values: a state_dict."
            ) from None
        raise damage(str(path), f"PyTorch cannot read it ({type(error).__name__})") from None
    spelled = (torch.device, torch.dtype, torch.layout, torch.qscheme, set, bytearray)
    state = {path.stem: state} if torch.is_tensor(state) else state
    try:
        flat = flatten(_plain(state, spelled, (), set()), "a db")
    except Error as error:
        raise Error(
            f"Cannot read {path}, since no state of ours could be like it. {error}"
        ) from None
    inventory = Inventory.holding(str(path), "pytorch", flat.blobs)
    inventory.notes = flat.notes
    return inventory


def _plain(value: Any, spelled: tuple[type, ...], path: paths.Path, seen: set[int]) -> Any:
    """Put text in place of the settings that only PyTorch has types for."""
    if isinstance(value, spelled):
        warn(f"{paths.as_name(path)!r}, a {type(value).__name__}, is taken as text.")
        return str(value)
    if len(path) >= paths.DEEPEST or id(value) in seen:
        return value
    if isinstance(value, tuple):  # A `torch.Size` is one.
        return tuple(_plain(item, spelled, (*path, n), seen) for n, item in enumerate(value))
    if isinstance(value, dict | list):
        seen.add(id(value))
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            value[key] = _plain(value[key], spelled, (*path, key), seen)
    return value
