"""Ending a training before its last step."""

from collections.abc import MutableMapping
from typing import Any

from blobnet.db.runs import plan


class Stop(Exception):
    """Raise this in `train`'s `after_step` to save the current step and stop training.

    Args:
        score: The step's score, which `after_step` would otherwise have returned. It is kept as the
            attribute `score`.
    """

    def __init__(self, score: float | None = None) -> None:
        super().__init__(score)
        self.score = score


class Patience:
    """Counts the scores since the best one, in `notes`, which the run's checkpoints hold."""

    def __init__(self, limit: int, higher_is_better: bool, notes: MutableMapping[str, Any]) -> None:
        self._limit, self._higher_is_better, self._notes = limit, higher_is_better, notes

    def count(self, score: float) -> None:
        scores = {0: self._notes.get("best"), 1: score}
        if plan.ranked(scores, self._higher_is_better)[:1] == [1]:
            self._notes.update(best=score, since_best=0)
        else:
            self._notes["since_best"] = self._notes.get("since_best", 0) + 1

    @property
    def has_run_out(self) -> bool:
        return bool(self._notes.get("since_best", 0) >= self._limit)
