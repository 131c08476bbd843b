"""A Trainer's `output_dir`: finding the step to resume from, and committing and deleting steps."""

import contextlib
import itertools
import logging
import os
import re
import shutil
from collections.abc import Iterator

from blobnet.base import interrupts
from blobnet.base.errors import CorruptDBError, Error, MissingDBError, warn
from blobnet.db import drivers
from blobnet.db.drivers import atomic, filesystem, locks
from blobnet.db.ranks.groups import Group
from blobnet.transformers import _steps
from blobnet.transformers._steps import CheckedFolder

_STEP = re.compile(r"checkpoint-([0-9]+)")
# Scripts take every "checkpoint-*" for a step, and `push_to_hub` leaves out every "_*".
ABANDONED = "_abandoned"

_log = logging.getLogger("transformers.trainer")


def name_of(step: int) -> str:
    return f"checkpoint-{step}"


def steps_in(folder: str) -> dict[int, str]:
    """Give the steps' folders, oldest first."""
    with drivers.explaining("read", folder):
        names = atomic.listing(folder) if os.path.isdir(folder) else []
    paths = {int(x[1]): os.path.join(folder, x[0]) for x in map(_STEP.fullmatch, names) if x}
    return {step: path for step, path in sorted(paths.items()) if not os.path.isfile(path)}


def newest_whole(path: str, group: Group, *, needs_optimizer: bool) -> CheckedFolder:
    """`path` is a folder of steps, or one step, which then stands for the earlier ones too."""
    failures: list[str] = []
    for folder in group.first(lambda: _candidates(path), "resuming"):
        try:
            step = _steps.checked(folder, group, needs_optimizer=needs_optimizer)
        except CorruptDBError as error:
            failures.append(str(error))
            continue
        for failure in failures:
            warn(f"Passing over a later checkpoint, and resuming from {folder}. {failure}")
        return step
    causes = "".join(f"\n  {failure}" for failure in failures)
    raise CorruptDBError(
        f"Cannot resume from {path}:{causes}\n"
        "Bring back a whole copy, or start afresh without resume_from_checkpoint."
    )


def _candidates(path: str) -> list[str]:
    parent, name = os.path.split(path.rstrip("/"))
    steps = steps_in(path)
    if not (steps or os.path.isdir(atomic.current(path))):
        saved = list(map(name_of, steps_in(parent or ".")))
        hint = f"Beside it are {', '.join(saved)}." if saved else "Check the path."
        raise MissingDBError(f"Cannot resume from {path}: there is no such folder. {hint}")
    paths = list(steps.values()) or [path]
    if named := _STEP.fullmatch(name):
        earlier = (x for step, x in steps_in(parent or ".").items() if step < int(named[1]))
        paths = [*earlier, path]
    return list(map(atomic.current, reversed(paths)))


