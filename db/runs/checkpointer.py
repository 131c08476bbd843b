"""`Checkpointer`: decides when to save, and finds the step to go on from."""

import contextlib
import dataclasses
import functools
import time
import warnings
from typing import Any, Self

from blobnet.db.errors import CorruptDBError, Error, MissingDBError
from blobnet.db.runs import background as background_saves
from blobnet.db.runs import retention
from blobnet.db.runs.arguments import real_number, whole_number
from blobnet.db.runs.preemption import Preemption
from blobnet.db.runs.series import Series, Step
from blobnet.db.runs.writer import RunWriter
from blobnet.db.snapshot import BlobStore
from blobnet.db.state import files
from blobnet.db.state.flattening import flatten


@dataclasses.dataclass(frozen=True)
class Restored:
    """The step that `restore` found. `best_score` is the best that the run had seen by then."""

    step: int
    epoch: int | None
    score: float | None
    best_score: float | None
    state: Any = dataclasses.field(repr=False)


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
        compress: Compress the arrays, losslessly.
    """

    def __init__(
        self,
        location: files.Location | Series,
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
    ) -> None:
        counts = {"every": every, "keep": keep, "keep_best": keep_best, "keep_every": keep_every}
        for name, count in counts.items():
            if count is not None:
                whole_number(name, count, least=0 if name == "keep_best" else 1)
        if every_seconds is not None:
            every_seconds = real_number("every_seconds", every_seconds)
        if every_seconds is not None and not every_seconds >= 0:
            raise Error(f"every_seconds must be 0 or more, not {every_seconds!r}.")
        if not isinstance(location, Series):
            location = Series.at(files.as_location(location), db_type)
        self._series = location
        policy = None if keep is None else retention.Retention(keep, keep_best, keep_every)
        self._writer = RunWriter(self._series, policy, files.options_for(compress))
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

    def __repr__(self) -> str:
        return f"Checkpointer({self.location!r})"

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
        if self._saver.pending is not None and self._saver.pending.is_done:
            self.wait()
        step = whole_number("step", step, least=0)
        # A last, forced save of the best step must not cost it its score, and so its place.
        score = self._scored.get(step) if score is None else real_number("score", score)
        preempted = self._preemption is not None and self._preemption.requested
        best = self._best_before(step)
        is_best = retention.beats(score, best, self._ranks_higher()) if score is not None else False
        best = score if is_best else best
        due = force or preempted or self._is_due(step) or (is_best and self._saves_best)
        if due:
            epoch = None if epoch is None else whole_number("epoch", epoch, least=0)
            notes = {"step": step, "epoch": epoch, "score": score, "best_score": best}
            self._save(step, state, notes, background=self._background and not preempted)
        self._progress, self._scored = (step, best), {step: score}
        self.should_stop = preempted
        return due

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
        self.wait()
        step = self._series.new_step(number)
        flat = flatten(state, step.location)
        flat.notes.update(notes, higher_is_better=self._ranks_higher())
        if isinstance(state, BlobStore):
            flat.notes["random"] = state.random_state()
        if not self._is_writer:
            self._held.enter_context(self._series.claim())
            self._is_writer = True
            self._writer.forget()
        write = functools.partial(self._writer.write, step)
        self._saver.start(step.location, flat, write, background)
        self._saved_at = time.monotonic()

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
        found = self._read(step, convert=not isinstance(state, BlobStore))
        if found is None:
            return None
        source, loaded, notes = found
        if state is not None:
            loaded = files.fill(state, loaded, source.location, strict)
        if isinstance(state, BlobStore) and "random" in notes:
            state.restore_random_state(notes["random"])
        epoch, score, best_score = map(notes.get, ("epoch", "score", "best_score"))
        self._writer.note_restored(source.number)
        self._progress, self._scored = None, {source.number: score}
        return Restored(source.number, epoch, score, best_score, loaded)

    def _read(self, number: int | None, convert: bool) -> tuple[Step, Any, dict[str, Any]] | None:
        background_saves.wait_for(self._series.folder)
        failures: dict[Step, Error] = {}
        # Listed anew each time, since a writer may prune a step between the listing and the read.
        while untried := [step for step in self._candidates(number) if step not in failures]:
            step = untried[-1]
            try:
                return step, *files.read_state(step.location, convert=convert)
            except (CorruptDBError, MissingDBError) as error:
                if step not in self._series.steps():
                    continue
                if number is not None:
                    raise
                failures[step] = error
                self._writer.damaged.add(step.number)
                if len(untried) > 1:
                    warnings.warn(f"Passing over step {step.number}. {error}", stacklevel=3)
        if failures:
            causes = "".join(f"\n  {error}" for error in failures.values())
            raise CorruptDBError(
                f"No step of {self._series} can be loaded:{causes}\n"
                "Bring back a whole copy, or move these away to start afresh."
            )
        return None

    def _candidates(self, number: int | None) -> list[Step]:
        steps = self._series.steps()
        chosen = [step for step in steps if number in (None, step.number)]
        if number is not None and not chosen:
            saved = [step.number for step in steps]
            raise MissingDBError(f"{self._series} has no step {number}. Its steps are {saved}.")
        return chosen
