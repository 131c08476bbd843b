"""What `torch.save` writes, read without PyTorch, and without running any of a file's code."""

import contextlib
import functools
import os
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from blobnet._formats import npy
from blobnet.base.errors import Error, listed, warn
from blobnet.db.foreign import torch_files
from blobnet.db.foreign.pickle_limits import Allowance
from blobnet.db.foreign.pickled_values import Odd
from blobnet.db.foreign.torch_states import TorchState, View
from blobnet.db.records.inventory import Inventory, Item
from blobnet.db.state import paths, subtrees
from blobnet.db.state.flat_state import flatten


def read(path: Path, held: contextlib.ExitStack) -> Inventory:
    location, stream = str(path), held.enter_context(path.open("rb"))
    allowance = Allowance(location, os.fstat(stream.fileno()).st_size)
    with npy.blaming(location):
        if stream.peek(2).startswith(b"PK"):
            file = torch_files.from_zip(held.enter_context(zipfile.ZipFile(stream)), allowance)
        else:
            file = torch_files.from_stream(stream, allowance)
        stored = TorchState(file, allowance)
    state = stored.state
    if isinstance(state, Odd) and state.shape is None:
        raise Error(
            f"Cannot read {path}: it holds one object, of the kind {state.kind!r:.200}, which "
            "could run code, and was not loaded. Save only tensors and plain values: a state_dict."
        )
    if names := [paths.as_name(each) for each in stored.spelled]:
        warn(
            f"Only PyTorch has types for these, which are taken as text: {listed(names[:5]):.400}."
        )
    stand_ins = _StandIns()
    flat = flatten(
        stand_ins.put({path.stem: state} if isinstance(state, View | Odd) else state), "a db"
    )
    items, tensors = {}, set()
    for name, blob in flat.blobs.items():
        entry = stand_ins.entries.get(id(blob))
        items[name] = (
            Item.holding(blob, name, location)
            if entry is None
            else _item(stored, entry, name, location)
        )
        tensors.update([name] * isinstance(entry, View))
    tensors.update(
        alias for alias, name in flat.notes.get("aliases", {}).items() if name in tensors
    )
    # A mapping of nothing but arrays is given no tree.
    tree = flat.notes.get("tree") or [subtrees.flat(items)]
    notes = flat.notes | {"tree": [_marked(tree[0], tensors)]}
    return Inventory(location, "pytorch", items, notes, file.has_checksums)


def _item(stored: TorchState, entry: View | Odd, name: str, location: str) -> Item:
    def guarded(work: Callable[[Any], Any], view: View | None) -> Any:
        with npy.blaming(location, name):
            return work(view)

    if isinstance(entry, Odd):
        check = functools.partial(guarded, stored.check, None)
        return Item.odd(name, location, entry.kind, entry.shape, check=check)
    item = Item.tensor(entry.dtype, entry.shape, functools.partial(guarded, stored.read, entry))
    return item._replace(check=functools.partial(guarded, stored.check, entry))


class _StandIns:
    """Arrays that take the entries' places while a state is given its names, tree and ties."""

    def __init__(self) -> None:
        self.entries: dict[int, View | Odd] = {}
        self._arrays: dict[object, Any] = {}

    def put(self, value: Any) -> Any:
        if isinstance(value, View | Odd):
            is_tied = isinstance(value, View) and 0 not in value.shape
            array = self._arrays.setdefault(value if is_tied else object(), np.empty(1, np.uint8))
            self.entries[id(array)] = value
            return array
        if isinstance(value, list | tuple):
            return type(value)(map(self.put, value))
        if isinstance(value, dict):
            for mapping in (value, getattr(value, "__dict__", {})):
                for key in mapping:
                    mapping[key] = self.put(mapping[key])
        return value


def _marked(node: Any, tensors: Collection[str]) -> Any:
    """Say in the tree which arrays were PyTorch's, so that a load gives them back as such."""
    match node:
        case ["blob", str(name)] if name in tensors:
            return ["torch", name]
        case list():
            return [_marked(child, tensors) for child in node]
    return node
