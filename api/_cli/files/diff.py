"""`diff`."""

import math
from datetime import datetime, time
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from blobnet._cli import terminal, words
from blobnet._cli.files import sources, statistics
from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error, warn
from blobnet.base.notebook import counted
from blobnet.db.access import by_format, entries
from blobnet.db.records.inventory import Item


class Tolerance(NamedTuple):
    absolute: float
    # As a share of the magnitude of the second value.
    relative: float


class _Gap(NamedTuple):
    """How many elements differ, and by how much at most. NaN against a number has no size."""

    differing: int = 0
    largest: float | None = None
    nan_mismatches: int = 0


def diff(first: str, second: str, tolerance: Tolerance, as_json: bool) -> bool:
    """Tell whether the two are the same."""
    if not all(0 <= bound < math.inf for bound in tolerance):
        raise Error("A tolerance must be a finite number, 0 or more.")
    with sources.opened(first) as one, sources.opened(second) as other:
        for inventory in (one, other):
            by_format.require_tensors(inventory)
        old, new = entries.entries_of(one), entries.entries_of(other)
        # An npy's array is named only by its file.
        if "npy" in (one.format, other.format) and len(old) == len(new) == 1:
            new = dict(zip(old, new.values(), strict=True))
        shared = [name for name in old if name in new]
        odd = {
            name: None
            for name in shared
            if not old[name].is_readable and str(old[name]) == str(new[name])
        }
        shared = [name for name in shared if name not in odd]
        changes, gaps = [], []
        with terminal.progress("Comparing", sum(old[name].size or 0 for name in shared)) as advance:
            for name in shared:
                change = _change(old[name], new[name], tolerance)
                gaps += [change["largest"]] * (change["largest"] is not None)
                if change["differing"] or change["a"] != change["b"]:
                    changes.append({"name": name, **change})
                advance(old[name].size or 0)
    report = {
        "a": one.location,
        "b": other.location,
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
        "changed": changes,
        "unchanged": len(shared) - len(changes),
        "not_compared": list(odd),
        "largest": max(gaps, default=None),
    }
    if odd:
        warn(f"These cannot be read, and were not compared: {words.some(odd)}.")
    if as_json:
        terminal.print_json(report)
    else:
        _print(report, old, new)
    return not (changes or report["added"] or report["removed"])


def _change(old: Item, new: Item, tolerance: Tolerance) -> dict[str, Any]:
    are_alike = old.shape == new.shape and old.is_readable and new.is_readable
    gap = _gap(old.read(), new.read(), tolerance) if are_alike else _Gap()
    return {"a": str(old), "b": str(new), **gap._asdict()}


def _gap(a: Any, b: Any, tolerance: Tolerance) -> _Gap:
    if type(a) is int and type(b) is int:
        # Exact, whatever their size.
        allowed = Fraction(tolerance.absolute) + Fraction(tolerance.relative) * abs(b)
        return _Gap(int(abs(a - b) > allowed), abs(a - b))
    if type(a) is type(b) and type(a) in (list, tuple) and len(a) == len(b):
        return _total([_gap(*pair, tolerance) for pair in zip(a, b, strict=True)])
    if type(a) is type(b) and type(a) in (float, complex):
        a, b = np.array(a), np.array(b)
    if statistics.is_numeric(a) and statistics.is_numeric(b):
        pairs = zip(statistics.blocks(a), statistics.blocks(b), strict=True)
        return _total([_gap_of_numbers(*pair, tolerance) for pair in pairs])
    if isinstance(a, np.ndarray) and a.dtype == b.dtype:
        as_bytes = a.dtype if a.dtype == dtypes.STRING else np.dtype((np.void, a.itemsize))
        return _Gap(int(np.count_nonzero(a.ravel().view(as_bytes) != b.ravel().view(as_bytes))))
    if isinstance(a, Decimal | datetime | time | np.datetime64 | np.timedelta64):
        # To `==`, NaN differs from itself, and two time zones are alike.
        return _Gap(int(repr(a) != repr(b)))
    return _Gap() if isinstance(a, np.ndarray) else _Gap(int(type(a) is not type(b) or a != b))


def _total(gaps: list[_Gap]) -> _Gap:
    return _Gap(
        sum(gap.differing for gap in gaps),
        max((gap.largest for gap in gaps if gap.largest is not None), default=None),
        sum(gap.nan_mismatches for gap in gaps),
    )


@np.errstate(all="ignore")
def _gap_of_numbers(a: Tensor, b: Tensor, tolerance: Tolerance) -> _Gap:
    """NaN equals NaN, and no tolerance covers a NaN, an infinity or a bool."""
    if a.dtype == b.dtype == bool:
        return _Gap(int(np.count_nonzero(a != b)))
    if np.result_type(a, b).kind not in "iu" and "c" not in a.dtype.kind + b.dtype.kind:
        # A float64 would round integers beyond 2**53.
        wide = np.longdouble if a.dtype != b.dtype else a.dtype
        a, b = a.astype(wide, copy=False), b.astype(wide, copy=False)
    unequal = (a != b) & ~(np.isnan(a) & np.isnan(b))
    if not unequal.any():
        return _Gap(0, 0)
    a, b = a[unequal], b[unequal]
    if np.result_type(a, b).kind in "iu":
        # The subtraction may wrap, and is then still right when read as unsigned.
        gaps = np.maximum(a, b) - np.minimum(a, b)
        gaps = gaps.view(f"u{gaps.itemsize}")
    else:
        gaps = abs(a - b)
    allowed = tolerance.absolute + tolerance.relative * abs(b.astype(np.result_type(b, float)))
    is_close = (gaps <= allowed) & np.isfinite(a) & np.isfinite(b)
    sized = gaps[~np.isnan(gaps)]
    largest = (int if gaps.dtype.kind == "u" else float)(sized.max()) if sized.size else None
    return _Gap(len(gaps) - int(np.count_nonzero(is_close)), largest, len(gaps) - len(sized))


def _print(report: dict[str, Any], old: dict[str, Item], new: dict[str, Item]) -> None:
    rows = [("added", name, str(new[name]), "", "") for name in report["added"]]
    rows += [("removed", name, str(old[name]), "", "") for name in report["removed"]]
    for change in report["changed"]:
        name, a, b = change["name"], change["a"], change["b"]
        gap, details = words.number(change["largest"]), _details(change, old[name], new[name])
        rows.append(("changed", name, a if a == b else f"{a} -> {b}", gap, details))
    if rows:
        terminal.print_table(["", "name", "type", ">largest difference", ""], rows)
        terminal.say()
    counts = [f"{len(report[key]):,} {key}" for key in ("added", "removed", "changed")]
    said = f"{', '.join(counts)}, {report['unchanged']:,} unchanged."
    if not rows:
        within = ", within the tolerance" if report["largest"] else ""
        said = f"No differences in {counted(report['unchanged'], 'blob')}{within}."
    largest = f" The largest difference is {words.number(report['largest'])}."
    terminal.say(said + largest * bool(report["largest"]))


def _details(change: dict[str, Any], old: Item, new: Item) -> str:
    if entries.is_scalar(old) and entries.is_scalar(new):
        return f"{words.value(old.read(), 30)} -> {words.value(new.read(), 30)}"
    if old.shape is None or not change["differing"]:
        return ""
    nans = f", {change['nan_mismatches']:,} by NaN" * bool(change["nan_mismatches"])
    return f"{change['differing']:,} of {math.prod(old.shape):,} differ{nans}"
