"""`run`: checks all that it can before the first iteration, and then leaves the rest to `train`."""

import contextlib
import signal
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import typer

from blobnet._cli import terminal, words
from blobnet._cli.nets import results
from blobnet._cli.nets.job import Job
from blobnet.base.errors import Error, MissingBlobError, did_you_mean, warn
from blobnet.base.notebook import counted
from blobnet.db.records import codecs
from blobnet.db.runs.checkpointer import Checkpointer, Restored
from blobnet.runtime.proto.net_pb2 import PlanDef

_SECONDS_BETWEEN_SAVES = 60


class CheckpointOptions(NamedTuple):
    folder: str | None
    every: int | None
    keep: int | None

    def open(self, job: Job) -> contextlib.AbstractContextManager[Checkpointer | None]:
        if self.folder is None:
            if self.every or self.keep:
                raise Error("--every and --keep need a folder to save in. Add --checkpoint FOLDER.")
            return contextlib.nullcontext()
        if isinstance(job.program, PlanDef):
            warn(
                f"{job.path} is a plan, so it is saved only between whole runs of it. "
                "To resume from within, run its training net."
            )

        class FeedsWin(Checkpointer):
            def restore(self, *arguments: Any, **options: Any) -> Restored | None:
                found = super().restore(*arguments, **options)
                job.feed_again()
                return found

        seconds = None if self.every else _SECONDS_BETWEEN_SAVES
        return FeedsWin(self.folder, every=self.every, every_seconds=seconds, keep=self.keep)


class _Counter:
    def __init__(self, advance: Callable[[int], None]) -> None:
        self._advance = advance
        self.last = self.ran = 0

    def __call__(self, iteration: int) -> None:
        self._advance(iteration - self.last)
        self.last, self.ran = iteration, self.ran + 1


def run(
    job: Job,
    iterations: int,
    saving: CheckpointOptions,
    fetches: Sequence[str],
    output: str | None,
    *,
    force: bool,
    as_json: bool,
) -> None:
    shown = list(fetches) or job.outputs()
    target = results.target_at(output, force)
    results.check_room(target, shown)
    job.check(fetches)
    total = iterations if iterations > 1 else None
    with saving.open(job) as checkpoints, terminal.progress("Running", total) as advance:
        counter = _Counter(advance)
        job.iterate(iterations, checkpoints, counter)
        # With no iteration left to run, only the checkpoints tell how far the run has come.
        reached = counter.last or max(
            checkpoints.steps() if checkpoints else [], default=iterations
        )
    resumed_from = reached - counter.ran or None
    if reached < iterations:
        raise typer.Exit(128 + signal.SIGTERM)

    blobs = job.workspace.snapshot()
    if absent := [name for name in shown if name not in blobs]:
        if counter.ran and fetches:
            hint = did_you_mean(absent[0], blobs)
            raise MissingBlobError(f"The run did not make {words.some(absent)}.{hint}")
        problem = f"No iteration is left to run, and the run's state lacks {words.some(absent)}."
        if target is not None and (fetches or target.format == "npy"):
            raise Error(f"{problem} Raise --iterations past {reached:,}.")
        if fetches:
            warn(problem)
    if fetches or target is None or target.format == "npy":
        blobs = {name: blobs[name] for name in shown if name in blobs}
    else:
        blobs = {n: x for n, x in blobs.items() if isinstance(x, np.ndarray) or codecs.encode(x)}
    if not as_json:
        terminal.say(_summary(counter.ran, resumed_from))
    report = {"iterations": reached, "ran": counter.ran, "resumed_from": resumed_from}
    results.hand_over(blobs, target, as_json, report)


def _summary(ran: int, resumed_from: int | None) -> str:
    if resumed_from is None:
        return f"Ran {counted(ran, 'iteration')}."
    if not ran:
        return f"The run is already at iteration {resumed_from:,}. To go on, raise --iterations."
    return f"Resumed from iteration {resumed_from:,}, and ran {ran:,} more."
