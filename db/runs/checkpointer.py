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
    """The checkpoint that `Checkpointer.restore` loaded.

    Attributes:
        step: Its step number.
        epoch: The epoch that was saved with it, or None.
        score: The score that was saved with it, or None.
        best_score: The best score that the run had seen by then, or None.
        state: The restored state. If the state passed to `restore` is immutable, such as a tuple,
            continue with this one.
    """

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
    """Saves, prunes and restores the checkpoints of one training run.

    Call `restore` once at the start, and `save` after every step. Leaving the `with` block waits
    for the last save. From its first save until it is closed, it locks the run against other
    writers on the same host.

    Args:
        location: A folder, or a pattern whose last part holds the step, as in "at_%05d.minidb". It
            may be a URL in an object store.
        every: Save the steps that are multiples of this. The default is 1, unless `every_seconds`
            is given.
        every_seconds: Also save once this many seconds have passed since the last save.
        keep: Keep this many newest steps and delete the rest, except for those that `keep_best` and
            `keep_every` keep, and the last one before NaNs appeared. Without it, nothing is ever
            deleted.
        keep_best: Keep this many steps with the best scores. A new best is always saved.
        keep_every: Keep the steps that are multiples of this.
        higher_is_better: Whether a higher score is better. By default as earlier in the run, or
            else true.
        background: Let `save` return once the state is copied, rather than once it is durable.
        preemptible: After SIGTERM, make the next `save` write its step and set `should_stop`.
        db_type: The storage format, as for `blobnet.save`. By default the one that the run already
            uses, or else "minidb". With "shards", every rank must make the same calls to `save` and
            `restore`. A state with distributed tensors implies "shards".
        compress: Compress the arrays losslessly.
        reuse_unchanged: Store only the rows that have changed since the last step, and share the
            rest with it. Implies "shards". Each step can still be loaded by itself.
        group: The ranks that share the run, if not all those of the job. Implies "shards".

    Attributes:
        should_stop: True once the save that answers a SIGTERM is done. Leave the loop then.

    Raises:
        Error: An argument is out of range, or conflicts with another.

    Example:
        ```python
        import blobnet, numpy as np

        state = {"w": np.zeros(3)}
        with blobnet.Checkpointer("runs/demo", every=10, keep=2) as run:
            found = run.restore(state)  # None on a fresh start
            for step in range(found.step + 1 if found else 1, 31):
                state["w"] += 1
                run.save(step, state)
            assert run.steps() == [20, 30]
        ```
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
        """Return this Checkpointer, which is closed when the `with` block ends."""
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
        """Wait for the last save as `wait` does, then release the run's lock and the buffers."""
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
        """Save `state` as checkpoint `step`, if that step is due.

        One save runs at a time. After an earlier step has been restored, the later ones are renamed
        with the suffix `.abandoned`.

        Args:
            step: The step number, 0 or more.
            state: Anything that `blobnet.save` accepts. It may be changed once this returns.
            epoch: An epoch number to store with the step.
            score: A metric to store with the step, by which `keep_best` ranks it.
            force: Save even if the step is not due.

        Returns:
            Whether the step was due. A background save may still be running: see `wait`.

        Raises:
            Error: This save or an earlier background one failed, or another writer holds the run.
                The first call, due or not, raises if any part of `state` cannot be saved.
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
        """Block until the last save is durable. If it failed, raise its exception."""
        self._run.wait()

    def steps(self) -> list[int]:
        """Return the saved step numbers in ascending order, after waiting for a save under way."""
        return sorted({step.number for step in self._run.steps()})

    @property
    def best(self) -> int | None:
        """The number of the saved step with the best score, or None if no step has a score."""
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
        """Load the newest intact checkpoint, skipping damaged ones with a warning.

        Args:
            state: A state to fill in place, like `into` of `blobnet.load`.
            step: Load exactly this step, with no fallback to an earlier one.
            strict: If false, load what matches `state` and `names`, and warn about the rest.
            names: Load only these entries, as for `blobnet.load`.
            rename: New names for stored entries, as for `blobnet.load`.

        Returns:
            A `Restored` with `step`, `epoch`, `score`, `best_score` and `state`; or None if the run
            has no checkpoints yet.

        Raises:
            FileNotFoundError: The run has no step `step`.
            CorruptDBError: The requested step is damaged, or all steps are.
            Error: The checkpoint does not match `state`.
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
