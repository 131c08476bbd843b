"""What a restore will change, and what stands in its way. It makes every change, or none."""

import abc
import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from blobnet.base import interrupts
from blobnet.base.errors import CorruptDBError, Error, warn
from blobnet.db.ranks.groups import Group
from blobnet.db.state import adapters, misfits, paths, plain_values
from blobnet.db.state.adapters.base import Holder, Leaf, Stage
from blobnet.db.state.marks import Slice
from blobnet.db.state.misfits import Misfit
from blobnet.db.state.paths import Path
from blobnet.db.state.saved import Annotated, Pending, Saved, are_equal, secure, together
from blobnet.db.state.selection import Selection

_LATE_STAGES = (Stage.VALUES, Stage.OBJECTS, Stage.GENERATORS)


def report(error: Error, strict: bool) -> None:
    if strict:
        raise error
    warn(str(error))


class RestorePlan(abc.ABC):
    """See `adapters.base.Fit` for what the public methods mean."""

    def __init__(
        self, location: str, undo: contextlib.ExitStack, strict: bool, selection: Selection | None
    ) -> None:
        self.undo = undo
        self._location, self.is_strict, self._selection = location, strict, selection
        self._problems: list[Misfit] = []
        # The template's entries that get nothing, whether or not they were asked for.
        self._unfilled: dict[Path, Any] = {}
        self._ignored: set[str] = set()
        self._unless_tied: dict[int, Hashable] = {}
        self._fills: list[tuple[Leaf, Saved]] = []
        self._attempts: dict[Stage, list[tuple[Path, Callable[[], object]]]] = {
            s: [] for s in Stage
        }
        self._first_writes: list[Callable[[], object]] = []
        self._writes: list[Callable[[], object]] = []
        self._claimed: dict[Hashable, Saved] = {}
        self._met: dict[int, tuple[Any, Any]] = {}

    @abc.abstractmethod
    def match(self, old: Any, new: Any, path: Path, *, in_place: bool = True) -> Any: ...

    @abc.abstractmethod
    def value(self, new: Any) -> Any: ...

    def _settle(self, state: Any) -> None:
        """Raise, or warn, unless all of the stored `state` has found its place and is sound."""
        self._drop_tied()
        self._miss_what_globs_ask_for()
        self._make_attempts(Stage.MODULES, Stage.OPTIMIZERS)
        if self._problems:
            advice = "\nNothing was changed. To load what fits, pass strict=False." * self.is_strict
            text = misfits.described(self._location, self._problems, self._sides(state))
            report(Error(text + advice), self.is_strict)
        secure({saved: None for _, saved in self._fills})

    def make(self, group: Group) -> None:
        """If one rank's objects refuse their state, no rank changes anything."""
        group.each(lambda: self._make_attempts(*_LATE_STAGES), "loading")
        with interrupts.deferred():
            group.each(self._make_writes, "loading")

    def _sides(self, state: Any) -> misfits.Sides:
        unfilled = [name for entry in self._unfilled.items() for name in _names_under(*entry)]
        is_renamed = self._selection is not None and self._selection.rename is not None
        stored = [name for name in misfits.names_in(state) if name not in self._ignored]
        return misfits.Sides(stored, unfilled, is_renamed)

    def _miss_what_globs_ask_for(self) -> None:
        """A glob may stand for the inside of an entry that is absent, and not for the entry."""
        if not (self._selection and self._selection.has_globs):
            return
        for path, value in self._unfilled.items():
            inside = (tuple(name.split("/")) for name in _names_under(path, value))
            if not self.selects(path) and any(
                len(x) > len(path) and self.selects(x) for x in inside
            ):
                self._problems.append(Misfit("missing", path, "is not in the db"))

    def _drop_tied(self) -> None:
        filled = {n for n, identity in self._unless_tied.items() if identity in self._claimed}
        self._problems = [misfit for n, misfit in enumerate(self._problems) if n not in filled]

    def _make_attempts(self, *stages: Stage) -> None:
        for path, change in (attempt for stage in stages for attempt in self._attempts[stage]):
            try:
                change()
            except CorruptDBError:
                raise
            except Exception as error:
                others = "".join(f"\n  {misfit}" for misfit in self._problems[:5] if self.is_strict)
                raise Error(
                    f"{self._location} does not fit the state: "
                    f"{paths.as_code(path)} refused what was saved: {error}{others}"
                ) from error

    def _make_writes(self) -> None:
        for write in self._first_writes:
            write()
        try:
            with together():
                for leaf, saved in self._fills:
                    leaf.write(saved)
        except Error as error:
            raise type(error)(
                f"{error} That happened after it had been checked, as the arrays were being "
                "filled, so they now hold a mix of values. Restore them again before any use."
            ) from error
        self.undo.pop_all()
        for write in self._writes:
            write()

    @property
    def is_refused(self) -> bool:
        return self.is_strict and bool(self._problems)

    def attempt(self, stage: Stage, path: Path, change: Callable[[], object]) -> None:
        self._attempts[stage].append((path, change))

    def write(self, change: Callable[[], object], *, first: bool = False) -> None:
        (self._first_writes if first else self._writes).append(change)

    def fill(self, leaf: Leaf, saved: Saved) -> bool:
        saved = leaf.wanted(saved)
        if (identity := leaf.identity()) not in self._claimed:
            self._fills.append((leaf, saved))
        return self._claimed.setdefault(identity, saved).has_bits_of(saved)

    def selects(self, path: Path) -> bool:
        return self._selection is None or self._selection.covers(path)

    def takes_whole(self, path: Path) -> bool:
        """Tell whether all that was saved under this entry has arrived, under its own names."""
        return self._selection is None or self._selection.takes_whole(path)

    def is_taken(self, old: Any, new: Any) -> bool:
        """Tell whether `old` stands in another place too, where it is to hold something else."""
        _, first = self._met.setdefault(id(old), (old, new))
        return first is not new and not are_equal(first, new)

    def kept(self, old: Any, new: Any, path: Path) -> Any:
        self.mismatch(old, new, path)
        return old

    def missing(self, path: Path, leaf: Leaf | None = None, value: Any = None) -> None:
        self._unfilled[path] = value
        if self.selects(path):
            if leaf is not None:
                self._unless_tied[len(self._problems)] = leaf.identity()
            self._problems.append(Misfit("missing", path, "is not in the db"))

    def extra(self, path: Path) -> None:
        self._problems.append(Misfit("extra", path, "is only in the db"))

    def ignore(self, path: Path) -> None:
        self._ignored.update(misfits.names_in(None, path))

    def misfit(self, path: Path, cause: str) -> None:
        self._problems.append(Misfit("mismatched", path, cause))

    def mismatch(self, old: Any, new: Any, path: Path) -> None:
        ours, theirs = forms = _describe(old), _describe(new)
        self._problems.append(
            Misfit("mismatched", path, f"is {ours}, but {theirs} in the db", forms)
        )


def _names_under(path: Path, value: Any) -> Iterator[str]:
    holder = None if plain_values.is_scalar(value) else adapters.adapt(value)
    return misfits.names_in(holder.members() if isinstance(holder, Holder) else value, path)


def _describe(value: Any) -> str:
    if isinstance(value, Slice):
        return f"a Slice of {_describe(value.array).partition('[')[0]}{list(value.of)}"
    if isinstance(value, Pending):
        return f"a {value.class_name:.80}"
    if value is None or isinstance(value, Saved):
        return str(value)
    adapter = None if isinstance(value, Annotated) else adapters.adapt(value)
    kind = "dict" if isinstance(value, Annotated) else type(value).__name__
    return f"a {kind}" if adapter is None else adapter.describe()
