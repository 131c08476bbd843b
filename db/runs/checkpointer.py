"""`Checkpointer`: decides when to save, and finds the step to go on from."""

import contextlib
import dataclasses
import functools
import time
from typing import Any, NamedTuple, Self

from blobnet.db import drivers, locations, storage
from blobnet.db.errors import Error
from blobnet.db.groups import ALONE, Communicator, Group
from blobnet.db.locations import Location
from blobnet.db.runs import restoring, retention
from blobnet.db.runs.arguments import real_number, whole_number
from blobnet.db.runs.display import run_as_html
from blobnet.db.runs.preemption import Preemption
from blobnet.db.runs.series import Series, Step
from blobnet.db.runs.writer import RunWriter
from blobnet.db.snapshot import BlobStore
from blobnet.db.state.flattening import Flat, flatten
from blobnet.db.state.template import fill
from blobnet.db.storage import background as background_saves
from blobnet.db.storage import files


@dataclasses.dataclass(frozen=True)
class Restored:
    """The step that `restore` found. `best_score` is the best that the run had seen by then."""

    step: int
    epoch: int | None
    score: float | None
    best_score: float | None
    state: Any = dataclasses.field(repr=False)


class _Call(NamedTuple):
    """A call of `save`. `best` is the best score before it."""

    step: int
    epoch: int | None
    score: float | None
    best: float | None
    is_due: bool
    is_preempted: bool


