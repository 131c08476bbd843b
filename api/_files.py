"""Reading the files of a model."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from blobnet.base.errors import Error
from blobnet.db.foreign import refusals, table
from blobnet.db.foreign.specimen import Specimen


def read(path: Path) -> bytes:
    with opened(path) as file:
        return file.read()


@contextlib.contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        path = Path(os.path.expanduser(path))
        if path.exists() and not path.is_file():
            raise Error(f"Cannot read {path}: it is not a regular file. Check the path.")
        refusals.refuse_stand_ins(Specimen(str(path)))
        with path.open("rb") as file:
            yield file
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise Error(f"Cannot read {str(path)!r}: {cause}. Check the path.") from error


def refuse_other_formats(specimen: Specimen, *expected: table.Format) -> None:
    """Raise if this is known to be none of those. Where a net may be, so may any text."""
    format = table.by_content(specimen)
    may_be_a_net = format is table.TEXT and table.MODEL in expected
    if not (format is None or format in expected or may_be_a_net):
        raise refusals.refusal(specimen.location, format)


def inside(folder: Path, name: str) -> Path:
    """Give the file that a name found in a file stands for. It may not lead out of the folder."""
    parts = name.replace("\\", "/").split("/")
    if os.path.isabs(name) or ".." in parts or "\0" in name:
        raise Error(f"Cannot load {folder}: the name {name!r} leads outside that folder.")
    return folder / name
