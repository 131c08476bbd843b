"""Lists the commands, and turns what they raise into a message and an exit status."""

import io
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from blobnet._cli import file_commands as files
from blobnet._cli import net_commands as nets
from blobnet._cli import terminal
from blobnet._cli.options import DAMAGE_OR_DIFFERENCE, MISTAKE
from blobnet.base.errors import CorruptDBError, Error

_COMMANDS: dict[str, Callable[..., None]] = {
    "ls": files.ls,
    "show": files.show,
    "verify": files.verify,
    "diff": files.diff,
    "convert": files.convert,
    "run": nets.run,
    "exec": nets.execute,
    "predict": nets.predict,
    "pack": nets.pack,
    "unpack": nets.unpack,
    "draw": nets.draw,
    "ops": nets.ops,
}

_ABOUT = """Look into checkpoints and models, check and convert them, and run nets.

The exit status is 0 for success, 1 for damage or a difference found, and 2 for a mistake in use.
"""


def _print_version(is_asked_for: bool) -> None:
    if is_asked_for:
        from importlib import metadata

        terminal.say(f"blobnet {metadata.version('blobnet')}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Show the version and exit.")


def _before_any_command(version: Annotated[bool, _VERSION] = False) -> None:
    """typer reads the options of `blobnet` itself off this signature."""


def _app() -> typer.Typer:
    app = typer.Typer(
        callback=_before_any_command,
        help=_ABOUT,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, command in _COMMANDS.items():
        # What follows a script's name is the script's, even --help.
        app.command(name, context_settings={"allow_interspersed_args": name != "exec"})(command)
    return app


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: terminal.complain(f"Warning: {message}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _app()(prog_name="blobnet")
    except (Error, OSError) as error:
        terminal.complain(f"Error: {error}")
        sys.exit(DAMAGE_OR_DIFFERENCE if isinstance(error, CorruptDBError) else MISTAKE)
    except MemoryError as error:
        terminal.complain(f"Error: There is not enough memory. {error}")
        sys.exit(MISTAKE)
    except RecursionError:
        terminal.complain("Error: The input nests too deeply to be followed. Flatten it.")
        sys.exit(MISTAKE)
