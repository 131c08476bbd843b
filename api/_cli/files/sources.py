"""Opens what a command was given. Unlike `blobnet.open`, it can get past damage."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blobnet._cli import terminal
from blobnet.base.errors import CorruptDBError, Error, MissingDBError, damage, printable
from blobnet.db import drivers, locations
from blobnet.db.access import by_format
from blobnet.db.foreign import refusals
from blobnet.db.foreign.specimen import Specimen
from blobnet.db.inspection.survey import open_tolerantly
from blobnet.db.records.inventory import Inventory
from blobnet.db.runs import discovery
from blobnet.db.runs.series import Series
from blobnet.db.storage import open_db


@contextlib.contextmanager
def opened(
    location: str, *, tolerant: bool = False, for_listing: bool = False, key: bytes | None = None
) -> Iterator[Inventory]:
    """A run stands for its newest step. If `tolerant`, damage is listed where it can be.

    `key` is for a pack, the only format that may be encrypted.
    """
    if run := run_at(location := locations.checked(location)):
        newest = run.steps()[-1]
        terminal.complain(f"Using step {newest.number}, the newest of {printable(run)}.")
        location = newest.location
    options: dict[str, Any] = {"packs": {"key": key}, "models": {"for_listing": for_listing}}
    with contextlib.ExitStack() as held:
        if reader := by_format.reader_for(location):
            inventory = by_format.open_foreign(reader, location, held, **options.get(reader, {}))
        elif not (_is_db(location) or (tolerant and os.path.isfile(location))):
            raise _nothing_at(location)
        else:
            inventory = (
                open_tolerantly(location, held) if tolerant else open_db(location, None, held)
            )
        # Reading the items settles the rest.
        if inventory.items is not None and not tolerant:
            inventory.raise_any_fault()
        yield inventory


def run_at(location: str) -> Series | None:
    return discovery.run_at(
        locations.checked(location), lambda: bool(by_format.reader_for(location))
    )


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


def stranger_at(location: str) -> str | None:
    """Say what is in a step's place, if that is whole and no checkpoint."""
    try:
        drivers.open_typed(location, None)[1].close()
    except (CorruptDBError, MissingDBError):
        pass
    except Error as error:
        return str(error)
    return None


def is_whole(steps: list[dict[str, Any]]) -> bool:
    """Judge the reports of a run's steps. Unless one is damaged, a stranger is a mistake."""
    failed = [step for step in steps if not step["ok"]]
    if failed and all("stranger" in step for step in failed):
        raise Error("\n".join(step["stranger"] for step in failed))
    return not failed
