"""What is due, kept, best and abandoned. These functions only decide; `owner.Run` acts.

A *line* is an unbroken course of training. A rollback, or a fresh start in a used folder, begins
a new one, and the old line's later steps are then abandoned: renamed, and never deleted.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias


class Step(NamedTuple):
    number: int
    location: str


class Facts(NamedTuple):
    """What a step says of itself and of its run."""

    score: float | None = None
    best_score: float | None = None
    higher_is_better: bool = True
    is_sound: bool = True
    # How many NaNs each array has, of those that have any. The first release did not count.
    nans: Mapping[str, int] | None = None


# A run's steps, oldest first. One that is damaged, or is no db, has no facts.
Listing: TypeAlias = Mapping[Step, Facts | None]


class Policy(NamedTuple):
    """As `Checkpointer`'s options."""

    every: int | None = 1
    every_seconds: float | None = None
    keep: int | None = None
    keep_best: int | None = None
    keep_every: int | None = None
    higher_is_better: bool | None = None


class Position(NamedTuple):
    """Where training stands: the last step that it told of, saved or not."""

    step: int
    score: float | None
    best_score: float | None
    higher_is_better: bool


class Line(NamedTuple):
    """Where training goes on from. Steps above `floor` are another line's."""

    position: Position
    floor: int
    # If so, those are abandoned at once. After a fresh start, they stay until there is a successor.
    is_rollback: bool


def ranked(scores: Mapping[int, float | None], higher_is_better: bool) -> list[int]:
    """Give the steps that have a score, best first. NaN never ranks, and the earlier wins a tie."""
    sign = -1 if higher_is_better else 1
    scored = ((sign * s, step) for step, s in scores.items() if s is not None and not math.isnan(s))
    return [step for _, step in sorted(scored)]


def is_scheduled(policy: Policy, step: int, waited: float) -> bool:
    """`waited` is the seconds since the last save."""
    is_multiple = policy.every is not None and step % policy.every == 0
    return is_multiple or (policy.every_seconds is not None and waited >= policy.every_seconds)


def advance(
    policy: Policy, position: Position, step: int, score: float | None
) -> tuple[Position, bool]:
    """Give the position at a step of the same line, and whether its score makes that step due."""
    _, before, best, higher_is_better = position
    # A last, forced save of the best step must not cost it its score, and so its place.
    score = before if score is None and step == position.step else score
    is_best = score is not None and ranked({0: best, 1: score}, higher_is_better)[:1] == [1]
    position = Position(step, score, score if is_best else best, higher_is_better)
    return position, is_best and bool(policy.keep_best)


def find_line(
    policy: Policy,
    listing: Listing,
    step: int,
    *,
    last: Position | None,
    floor: int | None,
    restored: Mapping[int, float | None],
    source: int | None,
) -> Line:
    """Tell which line `step` belongs to, at the start, after a restore, or on going backwards.

    Args:
        last: Where training stood before.
        floor: That line's floor, if it has saved nothing yet.
        restored: The steps that have been restored since, with their scores.
        source: The step that the state at hand was last saved as or restored from, if known.
    """
    newest = max((found.number for found in listing), default=-1)
    starts = {number: score for number, score in restored.items() if number <= step}
    if source in starts:
        # Other restores were only looks at old steps.
        starts = {source: starts[source]}
    elif last is not None and last.step <= step and (source is not None or not starts):
        starts, restored = {last.step: last.score}, {}
    base = max(starts, default=None)
    went_back = base in restored and (step <= newest or (last is not None and step < last.step))
    if went_back:
        floor = base
    elif base is None or base in restored:
        floor = None
    if floor is None:
        # Saving the newest step again is no rollback, and just replaces it.
        floor = step if step == newest else step - 1
    own = [found for found in listing if found.number <= floor]
    # Should the step itself have been pruned meanwhile, nothing would be left to resume from.
    is_rollback = went_back and floor < newest and any(found.number == floor for found in own)
    best, higher_is_better = _standing(policy, listing, own)
    at = step if base is None else base
    return Line(Position(at, starts.get(at), best, higher_is_better), floor, is_rollback)


def _standing(policy: Policy, listing: Listing, own: list[Step]) -> tuple[float | None, bool]:
    """Give a line's best score so far, and how it ranks scores."""
    newest = next(filter(None, (listing[step] for step in reversed(own))), Facts())
    if policy.higher_is_better in (None, newest.higher_is_better):
        return newest.best_score, newest.higher_is_better
    scores = {step.number: facts.score for step in own if (facts := listing[step])}
    best = ranked(scores, not newest.higher_is_better)[:1]
    return scores[best[0]] if best else None, not newest.higher_is_better


def old_line(listing: Listing, floor: int, new: Step | None = None) -> list[Step]:
    """Give the steps to abandon, newest first: a crash then leaves a run that is merely shorter.

    A step that `new` would replace goes with them if it is damaged, so that nothing is lost.
    """

    def is_displaced(step: Step) -> bool:
        return new is not None and step.number == new.number and not (step == new and listing[step])

    return [step for step in reversed(list(listing)) if step.number > floor or is_displaced(step)]


def best(listing: Listing, higher_is_better: bool | None) -> int | None:
    whole = {step.number: facts for step, facts in listing.items() if facts}
    if higher_is_better is None:
        higher_is_better = whole[max(whole)].higher_is_better if whole else True
    scores = {number: facts.score for number, facts in whole.items()}
    return next(iter(ranked(scores, higher_is_better)), None)


def last_sound(listing: Listing, steps: Iterable[Step]) -> Step | None:
    return next((s for s in reversed(list(steps)) if (x := listing[s]) and x.is_sound), None)


def gains(nans: Mapping[str, int], before: Mapping[str, int] | None) -> list[str]:
    """Give the arrays that have gained a NaN. With nothing `before`, any were there all along."""
    return [] if before is None else [n for n, count in nans.items() if count > before.get(n, 0)]


def surplus(policy: Policy, listing: Listing, higher_is_better: bool) -> list[Step]:
    """Give the steps to delete. What does not open as a db is neither counted nor deleted."""
    if policy.keep is None:
        return []
    whole = {step: facts for step, facts in listing.items() if facts}
    scores = {step.number: facts.score for step, facts in whole.items()}
    sound = {step.number: facts.score for step, facts in whole.items() if facts.is_sound}
    kept = {
        *sorted(scores)[-policy.keep :],
        *(number for number in scores if policy.keep_every and number % policy.keep_every == 0),
        *ranked(scores, higher_is_better)[: policy.keep_best or 0],
        # What a run writes as it diverges must not push out what it could go back to.
        *sorted(sound)[-1:],
        *ranked(sound, higher_is_better)[: bool(policy.keep_best)],
    }
    return [step for step in whole if step.number not in kept]
