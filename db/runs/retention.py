"""Which steps stay. Pure functions of step numbers and scores."""

import math
from collections.abc import Mapping
from typing import NamedTuple


def ranked(scores: Mapping[int, float | None], higher_is_better: bool) -> list[int]:
    """Give the steps that have a score, best first. NaN never ranks, and the earlier wins a tie."""
    sign = -1 if higher_is_better else 1
    scored = ((sign * s, step) for step, s in scores.items() if s is not None and not math.isnan(s))
    return [step for _, step in sorted(scored)]


def beats(score: float | None, best: float | None, higher_is_better: bool) -> bool:
    return ranked({0: best, 1: score}, higher_is_better)[:1] == [1]


class Retention(NamedTuple):
    newest: int
    best: int | None = None
    every: int | None = None

    def survivors(self, scores: Mapping[int, float | None], higher_is_better: bool) -> set[int]:
        return {
            *sorted(scores)[-self.newest :],
            *ranked(scores, higher_is_better)[: self.best or 0],
            *(step for step in scores if self.every and step % self.every == 0),
        }
