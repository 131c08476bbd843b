"""Tells a run from its folder or its pattern."""

import collections
import os
import re
from typing import Any

from blobnet.db import drivers, locations
from blobnet.db.errors import CorruptDBError, Error, MissingDBError, listed
from blobnet.db.runs.series import Series as Series


def named(location: str) -> Series | None:
    """Give the run that a `Checkpointer` would find there, if it has any steps."""
    series = Series.at(location, None)
    return series if series.steps() else None


def inferred(folder: str) -> Series | None:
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


def _is_db(location: str) -> bool:
    """An empty file passes for a minidb, but is likelier a log or a marker."""
    is_empty = not locations.scheme(location) and os.path.isfile(location)
    is_empty = is_empty and not os.path.getsize(location)
    return not (is_empty or location.endswith(".abandoned")) and bool(drivers.recognize(location))


def _pattern(before: str, after: str, numbers: list[str]) -> str:
    widths = [len(number) for number in numbers if number != str(int(number))]
    conversion = f"%0{min(widths)}d" if widths else "%d"
    return before.replace("%", "%%") + conversion + after.replace("%", "%%")
