"""A run's steps at one moment, each opened only when its facts are asked for."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from blobnet.base.errors import CorruptDBError, MissingDBError
from blobnet.db import drivers
from blobnet.db.records.db_reader import read_notes
from blobnet.db.runs.plan import Facts, Step


def notes_of(step: Step) -> dict[str, Any] | None:
    """Give a step's notes, or None if it is gone or too damaged to have any."""
    try:
        with drivers.open_reader(step.location) as reader:
            return read_notes(reader, step.location)
    except (CorruptDBError, MissingDBError):
        return None


def facts_in(notes: Mapping[str, Any]) -> Facts:
    scores = notes.get("score"), notes.get("best_score")
    return Facts(
        *scores, notes.get("higher_is_better", True), notes.get("sound", True), notes.get("nans")
    )


class StepIndex(Mapping[Step, Facts | None]):
    """`known` keeps what has been read, for a writer: nobody else changes its run."""

    def __init__(
        self, steps: list[Step], damaged: Collection[Step], known: dict[Step, Facts]
    ) -> None:
        self._steps, self._damaged, self._known = steps, damaged, known

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, step: Step) -> Facts | None:
        if step in self._damaged:
            return None
        if step not in self._known and (notes := notes_of(step)) is not None:
            self._known[step] = facts_in(notes)
        return self._known.get(step)
