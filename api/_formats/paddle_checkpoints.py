"""Paddle's pickled parameters, and PaddleHub's checkpoints."""

import contextlib
from pathlib import Path

from blobnet._paddle import checkpoints, pickles
from blobnet.base.errors import Error
from blobnet.db.foreign.pickled_values import Odd
from blobnet.db.records.inventory import Inventory, Item


def read(path: Path, held: contextlib.ExitStack) -> Inventory:
    if path.is_file() and path.name != checkpoints.META:
        items = {
            name: Item.odd(name, str(path), *entry)
            if isinstance(entry, Odd)
            else Item.holding(entry, name, str(path))
            for name, entry in pickles.entries(path).items()
        }
        return Inventory(str(path), "paddle parameters", items)
    folder = path if path.is_dir() else path.parent
    meta = checkpoints.read_meta(folder)
    if not meta.latest_model_dir:
        raise Error(f"{folder} holds no checkpoint: its {checkpoints.META} points to none.")
    _, tensors = checkpoints.read_tensors(folder, meta, None)
    inventory = Inventory.holding(str(folder), "paddle checkpoint", tensors)
    inventory.notes = {"step": meta.global_step, "epoch": meta.current_epoch}
    # A score of 0 is not written, and so cannot be told from none.
    if meta.best_score:
        inventory.notes["best_score"] = meta.best_score
    return inventory
