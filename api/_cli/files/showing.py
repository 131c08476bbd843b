"""`show`."""

import shutil
import sys
from typing import Any

import numpy as np

from blobnet._cli import terminal
from blobnet._cli.files import entries, formats, statistics, words
from blobnet.db import dtypes
from blobnet.db.dtypes import Tensor
from blobnet.db.records.headers import Content

# Without --all: how many elements or bytes are given, and how many are printed.
_GIVEN, _PRINTED = 1000, 200
_LONGEST_BAR = 40


def show(location: str, name: str, *, everything: bool, as_json: bool) -> None:
    with formats.opened(location) as inventory:
        formats.require_tensors(inventory)
        item = entries.entry(inventory, name)
        value: Any = item.read()
    if entries.text_forms(inventory).get(name, "S")[0] != "S":
        value = entries.as_text(value, "O")
    if isinstance(value, Content):
        value = value.data
    report = {"name": name, "type": item.type, "shape": item.shape, "bytes": item.size}
    if isinstance(value, np.ndarray) and statistics.is_numeric(value):
        report |= statistics.summary(value)
    if as_json:
        terminal.print_json(report | _given(value, sys.maxsize if everything else _GIVEN))
        return
    terminal.say(f"{name}: {item}" + ("" if item.size is None else f", {words.size(item.size)}"))
    if isinstance(value, np.ndarray):
        terminal.say(*_spelled(value, everything).split("\n"))
    else:
        terminal.say(words.value(value, sys.maxsize if everything else _GIVEN))
    if "histogram" in report and item.size:
        _print_summary(report)


def _given(value: Any, most: int) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        return {"values": value.flat[:most].tolist(), "truncated": value.size > most}
    if isinstance(value, bytes):
        return {"value": value[:most], "truncated": len(value) > most}
    return {"value": value, "truncated": False}


def _spelled(array: Tensor, everything: bool) -> str:
    formatter: Any = {"object": lambda x: words.value(x, sys.maxsize if everything else 60)}
    if array.dtype.name in dtypes.IN_ML_DTYPES:
        formatter = {"all": lambda x: f"{float(x):.4g}"}
    return np.array2string(
        array,
        max_line_width=shutil.get_terminal_size().columns,
        threshold=sys.maxsize if everything else _PRINTED,
        # The edges alone of many axes would fill the screen.
        edgeitems=3 if array.ndim < 3 else 2 if array.ndim == 3 else 1,
        formatter=formatter,
    )


def _print_summary(report: dict[str, Any]) -> None:
    terminal.say()
    if report["min"] is not None:
        figures = (f"{key} {words.number(report[key])}" for key in ("min", "max", "mean", "std"))
        terminal.say("  ".join(figures) + " (of magnitudes)" * report["type"].startswith("complex"))
    terminal.say(f"NaN {report['nan']:,}  infinite {report['inf']:,}  zero {report['zeros']:,}")
    if len(bins := report["histogram"]) > 1:
        fullest = max(each["count"] for each in bins)
        terminal.say()
        terminal.print_table(
            [">from", ">to", ">count", ""],
            (
                (
                    words.number(each["from"]),
                    words.number(each["to"]),
                    f"{each['count']:,}",
                    "#" * -(-_LONGEST_BAR * each["count"] // fullest),
                )
                for each in bins
            ),
        )
