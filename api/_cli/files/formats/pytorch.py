"""What `torch.save` writes, read by the loader that runs none of a file's code."""

import contextlib
import functools
import pickle
import re
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from blobnet._cli.files.formats import npy
from blobnet.db.errors import CorruptDBError, Error, damage, warn
from blobnet.db.inspection.inventory import Inventory
from blobnet.db.state import paths
from blobnet.db.state.flattening import flatten


def read(path: Path, held: contextlib.ExitStack) -> Inventory:
    try:
        import torch
    except ImportError:
        raise Error(f"Reading {path} needs PyTorch. Run `pip install torch`.") from None
    is_zip = zipfile.is_zipfile(path)
    check_tensors = _checker(path, held) if is_zip else None
    try:
        state = torch.load(path, "cpu", weights_only=True, mmap=is_zip)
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
    inventory.notes, inventory.has_checksums = flat.notes, check_tensors is not None
    if check_tensors is not None:
        for name, item in inventory.items.items():
            checked = functools.partial(_checked, item.read, check_tensors)
            inventory.items[name] = item._replace(read=checked)
    return inventory


def _checker(path: Path, held: contextlib.ExitStack) -> Callable[[], CorruptDBError | None] | None:
    """PyTorch ignores its zip's CRCs. Check all but the tensors' now, and give a check of those."""
    with npy.blaming(str(path)):
        archive = held.enter_context(zipfile.ZipFile(path))
    members = archive.infolist()
    # `torch.serialization.set_crc32_options(False)` leaves them all zero.
    if not any(member.CRC for member in members):
        return None

    def fault_in(chosen: Iterable[zipfile.ZipInfo]) -> CorruptDBError | None:
        try:
            for member in chosen:
                with npy.blaming(str(path)), archive.open(member) as file:
                    npy.read_to_the_end(file)
        except CorruptDBError as error:
            return error
        return None

    tensors = dict.fromkeys(m for m in members if PurePosixPath(m.filename).parent.name == "data")
    if fault := fault_in(member for member in members if member not in tensors):
        raise fault
    return functools.cache(lambda: fault_in(tensors))


def _checked(read: Callable[[], Any], check: Callable[[], CorruptDBError | None]) -> Any:
    """The loader does not tell which member a tensor came from, so one bad CRC taints them all."""
    if fault := check():
        raise fault
    return read()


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
