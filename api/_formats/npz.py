"""npz: a zip of npy files, each under a CRC."""

import contextlib
import functools
import zipfile
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from blobnet._formats import npy
from blobnet.base.errors import Error, damage
from blobnet.db.records.inventory import Inventory, Item

_SUFFIX = ".npy"
_LONGEST_NAME = 2**16 - 1 - len(_SUFFIX)


def read(path: Path, held: contextlib.ExitStack) -> Inventory:
    with npy.blaming(str(path)):
        archive = held.enter_context(zipfile.ZipFile(path))
    files: dict[str, tuple[npy.Opener, int]] = {}
    for member in archive.infolist():
        if not member.filename.endswith(_SUFFIX):
            raise Error(
                f"Cannot read {path}: the zip holds {member.filename!r}, which is no array."
            )
        if member.header_offset < 0:
            raise damage(str(path), "bytes are missing from its middle")
        opener = functools.partial(archive.open, member)
        files[member.filename.removesuffix(_SUFFIX)] = opener, member.file_size
    inventory = npy.inventory_of(path, "npz", files)
    inventory.has_checksums = True
    return inventory


def refusal(name: str, item: Item) -> str | None:
    encoded, path = name.encode(errors="replace"), PurePosixPath(name.replace("\\", "/"))
    # Whoever unzips the file takes the names for paths.
    leads_out = path.is_absolute() or ".." in path.parts
    if leads_out or "\0" in name or encoded.decode() != name or len(encoded) > _LONGEST_NAME:
        return "its name"
    return npy.refusal(name, item)


def write(inventory: Inventory, file: BinaryIO) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        npy.write_arrays(
            inventory, lambda name: archive.open(name + _SUFFIX, "w", force_zip64=True)
        )
