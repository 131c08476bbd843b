"""Opens whatever is at a location as an inventory, by the table of formats."""

import contextlib
import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from blobnet.base import registry
from blobnet.base.errors import CorruptDBError, Error, MissingDBError
from blobnet.db import drivers, locations, storage
from blobnet.db.foreign import table
from blobnet.db.foreign.specimen import Specimen
from blobnet.db.records.inventory import Inventory
from blobnet.db.storage import background

_ATTEMPTS = 100


def module(name: str) -> ModuleType:
    """A format's reader is imported when it is met, since models take longer than a db to list."""
    return importlib.import_module(f"{registry.readers}.{name}")


def open_any(location: str, held: contextlib.ExitStack, db_type: str | None = None) -> Inventory:
    """A run stands for its newest step. Items can be read until `held` closes."""
    background.wait_for(location)
    if db_type is not None:
        return storage.open_db(location, db_type, held)
    reader = None if locations.scheme(location) else reader_for(location)
    if reader and not _is_cut_db(location):
        inventory = open_foreign(reader, location, held)
        inventory.raise_any_fault()
        require_tensors(inventory)
        return inventory
    try:
        return storage.open_db(location, None, held)
    except Error as error:
        # A web server cannot list a folder.
        is_listable = locations.scheme(location) not in ("http", "https")
        if is_listable and (newest := _open_newest_step(location, held, error)) is not None:
            return newest
        if not isinstance(error, CorruptDBError | MissingDBError):
            reader_for(location)
        raise


def _is_cut_db(location: str) -> bool:
    """A db may have any name, such as "model", and a few bytes of one show no other format."""
    with drivers.explaining("open", location):
        return Specimen(location).may_be_a_cut_db


def _open_newest_step(
    location: str, held: contextlib.ExitStack, as_a_db: Error
) -> Inventory | None:
    """`as_a_db` is why it did not open as one, and its class stands if it is no run either."""
    from blobnet.db.runs import discovery

    for _ in range(_ATTEMPTS):
        try:
            run = discovery.run_at(location)
        except Error as error:
            if isinstance(as_a_db, CorruptDBError):
                return None
            raise type(as_a_db)(str(error)) from error
        if run is None or not (steps := run.steps()):
            return None
        try:
            return storage.open_db(steps[-1].location, None, held)
        except (CorruptDBError, MissingDBError):
            # A writer may have pruned it since the listing.
            if steps[-1] in run.steps():
                raise
    return None


def open_foreign(
    reader: str, location: str, held: contextlib.ExitStack, **options: Any
) -> Inventory:
    with drivers.explaining("read", location):
        inventory: Inventory = module(reader).read(Path(location), held, **options)
    return inventory


def require_tensors(inventory: Inventory) -> None:
    """Refuse what can only be listed, lest it pass for an empty state."""
    if "graph_bytes" in inventory.facts:
        raise Error(f"{inventory.location} holds a graph whose tensors blobnet cannot read.")
    if inventory.format in ("net", "plan") and not inventory.items:
        raise Error(
            f"{inventory.location} is a {inventory.format} without parameters. "
            "Name its init net or db."
        )


def reader_for(location: str) -> str | None:
    """Give None for a db, for a run, and for what cannot be read."""
    if locations.scheme(location):
        named = table.by_name(Specimen.of_bytes(b"", location))
        if named and named.reader and "." in os.path.basename(location):
            raise Error(f"Cannot read {location}: only dbs are read from URLs. Download it first.")
        return None
    with drivers.explaining("open", location):
        if not os.path.exists(location):
            return table.MODEL.reader if os.path.isfile(f"{location}.pdmodel") else None
        specimen = Specimen(location)
        if specimen.starts_with_a_blob or drivers.recognize(location) not in (None, "minidb"):
            return None
        format = table.by_content(specimen)
        if format is None or (format is table.TEXT and table.by_name(specimen) is table.MODEL):
            format = None if specimen.has_traces_of_a_db else table.by_name(specimen)
    return format.reader if format else None
