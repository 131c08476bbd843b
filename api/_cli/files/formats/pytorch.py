"""What `torch.save` writes, read by the loader that runs none of a file's code."""

import contextlib
import pickle
import re
import zipfile
from pathlib import Path

from blobnet.db.errors import Error, damage
from blobnet.db.inspection.inventory import Inventory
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
    flat = flatten({path.stem: state} if torch.is_tensor(state) else state, "a db")
    inventory = Inventory.holding(str(path), "pytorch", flat.blobs)
    inventory.notes = flat.notes
    return inventory
