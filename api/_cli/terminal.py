"""All that the commands print. What came from a file stays text, whatever it holds."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence


def printable(text: object) -> str:
    """Spell out the characters that a terminal would act on, or not show."""
    spelled = str(text)
    if spelled.isprintable():
        return spelled
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in spelled)


def complain(message: str) -> None:
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose title starts with ">" is aligned to the right. No cell is cut or wrapped."""
    from rich.cells import cell_len

    lines = [[title.lstrip(">") for title in columns], *(list(map(printable, r)) for r in rows)]
    widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        padded = []
        for cell, width, title in zip(line, widths, columns, strict=True):
            gap = " " * (width - cell_len(cell))
            padded.append(gap + cell if title.startswith(">") else cell + gap)
        print("  ".join(padded).rstrip())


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
