"""The options and exit statuses that commands share."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from blobnet import _files
from blobnet.base.errors import Error
from blobnet.db import drivers, locations

DAMAGE_OR_DIFFERENCE, MISTAKE = 1, 2


def argument(metavar: str, about: str) -> Any:
    return typer.Argument(metavar=metavar, help=about, show_default=False)


def option(names: str, metavar: str, about: str, **limits: Any) -> Any:
    return typer.Option(*names.split(), metavar=metavar, help=about, show_default=False, **limits)


AsJSON = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
Output = Annotated[str | None, option("--output -o", "OUT", "Another way to give OUT.")]
KeyFile = Annotated[
    str | None, option("--key-file", "FILE", "Holds the 32 bytes of an encrypted pack's own key.")
]


def key_in(key_file: str | None) -> bytes | None:
    return None if key_file is None else _files.read(Path(key_file))


def the_output(*spellings: str | None) -> str:
    given = [output for output in spellings if output is not None]
    if len(given) != 1:
        raise Error("Name one output: as the last argument, or after --output.")
    return given[0]


def refuse_existing(output: str, force: bool) -> None:
    is_url = locations.scheme(locations.checked(output))
    if not force and (drivers.recognize(output) if is_url else os.path.lexists(output)):
        raise Error(f"{output} exists. Pass --force to replace it.")
