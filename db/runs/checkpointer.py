"""`Checkpointer`: a training loop's way to its run."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

from blobnet.base.errors import Error, warn
from blobnet.db import drivers, locations, storage
from blobnet.db.locations import Location
from blobnet.db.ranks import jobs
from blobnet.db.ranks.groups import Communicator, Group
from blobnet.db.runs import newest_step
from blobnet.db.runs.arguments import real_number, whole_number
from blobnet.db.runs.display import run_as_html
from blobnet.db.runs.omissions import Omissions
from blobnet.db.runs.owner import Call, Run
from blobnet.db.runs.plan import Policy
from blobnet.db.runs.preemption import Preemption
from blobnet.db.runs.series import Series
from blobnet.db.state import adapters, flat_state
from blobnet.db.state.blob_store import is_store
from blobnet.db.state.selection import Rename, Selection
from blobnet.db.storage import files
from blobnet.db.storage.requests import Request


@dataclasses.dataclass(frozen=True)
class Restored:
    """The step that `restore` found. `best_score` is the best that the run had seen by then."""

    step: int
    epoch: int | None
    score: float | None
    best_score: float | None
    state: Any = dataclasses.field(repr=False)

    def __getattribute__(self, name: str) -> Any:
        if name == "state":
            vars(self).get("_unread", []).clear()
        return super().__getattribute__(name)


class _Subject(NamedTuple):
    state: Any
    omissions: Omissions

    def flatten(self, location: str, ranks: Group | None) -> flat_state.Flat:
        flat = flat_state.flatten(self.state, location, ranks)
        self.omissions.warn_of_any(self.state, flat, location)
        if is_store(self.state):
            flat.notes["random"] = self.state.random_state()
            if hasattr(self.state, "notes"):
                flat.notes["store"] = self.state.notes()
        return flat

    def rehearse(self, location: str, ranks: Group | None) -> None:
        flat_state.rehearse(self.state, location, ranks)


class Checkpointer:
    """Looks after one run's checkpoints. Leaving its `with` block waits for the last save.

    Args:
        location: A folder, or a pattern whose last part holds the step, as in "at_%05d.minidb".
        every: Save the steps that are multiples of this. 1, unless `every_seconds` is given.
        every_seconds: Also save once this long has passed since the last save.
        keep: Delete all but this many newest steps, those that the next two keep, and the last
            one before NaNs appeared. Without it, nothing is ever deleted.
        keep_best: Keep this many steps with the best scores. A new best is always saved.
        keep_every: Keep the steps that are multiples of this.
        higher_is_better: How scores rank. By default as earlier in the run, or else true.
        background: Let `save` return once the state is copied, rather than once it is durable.
        preemptible: Answer SIGTERM with one more save, and then set `should_stop`.
        db_type: The driver. By default the one that the run uses, or else minidb.
            With "shards", every rank makes the same calls of `save` and `restore`. A state with
            distributed tensors implies that.
        compress: Compress the arrays, losslessly.
        reuse_unchanged: Store only the rows that have changed since the last step, and share the
            rest with it. The steps are shards, each of which is whole by itself.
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
        is_only_for_reuse = db_type is None and group is None and reuse_unchanged
        if db_type is None and (reuse_unchanged or group is not None):
            db_type = drivers.SHARDS
        if not isinstance(location, Series):
            location = Series.at(locations.checked(location), db_type)
        if db_type == drivers.SHARDS and (group is not None or jobs.is_mpis()):
            # Joined now, so that from here on a rank's uncaught exception ends the job.
            storage.group_for(db_type, group)
        every = 1 if every is None and every_seconds is None else every
        ranking = None if higher_is_better is None else bool(higher_is_better)
        self._run = Run(
            location,
            Policy(every, every_seconds, keep, keep_best, keep_every, ranking),
            files.options_for(compress),
            background=background,
            communicator=group,
            reuse_unchanged=reuse_unchanged,
            is_shared_only_by_mpi=is_only_for_reuse,
        )
        self._preemption = Preemption() if preemptible else None
        self._omissions = Omissions()
        # The type of an immutable state whose replacement the caller has yet to take.
        self._unread: list[str] = []
        self.should_stop = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    @property
    def location(self) -> str:
        """The run's folder or pattern, made absolute."""
        return str(self._run.series)

    def __repr__(self) -> str:
        return f"Checkpointer({self.location!r})"

    def _repr_html_(self) -> str:
        return run_as_html(self._run.series)

    def close(self) -> None:
        """Wait for the last save, then give up the run and the memory kept for copies."""
        try:
            self._run.close()
        finally:
            if self._preemption is not None:
                # Ranks agree on it only in a save, and must not part ways over it afterwards.
                self.should_stop |= self._preemption.requested and self._run.group.size == 1
                self._preemption.close()

    def save(
        self,
        step: int,
        state: Any,
        *,
        epoch: int | None = None,
        score: float | None = None,
        force: bool = False,
    ) -> bool:
        """Save `state` if this step is due, and tell whether it was. Raises an earlier failure.

        The first call, due or not, raises if any of `state` cannot be saved.
        """

        def ask() -> Call:
            if self._unread:
                _tell_of_unread(self._unread.pop(), state)
            return Call(
                whole_number("step", step, least=0),
                None if epoch is None else whole_number("epoch", epoch, least=0),
                None if score is None else real_number("score", score),
                bool(force),
                is_last=self._preemption is not None and self._preemption.requested,
            )

        call, was_due = self._run.reach(step, ask, _Subject(state, self._omissions))
        self.should_stop = call.is_last
        return was_due

    def wait(self) -> None:
        """Return once the last save is durable, or raise its failure."""
        self._run.wait()

    def steps(self) -> list[int]:
        """Give the saved steps in order, after waiting for this Checkpointer's own save."""
        return sorted({step.number for step in self._run.steps()})

    @property
    def best(self) -> int | None:
        """The saved step with the best score, if any has one."""
        return self._run.best()

    def restore(
        self,
        state: Any = None,
        *,
        step: int | None = None,
        strict: bool = True,
        names: Iterable[Any] | None = None,
        rename: Rename | None = None,
    ) -> Restored | None:
        """Load the newest step that is whole, or the given one. Gives None on a fresh start.

        `state`, if given, is filled in place. It, `strict`, `names` and `rename` are as `into` and
        the others are for `blobnet.load`. Damaged steps are passed over with a warning. If no step
        loads, this raises.
        """
        run = self._run
        chosen = list(names) if isinstance(names, Iterator) else names

        def request() -> Request:
            return Request(state, lambda: run.group, Selection.of(chosen, rename), strict)

        run.meet(state, "restoring")
        with contextlib.ExitStack() as held:
            found = newest_step.newest_whole(
                run.series, step, request, run.group, run.damaged, held
            )
            if found is None:
                adapters.watch(state)
                return None
            source, notes, loaded = found.step, found.ready.notes, found.ready.finish(run.group)
        if is_store(state) and "random" in notes and names is None:
            state.restore_random_state(notes["random"])
        epoch, score, best_score = map(notes.get, ("epoch", "score", "best_score"))
        run.note_restored(source.number, score, state)
        restored = Restored(source.number, epoch, score, best_score, loaded)
        is_replaced = state is not None and loaded is not state
        self._unread = vars(restored)["_unread"] = [type(state).__name__] * is_replaced
        return restored


def _tell_of_unread(kind: str, state: Any) -> None:
    text = (
        f"A {kind} cannot be filled in place, so training has gone on without the restored step. "
        "Take what restore gives, as in state = found.state."
    )
    # Nobody watches a job's output, and its next saves would prune the steps that it left behind.
    if storage.needs_all_ranks(state):
        raise Error(text)
    warn(text)


def step_held_by(state: Any, run: Checkpointer) -> int | None:
    """Give the step that has been restored into a state since the last save, if any."""
    return run._run.restored_into(state)


def ranking_of(run: Checkpointer) -> bool | None:
    """Tell whether a higher score is better, if the Checkpointer was told."""
    return run._run._policy.higher_is_better


def writers_of(run: Checkpointer, *, shards_by_default: bool) -> Group | None:
    """Give the ranks of a sharded run. The default is for one with no steps and no db_type."""
    if shards_by_default:
        run._run.series.default_type = drivers.SHARDS
    return run._run.ranks