class Folder:
    """Every rank makes the same calls, and rank 0 does the work.

    Args:
        floor: The step that training starts from. Any later ones that are there now belong to
            another line of training, and are set aside once this one has a step to commit.
    """

    def __init__(self, path: str, group: Group, floor: int | None = None) -> None:
        self.path, self._group = path, group
        steps = group.first(lambda: list(steps_in(path)), "starting")
        self._other_line = [step for step in steps if floor is not None and step > floor]
        self._saved: set[int] = set()
        self._lock: locks.Lock | None = None

    def path_of(self, step: int) -> str:
        return os.path.join(self.path, name_of(step))

    def has_saved(self, step: int | None) -> bool:
        """Tell whether it wrote that step, and still has it. An older one may be another run's."""
        return step in self._saved and self._group.first(lambda: step in steps_in(self.path))

    def claim(self) -> None:
        """Become the one writer, and see now that a step could be saved."""
        self._group.first(self._claim, "starting")
        with self._stage() as (_, staged):
            self._group.each(lambda: self._require_in_sight(staged), "starting")

    def release(self) -> None:
        if self._lock is not None:
            self._lock.close()

    @contextlib.contextmanager
    def new_step(self, step: int) -> Iterator[str]:
        """Give a hidden folder of the step's name, which appears once the block has succeeded."""
        with self._stage() as (stage, staged):
            yield (folder := os.path.join(staged, name_of(step)))

            def commit() -> None:
                assert stage is not None
                stage.path, target = folder, self.path_of(step)
                with drivers.explaining("save to", target):
                    if step not in self._other_line:
                        _copy_missing(atomic.current(target), folder)
                    # Synced first, so that a disk that fails has displaced nothing.
                    filesystem.sync_tree(folder)
                    with interrupts.deferred():
                        self._abandon_other_line()
                        stage.publish(os.path.abspath(target))

            self._group.first(commit, "saving")
            self._other_line = []
            self._saved.add(step)

    def prune(self, limit: int | None, best: str | None, *, keeps_newest: bool = True) -> None:
        """Delete the oldest steps. As in transformers, the best counts towards the limit."""

        def delete_surplus() -> None:
            paths = list(steps_in(self.path).values())
            kept = {x for x in paths if best and os.path.realpath(x) == os.path.realpath(best)}
            kept.update(paths[-1:] if keeps_newest or not kept else ())
            for path in [x for x in paths if x not in kept][: max(0, len(paths) - (limit or 0))]:
                try:
                    atomic.delete(path)
                except OSError as error:
                    warn(f"Cannot delete {path}: {error.strerror}. It stays for now.")

        if limit is not None and limit > 0 and not self._other_line:
            self._group.first(delete_surplus, "pruning")

    def _claim(self) -> None:
        with drivers.explaining("save to", self.path):
            filesystem.make_folders(self.path)
            try:
                self._lock = locks.claim(self.path, "checkpoint-%d")
            except BlockingIOError:
                raise Error(
                    f"Cannot save to {self.path}: another Trainer is saving there. "
                    "Stop that one, or give this one an output_dir of its own."
                ) from None

    def _require_in_sight(self, staged: str) -> None:
        if not os.path.isdir(os.path.dirname(staged)):
            raise Error(
                f"Cannot save to {self.path}: this rank does not see what rank 0 writes there. "
                "Give an output_dir that all the nodes share."
            )

    @contextlib.contextmanager
    def _stage(self) -> Iterator[tuple[atomic.Stage | None, str]]:
        stages: list[atomic.Stage] = []

        def make() -> str:
            with drivers.explaining("save to", self.path):
                filesystem.make_folders(self.path)
                atomic.clear_dead_stages(self.path)
                stages.append(held.enter_context(atomic.Stage(self.path)))
            return stages[0].path

        with contextlib.ExitStack() as held:
            staged = self._group.first(make, "saving")
            yield next(iter(stages), None), staged

    def _abandon_other_line(self) -> None:
        """Newest first, so that a crash leaves a run that is merely shorter."""
        for step, path in reversed(steps_in(self.path).items()):
            if step in self._other_line:
                filesystem.make_folders(aside := os.path.join(self.path, ABANDONED))
                names = (name_of(step) + f".{n}" * (n > 1) for n in itertools.count(1))
                places = (os.path.join(aside, name) for name in names)
                unused = next(itertools.filterfalse(os.path.lexists, places))
                filesystem.current.rename(atomic.current(path), unused)
                filesystem.current.sync(aside)
                _log.warning("%s is not of this run, and is now %s.", path, unused)


def _copy_missing(old: str, new: str) -> None:
    """A subclass or a callback may have put files of its own in a step's folder already."""
    for name in set(os.listdir(old) if os.path.isdir(old) else ()).difference(os.listdir(new)):
        copy = shutil.copytree if os.path.isdir(os.path.join(old, name)) else shutil.copy2
        copy(os.path.join(old, name), os.path.join(new, name))
