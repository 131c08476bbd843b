"""A bar with the speed and the loss, on a terminal."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from blobnet.runtime.blob_map import cells_of
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.workspace import Workspace

_SEED = "_autogen_grad"
_SECONDS_BETWEEN_UPDATES = 0.1


@contextlib.contextmanager
def shown(
    net: NetDef, workspace: Workspace, done: int, until: int, *, is_wanted: bool
) -> Iterator[Callable[[int], None]]:
    """Give what is to be told of each step that has been taken."""
    if not (is_wanted and done < until and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda step: None
        return
    from rich import console, progress

    # A backward pass starts from the loss.
    seeds = (name for op in net.op for name in op.output if name.endswith(_SEED))
    loss = cells_of(workspace)[next(seeds, "loss").removesuffix(_SEED)]
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    # What is printed goes above the bar, unless it is meant for a file.
    how = {"console": console.Console(stderr=True), "redirect_stdout": sys.stdout.isatty()}
    with progress.Progress(*columns, **how) as bar:  # type: ignore[arg-type]
        task, due = bar.add_task("", total=until, completed=done), 0.0

        def tell(step: int) -> None:
            nonlocal due
            if (now := time.monotonic()) < due and step < until:
                return
            due, speed, value = now + _SECONDS_BETWEEN_UPDATES, bar.tasks[0].speed, loss.value
            figures = [f"{speed:,.{0 if speed >= 100 else 2}f} steps/s"] if speed else []
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size:
                figures.append(f"loss {value.mean():.4g}")
            bar.update(task, completed=step, description="  ".join(figures))

        yield tell
