"""Timing contestants against each other, and reporting their ratios."""

import dataclasses
import gc
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import rich.box
import rich.console
from rich.table import Table


@dataclasses.dataclass
class Contestant:
    """Only `run` is timed. `before` prepares each round, and `check` gets each round's result."""

    run: Callable[[], Any]
    before: Callable[[], object] = lambda: None
    check: Callable[[Any], object] = lambda result: None
    # For a peer in another process, whose `run` gives its own time in seconds.
    times_itself: bool = False

    def time(self) -> float:
        self.before()
        gc.collect()
        start = time.perf_counter()
        result = self.run()
        seconds = time.perf_counter() - start
        self.check(result)
        return float(result) if self.times_itself else seconds


@dataclasses.dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: float
    theirs: float
    ratio: float
    target: float | None
    unit: str = "ms"

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ratio > self.target


def against_limit(work: str, seconds: float, limit: float) -> Row:
    return Row(work, "the limit", seconds, limit, seconds / limit, 1.0, "s")


class Race:
    """Interleaved rounds after one of warming up. Each round starts with the next contestant."""

    def __init__(self, contestants: Mapping[str, Contestant], rounds: int = 15) -> None:
        self.times: dict[str, list[float]] = {name: [] for name in contestants}
        names = list(contestants)
        for contestant in contestants.values():
            contestant.time()
        for number in range(rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                self.times[name].append(contestants[name].time())

    def median(self, name: str) -> float:
        return statistics.median(self.times[name])

    def row(self, work: str, ours: str, peer: str, target: float | None = None) -> Row:
        """The ratio is the median of each round's own, so slow spells of the machine cancel."""
        pairs = zip(self.times[ours], self.times[peer], strict=True)
        ratio = statistics.median(mine / theirs for mine, theirs in pairs)
        return Row(work, peer, 1000 * self.median(ours), 1000 * self.median(peer), ratio, target)


def report(rows: Iterable[Row]) -> int:
    """Print the table, and give the exit status: 1 if any target is missed."""
    table = Table("Work", "Peer", box=rich.box.MARKDOWN)
    for heading in ("Ours", "Peer's", "Ratio", "Target"):
        table.add_column(heading, justify="right")
    missed = False
    for row in rows:
        target = "" if row.target is None else f"{row.target:g}{' MISSED' * row.missed}"
        figures = (
            f"{value:.{3 if value < 1 else 1}f} {row.unit}" for value in (row.ours, row.theirs)
        )
        table.add_row(row.work, row.peer, *figures, f"{row.ratio:.2f}", target)
        missed |= row.missed
    rich.console.Console(width=150).print(table)
    return int(missed)
