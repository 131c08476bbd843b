"""Tells what is at a path, and opens it as an `Inventory`.

A format is a module here with a function `read(path, held)`, and a line in `_FORMATS`. If it can be
written, it also has `refusal(name, item)` and `write(inventory, file)`.
"""

import contextlib
import importlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from blobnet._cli import terminal
from blobnet._cli.files import runs
from blobnet.db import drivers, locations
from blobnet.db.drivers import minidb
from blobnet.db.errors import Error, MissingDBError, damage, printable
from blobnet.db.format import seal
from blobnet.db.inspection.inventory import Inventory
from blobnet.db.inspection.opening import open_db
from blobnet.db.records import headers


class _Format(NamedTuple):
    module: str
    # How its files start. This counts for more than a name, which is all that a damaged file has.
    start: bytes | None
    names: str
    # A name in a folder that shows the whole folder to be of this format.
    member: str | None = None


_FORMATS = [
    _Format("pytorch", rb"PK\x03\x04.{26,300}?data\.pkl|\x80.\x8a\x0al\xfc\x9cF", r".*\.pth?"),
    _Format("npz", rb"PK\x03\x04|PK\x05\x06", r".*\.npz"),
    _Format("npy", rb"\x93NUMPY", r".*\.npy"),
    _Format("safetensors", rb'.{4}\0{4}\{["}]', r".*\.safetensors"),
    _Format("packs", rb"packed_model", r".*\.lite"),
    _Format("paddle_checkpoints", None, r".*\.(pdparams|pdopt)|ckpt\.meta", r"ckpt\.meta"),
    _Format(
        "models",
        None,
        r".*\.(pb|pbtxt|prototxt|textproto|json|pdmodel|pdiparams|mge)|(__)?(model|params)(__)?",
        r"__model__|model|predict_net\.pb(txt)?|.*\.pdmodel",
    ),
]
_PADDLE_TENSOR = re.compile(rb"\0{16}.\0{3}\x08", re.DOTALL)
_START = 1024


def module(name: str) -> ModuleType:
    """Formats are imported when they are met, since models take longer than a db takes to list."""
    return importlib.import_module(f"{__name__}.{name}")


@contextlib.contextmanager
def opened(
    location: str, *, tolerant: bool = False, for_listing: bool = False, key: bytes | None = None
) -> Iterator[Inventory]:
    """A run stands for its newest step. If `tolerant`, damage is listed where it can be.

    `key` is for a pack, the only format that may be encrypted.
    """
    if run := run_at(location):
        newest = run.steps()[-1]
        terminal.complain(f"Using step {newest.number}, the newest of {printable(run)}.")
        location = newest.location
    options: dict[str, Any] = {"packs": {"key": key}, "models": {"for_listing": for_listing}}
    with contextlib.ExitStack() as held:
        with drivers.explaining("read", location):
            name = _format_of(location)
            if name is not None:
                inventory = module(name).read(Path(location), held, **options.get(name, {}))
            elif _is_db(location) or (tolerant and os.path.isfile(location)):
                inventory = open_db(location, held, tolerant=tolerant)
            else:
                raise _nothing_at(location)
        if not tolerant:
            inventory.raise_any_fault()
        yield inventory


def require_tensors(inventory: Inventory) -> None:
    """Refuse what only `ls` can say anything of, lest it pass for an empty state."""
    if "graph_bytes" in inventory.facts:
        raise Error(f"{inventory.location} holds a graph whose tensors blobnet cannot read.")
    if inventory.format in ("net", "plan") and not inventory.items:
        raise Error(
            f"{inventory.location} is a {inventory.format} without parameters. "
            "Name its init net or db."
        )


def run_at(location: str) -> runs.Series | None:
    with drivers.explaining("read", locations.checked(location)):
        is_file = os.path.exists(location) and not os.path.isdir(location)
        if is_file or drivers.recognize(location):
            return None
        return runs.named(location) or (None if _format_of(location) else runs.inferred(location))


def _format_of(location: str) -> str | None:
    """Give None for a db, and for what is nothing that we know."""
    name = os.path.basename(location).lower()
    by_name = next((f.module for f in _FORMATS if re.fullmatch(f.names, name, re.DOTALL)), None)
    if locations.scheme(location):
        if by_name and "." in name:
            raise Error(f"Cannot read {location}: only dbs are read from URLs. Download it first.")
        return None
    if os.path.isdir(location):
        return None if drivers.recognize(location) else _format_of_folder(location)
    if not os.path.isfile(location):
        return "models" if os.path.isfile(f"{location}.pdmodel") else None
    if starts_with_a_blob(location):
        return None
    start = _start_of(location)
    by_start = (f.module for f in _FORMATS if f.start and re.match(f.start, start, re.DOTALL))
    # Last, since a model's combined parameters start in the same way.
    return next(by_start, by_name) or ("paddle_tensors" if _PADDLE_TENSOR.match(start) else None)


def _format_of_folder(folder: str) -> str | None:
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    for format in _FORMATS:
        if format.member and any(re.fullmatch(format.member, name) for name in names):
            return format.module
    first = next(filter(os.path.isfile, (os.path.join(folder, name) for name in names)), None)
    return "paddle_tensors" if first and _PADDLE_TENSOR.match(_start_of(first)) else None


def starts_with_a_blob(path: str) -> bool:
    """This asks more than the driver does, for which many a net would pass as a minidb."""
    start = _start_of(path)
    key_size, size = (int.from_bytes(start[at : at + 4], "little") for at in (0, 4))
    first_fields = seal.START, bytes([headers.NAME])
    return min(key_size, size) > 0 and start.startswith(first_fields, minidb.FRAME + key_size)


def _start_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_START)


def _is_db(location: str) -> bool:
    """A file that is named as one counts, however damaged its start."""
    is_named = location.endswith(".minidb") and os.path.isfile(location)
    return is_named or drivers.recognize(location) is not None


def _nothing_at(location: str) -> Error:
    if not os.path.exists(location):
        return MissingDBError(f"There is nothing at {location}. Check the path.")
    if os.path.isdir(location) and Path(location).suffix[1:] in drivers.registered():
        return damage(location, "the folder has lost its files")
    if os.path.isdir(location):
        advice = "Name one of the files in it." if os.listdir(location) else "It is empty."
        return Error(f"The folder {location} is no db, run or model. {advice}")
    if not os.path.isfile(location):
        return Error(f"Cannot read {location}: it is not a regular file. Copy it into one.")
    return Error(
        f"{location} is not a db, a model, a pack, or a file of safetensors, NumPy or PyTorch. "
        "If it is a damaged db, try `blobnet verify`; a net needs the suffix .pb, .pbtxt or .json."
    )
