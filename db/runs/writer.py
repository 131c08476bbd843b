"""Writes a run's steps, one at a time: sets the old line aside, commits, and then prunes."""

import functools
from collections.abc import Callable
from typing import Any

from blobnet.db import storage
from blobnet.db.errors import Error, warn
from blobnet.db.groups import ALONE
from blobnet.db.records.chunking import Options
from blobnet.db.runs.retention import Retention
from blobnet.db.runs.series import Series, Step
from blobnet.db.state.flattening import Flat

_ABOUT_THE_RUN = {"score", "best_score", "higher_is_better"}


class RunWriter:
    def __init__(
        self,
        series: Series,
        retention: Retention | None,
        options: Options | Callable[[str], Options],
        *,
        reuse_unchanged: bool = False,
    ) -> None:
        self.series = series
        self._reuse_unchanged = reuse_unchanged
        # The damaged steps that a restore passed over.
        self.damaged: set[int] = set()
        # Until the next save: the step that was restored, and the first that training then reached.
        self._restored: int | None = None
        self._reached: int | None = None
        self._retention = retention
        self._options = options
        self._notes: dict[Step, dict[str, Any]] = {}

    def notes(self, step: Step) -> dict[str, Any] | None:
        """Give a step's notes, remembered: only this writer changes the run."""
        if step not in self._notes and (notes := step.notes()) is not None:
            self._notes[step] = {k: notes[k] for k in notes.keys() & _ABOUT_THE_RUN}
        return self._notes.get(step)

    def forget(self) -> None:
        self._notes.clear()

    def note_restored(self, number: int) -> None:
        self._restored, self._reached = number, None

    def note_reached(self, number: int) -> None:
        """A step that is not due can show a rollback too: the next due one may be past them all."""
        if self._restored is not None and self._reached is None and number >= self._restored:
            self._reached = number

    def old_line(self, new: Step) -> list[Step]:
        """Give the steps that a rollback to before `new` has left behind, oldest first."""
        steps = self.series.steps()
        earliest = new.number if self._reached is None else min(new.number, self._reached)
        if not steps or steps[-1].number < earliest:
            return []
        if self._restored is not None and self._restored <= new.number:
            return [
                step
                for step in steps
                if step.number > self._restored or (step.number == new.number and step != new)
            ]
        later = [step for step in steps if step.number >= new.number]
        # Saving the newest step again is no rollback, and just replaces it.
        return [] if later == [new] and new.number not in self.damaged else later

    def write(self, step: Step, flat: Flat) -> None:
        """Every rank of a sharded save calls this. Only the first looks after the run."""
        storage.write(
            step.location,
            self.series.db_type,
            flat,
            options=self._options,
            # Not sooner, so that a failed save leaves the run as it was.
            before_commit=functools.partial(self._abandon_old_line, step),
            previous=self._newest if self._reuse_unchanged else None,
        )
        self._restored = self._reached = None
        self._notes.pop(step, None)
        higher_is_better = flat.notes.get("higher_is_better", True)
        (flat.group or ALONE).first(lambda: self._prune(higher_is_better), "pruning")

    def _newest(self) -> str | None:
        whole = [step for step in self.series.steps() if step.number not in self.damaged]
        return whole[-1].location if whole else None

    def _abandon_old_line(self, new: Step) -> None:
        # Newest first: a crash then leaves a run that is merely shorter.
        for step in reversed(self.old_line(new)):
            self.series.abandon(step)
            self._notes.pop(step, None)
            self.damaged.discard(step.number)

    def _prune(self, higher_is_better: bool) -> None:
        if self._retention is None:
            return
        # What does not open as a db is neither counted nor deleted.
        whole = {
            step: notes
            for step in self.series.steps()
            if step.number not in self.damaged and (notes := self.notes(step)) is not None
        }
        scores = {step.number: notes.get("score") for step, notes in whole.items()}
        survivors = self._retention.survivors(scores, higher_is_better)
        for step in whole:
            if step.number not in survivors:
                try:
                    self.series.delete(step)
                except Error as error:
                    warn(f"{error} The step stays for now.")
                del self._notes[step]
