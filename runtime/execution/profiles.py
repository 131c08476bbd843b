"""Where a net's time goes, operator by operator."""

import collections
import dataclasses
import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from blobnet.base.errors import listed
from blobnet.db import locations
from blobnet.db.drivers import explaining
from blobnet.runtime.execution.executor import BoundNet, rounds_of


@dataclasses.dataclass
class OperatorProfile:
    """One operator's totals in a `Profile`.

    Attributes:
        position: Its index in the net.
        type: Its type, such as "FC".
        outputs: The names of its output blobs.
        calls: How many times it ran.
        seconds: The total time of those runs.
        bytes: The total size of the tensors that it read and wrote.
    """

    position: int
    type: str
    outputs: tuple[str, ...]
    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0


class _Event(NamedTuple):
    operator: OperatorProfile
    start: float
    seconds: float
    bytes: int


class Profile:
    """The timings that `Workspace.profile` returns. It prints as tables, slowest operator first.

    Attributes:
        operators: An `OperatorProfile` for each operator, in the net's order.
    """

    def __init__(self, operators: list[OperatorProfile], events: list[_Event]) -> None:
        self.operators = operators
        self._events = events

    @property
    def by_type(self) -> dict[str, float]:
        """The total seconds for each type of operator, as a dict ordered from the slowest."""
        totals: dict[str, float] = collections.defaultdict(float)
        for op in self.operators:
            totals[op.type] += op.seconds
        return dict(sorted(totals.items(), key=lambda total: -total[1]))

    def __repr__(self) -> str:
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        figures = (Column(title, justify="right") for title in ("Calls", "ms", "Share", "MB"))
        table = Table("#", "Operator", "Outputs", *figures, box=None)
        whole = sum(op.seconds for op in self.operators) or 1
        for op in sorted(self.operators, key=lambda op: -op.seconds):
            cells = op.position, op.type, listed(op.outputs), op.calls
            times = f"{1e3 * op.seconds:.3f}", f"{op.seconds / whole:.1%}", f"{op.bytes / 1e6:.3f}"
            table.add_row(*(Text(str(cell)) for cell in (*cells, *times)))
        totals = Table("Type", *(Column(x, justify="right") for x in ("ms", "Share")), box=None)
        for name, seconds in self.by_type.items():
            totals.add_row(Text(name), f"{1e3 * seconds:.3f}", f"{seconds / whole:.1%}")
        console = Console(width=120, color_system=None)
        with console.capture() as printed:
            console.print(table, "", totals)
        return printed.get()

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write every operator call to `path` as a JSON trace, for Perfetto or chrome://tracing."""
        events = [
            {
                "name": event.operator.type,
                "ph": "X",
                "ts": 1e6 * event.start,
                "dur": 1e6 * event.seconds,
                "pid": os.getpid(),
                "tid": 0,
                "args": {"outputs": event.operator.outputs, "bytes": event.bytes},
            }
            for event in self._events
        ]
        target = locations.checked(path)
        with explaining("write", target):
            Path(target).write_text(json.dumps({"traceEvents": events}))


def measure(net: BoundNet, iterations: int) -> Profile:
    totals = [
        OperatorProfile(position, bound.schema.name, bound.context.outputs)
        for position, bound in enumerate(net.ops)
    ]
    events = []
    origin = time.perf_counter()
    for _ in rounds_of(iterations):
        for total, bound in zip(totals, net.ops, strict=True):
            start = time.perf_counter()
            net.run_range(total.position, total.position + 1)
            seconds = time.perf_counter() - start
            size = sum(getattr(blob.value, "nbytes", 0) for blob in (*bound.inputs, *bound.outputs))
            total.calls += 1
            total.seconds += seconds
            total.bytes += size
            events.append(_Event(total, start - origin, seconds, size))
    return Profile(totals, events)
