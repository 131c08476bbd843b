"""The hand that changes a run's folder: it sets the old line aside, commits a step, and prunes."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Mapping

from blobnet.base.errors import Error, UnexpectedNaNError, listed
from blobnet.db import storage
from blobnet.db.drivers import local
from blobnet.db.ranks.groups import ALONE
from blobnet.db.records.chunker import ChunkOptions
from blobnet.db.runs import nans, plan
from blobnet.db.runs.plan import Facts, Policy, Step
from blobnet.db.runs.series import Series
from blobnet.db.runs.step_index import StepIndex, facts_in
from blobnet.db.shards.history import History
from blobnet.db.state.flat_state import Flat


class Writer:
    """Used by one thread at a time. Every rank calls `write`, but only the first keeps house.

    Args:
        holds_lock: Stay the run's one writer until `release`, and not only during each `write`.

    Attributes:
        floor: Until this line has committed a step: those above this are another line's.
        damaged: The steps that a restore passed over.
    """

    def __init__(
        self,
        series: Series,
        policy: Policy,
        options: ChunkOptions | Callable[[str], ChunkOptions],
        *,
        reuse_unchanged: bool = False,
        holds_lock: bool = True,
    ) -> None:
        self._series, self._policy, self._options = series, policy, options
        self._history, self.holds_lock = History() if reuse_unchanged else None, holds_lock
        self.floor: int | None = None
        self.damaged: set[Step] = set()
        self._known: dict[Step, Facts] = {}
        self._lock: contextlib.ExitStack | None = None
        self._had_nans: set[str] = set()
        self._has_diverged = False

    def claim(self) -> None:
        if self._lock is None:
            lock = contextlib.ExitStack()
            lock.enter_context(self._series.claim())
            self._lock = lock
            if self.holds_lock:
                self._known.clear()

    def release(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            lock.close()

    def write(self, step: Step, flat: Flat) -> list[Warning]:
        group = flat.group or ALONE
        try:
            group.first(self.claim, "saving")
            alarm, troubles = self._write_guessing(step, flat)
            self.floor, self._known[step] = None, facts_in(flat.notes)
            self.damaged.discard(step)
            troubles += group.first(lambda: self._prune(flat.notes["higher_is_better"]), "pruning")
        finally:
            if not self.holds_lock:
                self.release()
        warnings: list[Warning] = list(map(UserWarning, troubles))
        if alarm is not None and not self._has_diverged:
            self._has_diverged = True
            warnings.append(RuntimeWarning(alarm))
        return warnings

    def _write_guessing(self, step: Step, flat: Flat) -> tuple[str | None, list[str]]:
        """A step's notes come first, and a pass over the state to count its NaNs would cost 7%.

        So only the arrays that had any are counted, and the others are looked through as they are
        written. Rows that are reused are not written, but the last step has counted theirs.
        """
        inherited: Collection[str] | None = ()
        if self._history is not None:
            self._history.source, inherited = (flat.group or ALONE).first(self._newest, "saving")
        if inherited is not None:
            self._had_nans.update(inherited)
            counts = nans.in_state(flat, self._had_nans)
            with contextlib.suppress(UnexpectedNaNError):
                options = nans.refusing_others(self._options, self._had_nans)
                return self._write_counted(step, flat, counts, options)
        counts = nans.in_state(flat)
        self._had_nans.update(counts)
        return self._write_counted(step, flat, counts, self._options)

    def _write_counted(
        self,
        step: Step,
        flat: Flat,
        counts: Mapping[str, int],
        options: ChunkOptions | Callable[[str], ChunkOptions],
    ) -> tuple[str | None, list[str]]:
        floor = step.number if self.floor is None else self.floor
        alarm, floor = (flat.group or ALONE).first(
            lambda: self._judge(step, floor, flat, counts), "saving"
        )
        flat.notes.update(nans=counts, sound=alarm is None)
        self._known.pop(step, None)
        # A step may be a link into another run, which must stay as it is.
        with local.replacing_links():
            return alarm, storage.write(
                step.location,
                self._series.db_type,
                flat,
                options=options,
                # Not sooner, so that a failed save leaves the run as it was.
                before_commit=functools.partial(self.abandon, floor, step),
                history=self._history,
            )

    def listing(self) -> StepIndex:
        return StepIndex(
            self._series.steps(), self.damaged, {} if self._lock is None else self._known
        )

    def _judge(
        self, step: Step, floor: int, flat: Flat, counts: Mapping[str, int]
    ) -> tuple[str | None, int]:
        """Give the warning for a step that is not sound, and the floor for what it displaces."""
        has_bad_score = math.isnan(flat.notes["score"] or 0)
        if not (counts or has_bad_score):
            return None, floor
        listing = self.listing()
        own = [found for found in listing if found.number <= floor]
        sound = plan.last_sound(listing, own)
        gained = plan.gains(counts, self._nans_in(listing, sound, counts))
        if not (gained or has_bad_score):
            return None, floor
        cause = f"NaN has appeared in {listed(gained[:3])}" if gained else "its score is NaN"
        advice = "No earlier step is sound."
        if sound is not None and sound.number != step.number:
            way = (
                "give train from_step={}"
                if "store" in flat.notes
                else "call restore(state, step={})"
            )
            advice = (
                f"Step {sound.number} is the last sound one, and is kept. "
                f"To go back to it, {way.format(sound.number)}."
            )
        elif sound is not None and gained:
            # A handler's last save, say, under the number of the last step that succeeded.
            floor = step.number - 1
            advice = "The sound step of that number is kept, under a name that ends in .abandoned."
        return f"{self._series} may have diverged by step {step.number}: {cause}. {advice}", floor

    def _nans_in(
        self, listing: StepIndex, step: Step | None, names: Mapping[str, int]
    ) -> Mapping[str, int] | None:
        if step is None or (facts := listing[step]) is None:
            return None
        if facts.nans is not None:
            return facts.nans
        try:
            return nans.in_db(step.location, names)
        except Error:
            return {}

    def _newest(self) -> tuple[str | None, Collection[str] | None]:
        """Give the step that is likely nearest to the next, and its arrays with NaNs, if known."""
        whole = [step for step in self.listing() if step not in self.damaged]
        own = [step for step in whole if self.floor is None or step.number <= self.floor]
        if not whole:
            return None, ()
        newest = (own or whole)[-1]
        with contextlib.suppress(Error):
            if facts := StepIndex([newest], (), self._known if self.holds_lock else {})[newest]:
                return newest.location, facts.nans
        return newest.location, None

    def abandon(self, floor: int, new: Step | None = None) -> None:
        steps = plan.old_line(self.listing(), floor, new)
        for step in steps:
            self._known.pop(step, None)
        self._series.abandon(steps)
        self.damaged.difference_update(steps)

    def _prune(self, higher_is_better: bool) -> list[str]:
        """Give what went wrong. The step is durable, so none of that is a failure of its save."""
        if self._policy.keep is None:
            return []
        troubles: list[str] = []
        listing: dict[Step, Facts | None] = {}
        for step in (unread := self.listing()):
            try:
                listing[step] = unread[step]
            except Error as error:
                troubles.append(f"{error} It stays for now.")
        for step in plan.surplus(self._policy, listing, higher_is_better):
            self._known.pop(step, None)
            try:
                self._series.delete(step)
            except Error as error:
                troubles.append(f"{error} The step stays for now.")
        return troubles