class Checkpointer:
    """Looks after one run's checkpoints. Leaving its `with` block waits for the last save.

    Args:
        location: A folder, or a pattern whose last part holds the step, as in "at_%05d.minidb".
        every: Save the steps that are multiples of this. 1, unless `every_seconds` is given.
        every_seconds: Also save once this long has passed since the last save.
        keep: Delete all but this many newest steps, and those that the next two keep.
            Without it, nothing is ever deleted.
        keep_best: Keep this many steps with the best scores. A new best is always saved.
        keep_every: Keep the steps that are multiples of this.
        higher_is_better: How scores rank. By default as earlier in the run, or else true.
        background: Let `save` return once the state is copied, rather than once it is durable.
        preemptible: Answer SIGTERM with one more save, and then set `should_stop`.
        db_type: The driver. By default the one that the run uses, or else minidb.
            With "shards", every MPI rank makes the same calls of `save` and `restore`.
        compress: Compress the arrays, losslessly.
        reuse_unchanged: Hard-link what has not changed since the last step. Implies shards.
        group: The ranks that share the run, if they are not all those of the job. Implies shards.
    """

    def __init__(
        self,
        location: Location | Series,
        *,
        every: int | None = None,
        every_seconds: float | None = None,
        keep: int | None = None,
        keep_best: int | None = None,
        keep_every: int | None = None,
        higher_is_better: bool | None = None,
        background: bool = True,
        preemptible: bool = False,
        db_type: str | None = None,
        compress: bool = False,
        reuse_unchanged: bool = False,
        group: Communicator | None = None,
    ) -> None:
        counts = {"every": every, "keep": keep, "keep_best": keep_best, "keep_every": keep_every}
        for name, count in counts.items():
            if count is not None:
                whole_number(name, count, least=0 if name == "keep_best" else 1)
        if every_seconds is not None:
            every_seconds = real_number("every_seconds", every_seconds)
        if every_seconds is not None and not every_seconds >= 0:
            raise Error(f"every_seconds must be 0 or more, not {every_seconds!r}.")
        if db_type is None and (reuse_unchanged or group is not None):
            db_type = drivers.SHARDS
        if not isinstance(location, Series):
            location = Series.at(locations.checked(location), db_type)
        if reuse_unchanged and (db_type != drivers.SHARDS or locations.scheme(location.folder)):
            raise Error(
                f"Cannot reuse unchanged parts in {location}: that takes hard links, and so "
                "db_type='shards' in a folder on a disk."
            )
        self._series, self._communicator = location, group
        if db_type == drivers.SHARDS:
            # Joined now, so that from here on a rank's uncaught exception ends the job.
            self._ranks = storage.group_for(db_type, group)
        policy = None if keep is None else retention.Retention(keep, keep_best, keep_every)
        self._writer = RunWriter(
            self._series, policy, files.options_for(compress), reuse_unchanged=reuse_unchanged
        )
        self._saver = background_saves.Saver()
        self._held = contextlib.ExitStack()
        self._is_writer = False
        self._every = 1 if every is None and every_seconds is None else every
        self._every_seconds = every_seconds
        self._saves_best = bool(keep_best)
        self._higher_is_better = higher_is_better
        self._background = background
        self._saved_at = time.monotonic()
        # The last step that `save` was told of, and the best score up to it.
        self._progress: tuple[int, float | None] | None = None
        # The last step that was told of or restored, with its score.
        self._scored: dict[int, float | None] = {}
        self._preemption = Preemption() if preemptible else None
        self.should_stop = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    @property
    def location(self) -> str:
        """The run's folder or pattern, made absolute."""
        return str(self._series)

    @functools.cached_property
    def _ranks(self) -> Group | None:
        return storage.group_for(self._series.db_type, self._communicator)

    @functools.cached_property
    def _group(self) -> Group:
        return self._ranks or ALONE

    def __repr__(self) -> str:
        return f"Checkpointer({self.location!r})"

    def _repr_html_(self) -> str:
        return run_as_html(self._series)

    def close(self) -> None:
        """Wait for the last save, then give up the run and the memory kept for copies."""
        try:
            self.wait()
        finally:
            self._held.close()
            self._is_writer = False
            self._saver = background_saves.Saver()
            if self._preemption is not None:
                self._preemption.close()

    # Saving

    def save(
        self,
        step: int,
        state: Any,
        *,
        epoch: int | None = None,
        score: float | None = None,
        force: bool = False,
    ) -> bool:
        """Save `state` if this step is due, and tell whether it was. Raises an earlier failure."""
        call = self._agree(step, epoch, score, force)
        if call.score is None:
            # A last, forced save of the best step must not cost it its score, and so its place.
            call = call._replace(score=self._scored.get(call.step))
        is_best = call.score is not None and retention.beats(
            call.score, call.best, self._group.first(self._ranks_higher, "saving")
        )
        best = call.score if is_best else call.best
        due = call.is_due or (is_best and self._saves_best)
        if due:
            notes = {
                "step": call.step,
                "epoch": call.epoch,
                "score": call.score,
                "best_score": best,
            }
            self._save(call.step, state, notes, self._background and not call.is_preempted)
        self._progress, self._scored = (call.step, best), {call.step: call.score}
        self.should_stop = call.is_preempted
        return due

    def _agree(self, step: int, epoch: int | None, score: float | None, force: bool) -> _Call:
        """A step is due if it is on any rank. The first rank that gives a value decides it."""
        try:
            calls = self._group.gather(
                lambda: self._own_call(step, epoch, score, force), f"saving step {step}"
            )
        except Error:
            # Every rank has its own copy of a save's failure, which must not come up again later.
            self.wait()
            raise
        if len(calls) == 1:
            return calls[0]
        steps, epochs, scores, bests, dues, preemptions = zip(*calls, strict=True)
        given = (next((x for x in each if x is not None), None) for each in (epochs, scores))
        return _Call(steps[0], next(given), next(given), bests[0], any(dues), any(preemptions))

    def _own_call(self, step: int, epoch: int | None, score: float | None, force: bool) -> _Call:
        if self._saver.pending is not None and self._saver.pending.is_done:
            self.wait()
        step = whole_number("step", step, least=0)
        epoch = None if epoch is None else whole_number("epoch", epoch, least=0)
        score = None if score is None else real_number("score", score)
        best = self._best_before(step) if self._group.rank == 0 else None
        preempted = self._preemption is not None and self._preemption.requested
        return _Call(step, epoch, score, best, force or preempted or self._is_due(step), preempted)

    def wait(self) -> None:
        """Return once the last save is durable, or raise its failure."""
        try:
            self._saver.wait()
        except Exception:
            # Its score was counted as the best, and the step is not there.
            self._progress = None
            raise

    def _is_due(self, step: int) -> bool:
        if self._every is not None and step % self._every == 0:
            return True
        waited = time.monotonic() - self._saved_at
        return self._every_seconds is not None and waited >= self._every_seconds

    def _save(self, number: int, state: Any, notes: dict[str, Any], background: bool) -> None:
        step = self._series.new_step(number)
        flat = self._group.each(lambda: self._flatten(state, step), "saving")
        flat.notes.update(notes, higher_is_better=self._group.first(self._claim, "saving"))
        write = functools.partial(self._writer.write, step)
        self._saver.start(step.location, flat, write, background)
        self._saved_at = time.monotonic()

    def _flatten(self, state: Any, step: Step) -> Flat:
        self.wait()
        flat = flatten(state, step.location, self._ranks)
        if isinstance(state, BlobStore):
            flat.notes["random"] = state.random_state()
            if hasattr(state, "notes"):
                flat.notes["store"] = state.notes()
        return flat

    def _claim(self) -> bool:
        """Become the run's writer, and give how it ranks scores."""
        if not self._is_writer:
            self._held.enter_context(self._series.claim())
            self._is_writer = True
            self._writer.forget()
        return self._ranks_higher()

    def _best_before(self, step: int) -> float | None:
        if self._progress is not None and self._progress[0] <= step:
            return self._progress[1]
        self.wait()
        self._writer.note_reached(step)
        old_line = self._writer.old_line(self._series.new_step(step))
        line = [found for found in self._series.steps() if found not in old_line]
        notes = (n for found in reversed(line) if (n := self._writer.notes(found)) is not None)
        best: float | None = next(notes, {}).get("best_score")
        return best

    def _ranks_higher(self) -> bool:
        if self._higher_is_better is None:
            notes = filter(None, (step.notes() for step in reversed(self._series.steps())))
            found = next(notes, {}).get("higher_is_better")
            if found is None and not self._is_writer:
                return True
            self._higher_is_better = found is not False
        return self._higher_is_better

    # Reading

    def steps(self) -> list[int]:
        """Give the saved steps in order, after waiting for this Checkpointer's own save."""
        return sorted({step.number for step in self._listing()})

    @property
    def best(self) -> int | None:
        """The saved step with the best score, if any has one."""
        whole = (step for step in self._listing() if step.number not in self._writer.damaged)
        scores = {step.number: (step.notes() or {}).get("score") for step in whole}
        return next(iter(retention.ranked(scores, self._ranks_higher())), None)

    def _listing(self) -> list[Step]:
        if self._saver.pending is not None:
            self._saver.pending.join()
        return self._series.steps()

    def restore(
        self, state: Any = None, *, step: int | None = None, strict: bool = True
    ) -> Restored | None:
        """Load the newest step that is whole, or the given one. Gives None on a fresh start.

        `state`, if given, is filled in place, as by `blobnet.load(into=state, strict=strict)`.
        Damaged steps are passed over with a warning. If no step loads, this raises.
        """
        found = restoring.newest_whole(self._series, step, state, self._group, self._writer.damaged)
        if found is None:
            return None
        source, loaded, notes = found
        if state is not None:
            if isinstance(state, BlobStore) and hasattr(state, "expect"):
                state.expect(notes.get("store"))
            loaded = fill(state, loaded, source.location, self._group, strict=strict)
        if isinstance(state, BlobStore) and "random" in notes:
            state.restore_random_state(notes["random"])
        epoch, score, best_score = map(notes.get, ("epoch", "score", "best_score"))
        self._writer.note_restored(source.number)
        self._progress, self._scored = None, {source.number: score}
        return Restored(source.number, epoch, score, best_score, loaded)


def writers_of(run: Checkpointer, *, shards_by_default: bool) -> Group | None:
    """Give the ranks of a sharded run. The default is for one with no steps and no db_type."""
    if shards_by_default:
        run._series.default_type = drivers.SHARDS
    return run._ranks
