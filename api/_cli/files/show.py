"""`show`."""

from typing import Any

import numpy as np

from blobnet._cli import terminal, values, words
from blobnet._cli.files import sources, statistics
from blobnet.db.access import by_format, entries

_LONGEST_BAR = 40


def show(location: str, name: str, *, everything: bool, as_json: bool) -> None:
    with sources.opened(location) as inventory:
        by_format.require_tensors(inventory)
        item = entries.entry(inventory, name)
        value: Any = item.read()
    if entries.text_forms(inventory).get(name, "S")[0] != "S":
        value = entries.as_text(value, "O")
    report = {"path": inventory.location, **values.described(name, item)}
    if isinstance(value, np.ndarray) and statistics.is_numeric(value):
        report |= statistics.summary(value)
    if as_json:
        terminal.print_json(report | values.given(value, everything=everything))
        return
    terminal.say(f"{name}: {item}" + ("" if item.size is None else f", {words.size(item.size)}"))
    terminal.say(*values.spelled(value, everything=everything))
    if "histogram" in report and item.size:
        _print_summary(report)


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
