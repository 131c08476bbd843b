"""Tells a run from its folder or its pattern."""

import collections
import os
import re
from collections.abc import Callable

from blobnet.base.errors import Error, listed
from blobnet.db import drivers, locations
from blobnet.db.runs.series import Series


def run_at(location: str, is_foreign: Callable[[], bool] = lambda: False) -> Series | None:
    """Give the run that a `Checkpointer` would find there, or one under another pattern."""
    with drivers.explaining("read", location):
        if (os.path.exists(location) and not os.path.isdir(location)) or drivers.recognize(
            location
        ):
            return None
        if (series := Series.at(location, None)).steps():
            return series
        return None if is_foreign() else _inferred(location)


def _inferred(folder: str) -> Series | None:
    """Give the run in a folder whose dbs are numbered under some pattern of their own."""
    names = drivers.at(folder, "minidb").list(folder)
    dbs = [name for name in names if _is_db(os.path.join(folder, name))]
    numbers: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    for name in dbs:
        # From the right, so that the last number counts where a lone db has several.
        for number in reversed(list(re.finditer(r"[0-9]+", name))):
            numbers[name[: number.start()], name[number.end() :]].append(number[0])
    patterns = sorted(numbers, key=lambda around: -len(numbers[around]))
    if not patterns or 2 * len(numbers[patterns[0]]) < len(dbs):
        return None
    texts = [_pattern(*around, numbers[around]) for around in patterns]
    if len(patterns) > 1 and len(numbers[patterns[1]]) > 1:
        raise Error(
            f"{folder} holds several runs. Name one by its pattern, such as "
            f"{listed(os.path.join(folder, text) for text in texts[:2])}."
        )
    return Series(folder, texts[0], None)


def _is_db(location: str) -> bool:
    """An empty file passes for a minidb, but is likelier a log or a marker."""
    is_empty = not locations.scheme(location) and os.path.isfile(location)
    is_empty = is_empty and not os.path.getsize(location)
    return not (is_empty or location.endswith(".abandoned")) and bool(drivers.recognize(location))


def _pattern(before: str, after: str, numbers: list[str]) -> str:
    widths = [len(number) for number in numbers if number != str(int(number))]
    conversion = f"%0{min(widths)}d" if widths else "%d"
    return before.replace("%", "%%") + conversion + after.replace("%", "%%")
