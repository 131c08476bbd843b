"""Finds the newest step of a run that every rank can load."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

from blobnet.base.errors import CorruptDBError, Error, MissingDBError, NotADBError, warn
from blobnet.db import storage
from blobnet.db.foreign import table
from blobnet.db.foreign.specimen import Specimen
from blobnet.db.ranks.groups import Group
from blobnet.db.runs.plan import Step
from blobnet.db.runs.series import Series
from blobnet.db.storage import background
from blobnet.db.storage.requests import Ready, Request


class Found(NamedTuple):
    step: Step
    ready: Ready


def newest_whole(
    series: Series,
    number: int | None,
    request: Callable[[], Request],
    group: Group,
    damaged: set[Step],
    held: contextlib.ExitStack,
) -> Found | None:
    """Read step `number`, or the newest that is whole. Those passed over are added to `damaged`."""
    background.wait_for(series.folder)
    failures: dict[Step, Error] = {}

    def untried() -> list[Step]:
        return [step for step in _candidates(series, number) if step not in failures]

    doing = f"restoring {series}" if number is None else f"restoring step {number} of {series}"
    # Listed anew each time, since a writer may prune a step between the listing and the read.
    while steps := group.first(untried, doing):
        outcome = _read(step := steps[-1], request, group, held)
        if isinstance(outcome, Found):
            damaged.discard(step)
            return outcome
        if step not in group.first(series.steps, "restoring"):
            continue
        if number is not None:
            raise outcome
        failures[step] = outcome
        damaged.add(step)
        if len(steps) > 1:
            warn(f"Passing over step {step.number}. {outcome}")
    if failures:
        causes = "".join(f"\n  {error}" for error in failures.values())
        raise CorruptDBError(
            f"No step of {series} can be loaded:{causes}\n"
            "Bring back a whole copy, or move these away to start afresh."
        )
    if series.has_default_names and group.rank == 0:
        _warn_of_another_librarys_run(series.folder)
    return None


def _warn_of_another_librarys_run(folder: str) -> None:
    format = table.by_content(Specimen(folder))
    if format is not None and format not in (table.MODEL, table.RUN, table.PADDLE_HUB):
        warn(f"{folder} holds no steps, but is {format.what}, so training starts afresh.")


def _candidates(series: Series, number: int | None) -> list[Step]:
    steps = series.steps()
    chosen = [step for step in steps if number in (None, step.number)]
    if number is not None and not chosen:
        saved = [step.number for step in steps]
        raise MissingDBError(f"{series} has no step {number}. Its steps are {saved}.")
    return chosen


def _read(
    step: Step, request: Callable[[], Request], group: Group, held: contextlib.ExitStack
) -> Found | Error:
    """Damage that any rank meets is given to all, so that all fall back together."""
    found: list[Found] = []

    def attempt() -> Error | None:
        try:
            opener = functools.partial(storage.open_db, step.location, None)
            found.append(Found(step, storage.read(opener, request().prepare, own)))
        except (CorruptDBError, MissingDBError, NotADBError) as error:
            return error
        return None

    with contextlib.ExitStack() as own:
        if damage := next(filter(None, group.gather(attempt, "restoring")), None):
            return damage
        held.enter_context(own.pop_all())
    return found[0]
