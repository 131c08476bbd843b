"""Paddle's tensors in a file each, without a program: one such file, or a folder of them."""

import contextlib
from pathlib import Path

from blobnet._paddle import parameters
from blobnet.db.records.inventory import Inventory


def read(path: Path, held: contextlib.ExitStack) -> Inventory:
    folder, files = (path, sorted(path.rglob("[!.]*"))) if path.is_dir() else (path.parent, [path])
    names = dict.fromkeys(str(file.relative_to(folder)) for file in files if file.is_file())
    tensors = parameters.read(parameters.in_folder(folder, names))
    return Inventory.holding(str(path), "paddle parameters", tensors)
