"""All that the commands print. What came from a file stays text, whatever it holds."""

import contextlib
import io
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath

from blobnet.base.errors import printable

# Python refuses to write very long decimal numbers.
_MOST_DECIMAL_BITS = 10_000


def complain(message: str) -> None:
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def say(*lines: object) -> None:
    """Print each as one line; or an empty line, if there are none."""
    _write("\n".join(map(printable, lines)))


def print_document(text: str) -> None:
    """Print what a program will read: in UTF-8, whatever the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    _write(text.removesuffix("\n"))


def print_json(report: object) -> None:
    _write(json.dumps(_as_json(report), indent=2, allow_nan=False))


def _as_json(value: object) -> object:
    """What JSON lacks becomes text: "NaN", "Infinity", "-Infinity", "1+2j", and bytes."""
    match value:
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case int() if value.bit_length() > _MOST_DECIMAL_BITS:
            return hex(value)
        case None | bool() | int() | float() | str():
            return value
        case bytes():
            return value.decode(errors="backslashreplace")
        case Mapping():
            return {key: _as_json(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_as_json, value))
        case range() | slice() | PurePath():
            return str(value)
        case set() | frozenset():
            return sorted(map(_as_json, value), key=repr)
    return str(value).strip("()")


def _write(text: str) -> None:
    """If the reader has left, as `head` does, the command still ends with its own status."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose title starts with ">" is aligned to the right. No cell is cut or wrapped."""
    from rich.cells import cell_len

    lines = [[title.lstrip(">") for title in columns], *(list(map(printable, r)) for r in rows)]
    widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]
    spaced = []
    for line in lines:
        padded = []
        for cell, width, title in zip(line, widths, columns, strict=True):
            gap = " " * (width - cell_len(cell))
            padded.append(gap + cell if title.startswith(">") else cell + gap)
        spaced.append("  ".join(padded).rstrip())
    _write("\n".join(spaced))


@contextlib.contextmanager
def progress(doing: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Give a function that advances a bar. The bar shows only if nothing goes to a pipe."""
    if not (sys.stdout.isatty() and sys.stderr.isatty()):
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(printable(doing)), total=total)
        yield lambda amount: bar.advance(task, amount)
