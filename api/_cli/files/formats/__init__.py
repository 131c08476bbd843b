"""Opens whatever is at a path as an `Inventory`.

A format's reader is a module here with a function `read(path, held)`, which `db/foreign/table.py`
names. If it can be written, it also has `refusal(name, item)` and `write(inventory, file)`.
"""

import contextlib
import importlib
import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from blobnet._cli import terminal
from blobnet._cli.files import runs
from blobnet.db import drivers, locations
from blobnet.db.errors import Error, MissingDBError, damage, printable
from blobnet.db.foreign import refusals, table
from blobnet.db.foreign.specimen import Specimen
from blobnet.db.inspection.inventory import Inventory
from blobnet.db.inspection.opening import open_db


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
            name = reader_for(location)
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
        return runs.named(location) or (None if reader_for(location) else runs.inferred(location))


def reader_for(location: str) -> str | None:
    """Give None for a db, and for what cannot be read."""
    if locations.scheme(location):
        named = table.by_name(Specimen.of_bytes(b"", location))
        if named and named.reader and "." in os.path.basename(location):
            raise Error(f"Cannot read {location}: only dbs are read from URLs. Download it first.")
        return None
    if not os.path.exists(location):
        return table.MODEL.reader if os.path.isfile(f"{location}.pdmodel") else None
    if drivers.recognize(location) not in (None, "minidb"):
        return None
    specimen = Specimen(location)
    format = table.by_content(specimen)
    if format is None or (format is table.TEXT and table.by_name(specimen) is table.MODEL):
        format = table.by_name(specimen)
    return format.reader if format else None


def _is_db(location: str) -> bool:
    """A file that is named as one counts, however damaged its start."""
    is_named = location.endswith(".minidb") and os.path.isfile(location)
    return is_named or drivers.recognize(location) is not None


def _nothing_at(location: str) -> Error:
    refusals.refuse(Specimen(location))
    if not os.path.exists(location):
        return MissingDBError(f"There is nothing at {location}. Check the path.")
    if os.path.isdir(location) and Path(location).suffix[1:] in drivers.registered():
        return damage(location, "the folder has lost its files")
    if os.path.isdir(location):
        advice = "It has lost its files." if os.listdir(location) else "It is empty."
        return Error(f"The folder {location} is no db, run or model. {advice}")
    if not os.path.isfile(location):
        return Error(f"Cannot read {location}: it is not a regular file. Copy it into one.")
    return Error(
        f"{location} is not a db, a model, a pack, or a file of safetensors, NumPy or PyTorch. "
        "If it is a damaged db, try `blobnet verify`; a net needs the suffix .pb, .pbtxt or .json."
    )
