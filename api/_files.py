"""Reading the files of a model, whole."""

import os
from pathlib import Path

from blobnet.db.errors import Error


def read(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise Error(f"Cannot read {path}: it is not a regular file. Check the path.")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise Error(f"Cannot read {str(path)!r}: {cause}. Check the path.") from error


def inside(folder: Path, name: str) -> Path:
    """Give the file that a name found in a file stands for. It may not lead out of the folder."""
    parts = name.replace("\\", "/").split("/")
    if os.path.isabs(name) or ".." in parts or "\0" in name:
        raise Error(f"Cannot load {folder}: the name {name!r} leads outside that folder.")
    return folder / name
