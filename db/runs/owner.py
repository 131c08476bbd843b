"""The one owner of a run. It carries out `plan`, for `Checkpointer`, `train` and the operator."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from blobnet.db import interrupts, storage
from blobnet.db.drivers import local
from blobnet.db.errors import Error, listed
from blobnet.db.groups import ALONE, Communicator, Group
from blobnet.db.records.chunking import Options
from blobnet.db.runs import nans, plan
from blobnet.db.runs.listing import Listing, facts_in
from blobnet.db.runs.plan import Facts, Policy, Position, Step
from blobnet.db.runs.series import Series
from blobnet.db.runs.sources import Sources
from blobnet.db.state.flattening import Flat
from blobnet.db.storage.background import Saver


class Call(NamedTuple):
    """What a shell says of a step."""

    step: int
    epoch: int | None = None
    score: float | None = None
    is_forced: bool = False
    # The process is about to end, so the step is saved and waited for.
    is_last: bool = False


class Subject(Protocol):
    """What is to be saved."""

    @property
    def state(self) -> Any: ...

    def flatten(self, location: str, ranks: Group | None) -> Flat: ...

    def rehearse(self, location: str, ranks: Group | None) -> None:
        """Raise if it could not be saved."""


class _Report(NamedTuple):
    """What each rank tells the others of a step."""

    call: Call
    is_in_doubt: bool


class Run:
    """Every rank of a sharded run makes the same calls. Only the first touches the folder.

    Args:
        holds_lock: Stay the run's writer until `close`, and not only during each save.
    """

    def __init__(
        self,
        series: Series,
        policy: Policy,
        options: Options | Callable[[str], Options],
        *,
        background: bool,
        communicator: Communicator | None = None,
        reuse_unchanged: bool = False,
        holds_lock: bool = True,
    ) -> None:
        self.series, self._policy, self._options = series, policy, options
        self._background, self._communicator = background, communicator
        self._reuse_unchanged, self._holds_lock = reuse_unchanged, holds_lock
        # The steps that a restore passed over.
        self.damaged: set[Step] = set()
        self._known: dict[Step, Facts] = {}
        self._lock: contextlib.ExitStack | None = None
        self._saver = Saver()
        self._saved_at = time.monotonic()
        self._position: Position | None = None
        self._floor: int | None = None
        # Whether the line has to be found from the listing, as after a restore or a failure.
        self._is_in_doubt = True
        self._restored: dict[int, float | None] = {}
        self._sources = Sources()
        self._is_rehearsed = self._has_diverged = False

    @functools.cached_property
    def ranks(self) -> Group | None:
        """The ranks that write the run, if it is sharded."""
        return storage.group_for(self.series.db_type, self._communicator)

    @functools.cached_property
    def group(self) -> Group:
        return self.ranks or ALONE

    def reach(self, step: int, ask: Callable[[], Call], subject: Subject) -> tuple[Call, bool]:
        """Save a step if it is due. Give the call that the ranks agreed on, and whether it was."""
        call, is_in_doubt = self._agree(step, ask)
        if is_in_doubt or self._position is None:
            self._position = self._find_line(call.step, subject)
        position, is_new_best = plan.advance(self._policy, self._position, call.step, call.score)
        if is_due := call.is_forced or call.is_last or is_new_best:
            self._save(call, position, subject)
        self._position = position
        return call, is_due

    def note_restored(self, step: int, score: float | None, into: Any) -> None:
        self._restored[step], self._is_in_doubt = score, True
        self._sources.note(into, step)

    def wait(self) -> None:
        """Return once the last save is durable, or raise its failure."""
        try:
            self._saver.wait()
        except BaseException:
            # Its score was counted as the best, and the step may not be there.
            self._is_in_doubt = True
            raise

    def poll(self) -> None:
        """Raise the failure of a save that has ended, without waiting for one that has not."""
        if self._saver.has_ended:
            self.wait()

    def close(self) -> None:
        """Wait for the last save, then give up the run and the memory kept for copies."""
        try:
            self.wait()
        finally:
            # If the wait was interrupted, the save still needs its lock.
            if self._saver.is_idle:
                self._saver, self._is_in_doubt = Saver(), True
                self._release()

    def steps(self) -> list[Step]:
        self._saver.join()
        return self.series.steps()

    def best(self) -> int | None:
        while True:
            steps = self.steps()
            listing = dict(Listing(steps, self.damaged, {}))
            # A writer may have pruned a step since the listing, for one that is better.
            if None not in listing.values() or self.series.steps() == steps:
                return plan.best(listing, self._policy.higher_is_better)

    # On the caller's thread

    def _agree(self, step: int, ask: Callable[[], Call]) -> _Report:
        """A step is due if it is on any rank. The first rank that gives a value decides it."""

        def report() -> _Report:
            self.poll()
            call = ask()
            if plan.is_scheduled(self._policy, call.step, time.monotonic() - self._saved_at):
                call = call._replace(is_forced=True)
            is_behind = self._position is None or call.step < self._position.step
            return _Report(call, self._is_in_doubt or is_behind)

        try:
            reports = self.group.gather(report, f"saving step {step}")
        except Error:
            # Every rank has its own copy of a save's failure, which must not come up again later.
            self.wait()
            raise
        if len(reports) == 1:
            return reports[0]
        calls, doubts = zip(*reports, strict=True)
        steps, epochs, scores, forced, last = zip(*calls, strict=True)
        epoch, score = (next((x for x in xs if x is not None), None) for xs in (epochs, scores))
        return _Report(Call(steps[0], epoch, score, any(forced), any(last)), any(doubts))

    def _find_line(self, step: int, subject: Subject) -> Position:
        self.group.each(self.wait, "saving")
        if not self._is_rehearsed:
            location = self.series.new_step(step).location
            self.group.each(lambda: subject.rehearse(location, self.ranks), "saving")
            self._is_rehearsed = True

        def find() -> plan.Line:
            line = plan.find_line(
                self._policy,
                self._listing(remembered=self._lock is not None),
                step,
                last=self._position,
                floor=self._floor,
                restored=self._restored,
                source=self._sources.of(subject.state),
            )
            if line.is_rollback:
                self._claim()
                self._abandon(line.floor)
            return line

        with interrupts.deferred():
            line = self.group.first(find, "saving")
            self._position, self._floor, self._is_in_doubt = line.position, line.floor, False
            self._restored.clear()
        return line.position

    def _save(self, call: Call, position: Position, subject: Subject) -> None:
        step = self.series.new_step(call.step)
        self.group.each(self.wait, "saving")
        try:
            with interrupts.at_safe_points():
                flat = self.group.each(lambda: subject.flatten(step.location, self.ranks), "saving")
                flat.notes.update(position._asdict(), epoch=call.epoch)
                if self._holds_lock:
                    self.group.first(self._claim, "saving")
                write = functools.partial(self._write, step)
                self._saver.start(step.location, flat, write, self._background and not call.is_last)
                self._position, self._saved_at = position, time.monotonic()
                self._sources.note(subject.state, step.number)
        except BaseException:
            # Only the listing can tell whether the step is there.
            self._is_in_doubt = True
            raise

    def _claim(self) -> None:
        if self._lock is None:
            lock = contextlib.ExitStack()
            lock.enter_context(self.series.claim())
            self._lock = lock
            if self._holds_lock:
                self._known.clear()

    def _release(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            lock.close()

    # On the save's thread, while the caller's leaves the run alone

    def _write(self, step: Step, flat: Flat) -> list[Warning]:
        group = flat.group or ALONE
        try:
            group.first(self._claim, "saving")
            floor = step.number if self._floor is None else self._floor
            counts = nans.in_state(flat)
            alarm = group.first(lambda: self._judge(step, floor, flat, counts), "saving")
            flat.notes.update(nans=counts, sound=alarm is None)
            self._known.pop(step, None)
            # A step may be a link into another run, which must stay as it is.
            with local.replacing_links():
                storage.write(
                    step.location,
                    self.series.db_type,
                    flat,
                    options=self._options,
                    # Not sooner, so that a failed save leaves the run as it was.
                    before_commit=functools.partial(self._abandon, floor, step),
                    previous=self._newest if self._reuse_unchanged else None,
                )
            self._floor, self._known[step] = None, facts_in(flat.notes)
            self.damaged.discard(step)
            troubles = group.first(lambda: self._prune(flat.notes["higher_is_better"]), "pruning")
        finally:
            if not self._holds_lock:
                self._release()
        warnings: list[Warning] = list(map(UserWarning, troubles))
        if alarm is not None and not self._has_diverged:
            self._has_diverged = True
            warnings.append(RuntimeWarning(alarm))
        return warnings

    def _listing(self, *, remembered: bool = True) -> Listing:
        return Listing(self.series.steps(), self.damaged, self._known if remembered else {})

    def _judge(self, step: Step, floor: int, flat: Flat, counts: Mapping[str, int]) -> str | None:
        """Give the warning for a step that is not sound."""
        has_bad_score = math.isnan(flat.notes["score"] or 0)
        if not (counts or has_bad_score):
            return None
        listing = self._listing()
        own = [found for found in listing if found.number <= floor]
        sound = plan.last_sound(listing, own)
        gained = plan.gains(counts, self._nans_in(listing, sound, counts))
        if not (gained or has_bad_score):
            return None
        cause = f"NaN has appeared in {listed(gained[:3])}" if gained else "its score is NaN"
        advice = "No earlier step is sound."
        if sound is not None and sound != step:
            advice = (
                f"Step {sound.number} is the last sound one, and is kept. "
                f"To go back to it, call restore(state, step={sound.number})."
            )
        return f"{self.series} may have diverged by step {step.number}: {cause}. {advice}"

    def _nans_in(
        self, listing: Listing, step: Step | None, names: Mapping[str, int]
    ) -> Mapping[str, int] | None:
        if step is None or (facts := listing[step]) is None:
            return None
        if facts.nans is not None:
            return facts.nans
        try:
            return nans.in_db(step.location, names)
        except Error:
            return {}

    def _newest(self) -> str | None:
        whole = [step for step in self.series.steps() if step not in self.damaged]
        return whole[-1].location if whole else None

    def _abandon(self, floor: int, new: Step | None = None) -> None:
        steps = plan.old_line(self._listing(), floor, new)
        for step in steps:
            self._known.pop(step, None)
        self.series.abandon(steps)
        self.damaged.difference_update(steps)

    def _prune(self, higher_is_better: bool) -> list[str]:
        """Give what went wrong. The step is durable, so none of that is a failure of its save."""
        if self._policy.keep is None:
            return []
        troubles: list[str] = []
        listing: dict[Step, Facts | None] = {}
        for step in (unread := self._listing()):
            try:
                listing[step] = unread[step]
            except Error as error:
                troubles.append(f"{error} It stays for now.")
        for step in plan.surplus(self._policy, listing, higher_is_better):
            del self._known[step]
            try:
                self.series.delete(step)
            except Error as error:
                troubles.append(f"{error} The step stays for now.")
        return troubles
