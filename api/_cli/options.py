"""The options and exit statuses that commands share."""

import os
from typing import Annotated, Any

import typer

from blobnet.db import drivers, locations
from blobnet.db.errors import Error

DAMAGE_OR_DIFFERENCE, MISTAKE = 1, 2

AsJSON = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]


def argument(metavar: str, about: str) -> Any:
    return typer.Argument(metavar=metavar, help=about, show_default=False)


def option(names: str, metavar: str, about: str, **limits: Any) -> Any:
    return typer.Option(*names.split(), metavar=metavar, help=about, show_default=False, **limits)


def refuse_existing(output: str, force: bool) -> None:
    is_url = locations.scheme(locations.checked(output))
    if not force and (drivers.recognize(output) if is_url else os.path.lexists(output)):
        raise Error(f"{output} exists. Pass --force to replace it.")
