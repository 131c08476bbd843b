"""The one owner of a run. It carries out `plan`, for `Checkpointer`, `train` and the operator."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from blobnet.base import interrupts
from blobnet.base.errors import Error
from blobnet.db import drivers, storage
from blobnet.db.ranks import jobs
from blobnet.db.ranks.groups import ALONE, Communicator, Group
from blobnet.db.records.chunker import ChunkOptions
from blobnet.db.runs import plan
from blobnet.db.runs.plan import Policy, Position, Step
from blobnet.db.runs.series import Series
from blobnet.db.runs.sources import Sources
from blobnet.db.runs.step_index import StepIndex
from blobnet.db.runs.writer import Writer
from blobnet.db.state.flat_state import Flat
from blobnet.db.storage import rival_writers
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
    reuses: bool


class Run:
    """Every rank of a sharded run makes the same calls.

    Args:
        is_shared_only_by_mpi: The run is of shards only to reuse them. In a framework's job, where
            it is usual to save on rank 0 alone, that does not call for the other ranks.
    """

    def __init__(
        self,
        series: Series,
        policy: Policy,
        options: ChunkOptions | Callable[[str], ChunkOptions],
        *,
        background: bool,
        communicator: Communicator | None = None,
        reuse_unchanged: bool = False,
        holds_lock: bool = True,
        is_shared_only_by_mpi: bool = False,
    ) -> None:
        self._reuses = bool(reuse_unchanged)
        if reuse_unchanged and series.asked_type != drivers.SHARDS:
            raise Error(
                f"Cannot reuse unchanged rows in {series}: that takes hard links or a server's "
                "copies of files. Pass db_type='shards'."
            )
        self._is_shared_only_by_mpi = is_shared_only_by_mpi
        self.series, self._policy = series, policy
        self._background, self._communicator = background, communicator
        self._writer = Writer(
            series, policy, options, reuse_unchanged=reuse_unchanged, holds_lock=holds_lock
        )
        self.damaged = self._writer.damaged
        self._saver = Saver()
        self._saved_at = time.monotonic()
        self._position: Position | None = None
        # Whether the line has to be found from the listing, as after a restore or a failure.
        self._is_in_doubt = True
        self._restored: dict[int, float | None] = {}
        self._sources = Sources()
        self._is_rehearsed = False

    @functools.cached_property
    def ranks(self) -> Group | None:
        """The ranks that write the run, if it is sharded."""
        if self._is_shared_only_by_mpi and not jobs.is_mpis():
            return ALONE
        return storage.group_for(self.series.db_type, self._communicator)

    @property
    def group(self) -> Group:
        return self.ranks or ALONE

    def meet(self, state: Any, doing: str) -> None:
        """Begin a restore, or the first save. With distributed tensors, the run is all ranks'."""
        if storage.needs_all_ranks(state):
            self._saver.join()
            self.series.go_on_as_shards()
            self._is_shared_only_by_mpi = False
            vars(self).pop("ranks", None)
        self.group.call_roll(f"{doing} {self.series}")

    def reach(self, step: int, ask: Callable[[], Call], subject: Subject) -> tuple[Call, bool]:
        """Save a step if it is due. Give the call that the ranks agreed on, and whether it was."""
        if self._position is None:
            self.meet(subject.state, "saving to")
        call, is_in_doubt, _ = self._agree(step, ask)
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

    def restored_into(self, state: Any) -> int | None:
        return step if (step := self._sources.of(state)) in self._restored else None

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
                self._writer.release()

    def steps(self) -> list[Step]:
        self._saver.join()
        return self.series.steps()

    def best(self) -> int | None:
        while True:
            steps = self.steps()
            listing = dict(StepIndex(steps, self.damaged, {}))
            # A writer may have pruned a step since the listing, for one that is better.
            if None not in listing.values() or self.series.steps() == steps:
                return plan.best(listing, self._policy.higher_is_better)

    def _agree(self, step: int, ask: Callable[[], Call]) -> _Report:
        """A step is due if it is on any rank. The first rank that gives a value decides it."""

        def report() -> _Report:
            self.poll()
            call = ask()
            if plan.is_scheduled(self._policy, call.step, time.monotonic() - self._saved_at):
                call = call._replace(is_forced=True)
            is_behind = self._position is None or call.step < self._position.step
            return _Report(call, self._is_in_doubt or is_behind, self._reuses)

        try:
            reports = self.group.gather(report, f"saving step {step}")
        except Error:
            # Every rank has its own copy of a save's failure, which must not come up again later.
            self.wait()
            raise
        if len(reports) == 1:
            return reports[0]
        calls, doubts, reusing = zip(*reports, strict=True)
        if len(set(reusing)) > 1:
            raise Error(f"The ranks of {self.series} differ in reuse_unchanged. Give all the same.")
        steps, epochs, scores, forced, last = zip(*calls, strict=True)
        epoch, score = (next((x for x in xs if x is not None), None) for xs in (epochs, scores))
        return _Report(
            Call(steps[0], epoch, score, any(forced), any(last)), any(doubts), self._reuses
        )

    def _find_line(self, step: int, subject: Subject) -> Position:
        self.group.each(self.wait, "saving")
        if not self._is_rehearsed:
            location = self.series.new_step(step).location
            self.group.each(lambda: subject.rehearse(location, self.ranks), "saving")
            self._is_rehearsed = True

        def find() -> plan.Line:
            line = plan.find_line(
                self._policy,
                self._writer.listing(),
                step,
                last=self._position,
                floor=self._writer.floor,
                restored=self._restored,
                source=self._sources.of(subject.state),
            )
            if line.is_rollback:
                self._writer.claim()
                self._writer.abandon(line.floor)
            return line

        with interrupts.deferred():
            line = self.group.first(find, "saving")
            self._position, self._writer.floor, self._is_in_doubt = line.position, line.floor, False
            self._restored.clear()
        return line.position

    def _save(self, call: Call, position: Position, subject: Subject) -> None:
        step = self.series.new_step(call.step)
        self.group.each(self.wait, "saving")
        try:
            with interrupts.at_safe_points():
                flat = self.group.each(lambda: subject.flatten(step.location, self.ranks), "saving")
                flat.notes.update(position._asdict(), epoch=call.epoch)
                rival_writers.refuse_same_step(step.location, flat)
                if self._writer.holds_lock:
                    self.group.first(self._writer.claim, "saving")
                write = functools.partial(self._writer.write, step)
                self._saver.start(step.location, flat, write, self._background and not call.is_last)
                self._position, self._saved_at = position, time.monotonic()
                self._sources.note(subject.state, step.number)
        except BaseException:
            # Only the listing can tell whether the step is there.
            self._is_in_doubt = True
            raise
