"""Puts a loaded state into a live one: all of it, or none."""

import collections
import contextlib
import copy
import functools
import numbers
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from blobnet.db import interrupts
from blobnet.db.errors import CorruptDBError, Error, warn
from blobnet.db.ranks.groups import Group
from blobnet.db.snapshot import BlobStore
from blobnet.db.state import adapters, marks, misfits, paths, stores, wrappers
from blobnet.db.state.adapters.base import TIED, Holder, Leaf, Names, Stage
from blobnet.db.state.marks import PerRank, Slice
from blobnet.db.state.misfits import Misfit
from blobnet.db.state.paths import Path
from blobnet.db.state.saved import Annotated, Saved, are_equal, secure, together
from blobnet.db.state.selection import Selection


def report(error: Error, strict: bool) -> None:
    if strict:
        raise error
    warn(str(error))


class Fit:
    """How a loaded state fits a template. See `adapters.base.Fit` for what adapters may call.

    What the template cannot know yet, None or an empty container, takes whatever was saved.
    """

    def __init__(
        self,
        template: Any,
        location: str,
        undo: contextlib.ExitStack,
        strict: bool,
        selection: Selection | None,
    ) -> None:
        self.undo = undo
        self._template, self._location = template, location
        self._strict, self._selection = strict, selection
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
        self._built: dict[Hashable, Any] = {}

    def check(self, state: Any) -> Any:
        """Give the template, or its replacement if it is immutable. `make` then fills it."""
        if isinstance(self._template, BlobStore):
            stores.fit_blobs(self._template, state, self._location, self)
            result = self._template
        else:
            result = self.match(self._template, state, ())
        self._drop_tied()
        self._miss_what_globs_ask_for()
        self._make_attempts(Stage.MODULES, Stage.OPTIMIZERS)
        if self._problems:
            advice = "\nNothing was changed. To load what fits, pass strict=False." * self._strict
            text = misfits.described(self._location, self._problems, self._sides(state))
            report(Error(text + advice), self._strict)
        secure({saved: None for _, saved in self._fills})
        return result

    def make(self, group: Group) -> None:
        """If one rank's objects refuse their state, no rank changes anything."""
        group.each(lambda: self._make_attempts(Stage.OBJECTS, Stage.GENERATORS), "loading")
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
                others = "".join(f"\n  {misfit}" for misfit in self._problems[:5] if self._strict)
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

    # For adapters

    @functools.cached_property
    def names(self) -> Names:
        return adapters.names_in(self._template)

    @property
    def is_refused(self) -> bool:
        return self._strict and bool(self._problems)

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

    def missing(self, path: Path, leaf: Leaf | None = None) -> None:
        self._unfilled[path] = None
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

    def value(self, new: Any) -> Any:
        if not isinstance(new, Saved | dict | list | tuple | PerRank):
            return new
        with together():
            return self._value(new)

    def _value(self, new: Any) -> Any:
        if isinstance(new, Saved):
            # Once, so that tied entries become one object.
            return self._once(new, new.kind, lambda: adapters.build(new))
        if isinstance(new, dict):
            return _like(new, {key: self._value(item) for key, item in new.items()})
        if isinstance(new, PerRank) and new is not marks.LEFT_BEHIND:
            return PerRank(self._value(new.value))
        return type(new)(map(self._value, new)) if type(new) in (list, tuple) else new

    def entries(
        self, old: Mapping[Any, Any], new: Mapping[Any, Any], path: Path, *, in_place: bool
    ) -> dict[Any, Any]:
        fitted = dict(old)
        if not all(key in new for key in old):
            new = _regrouped(new, old)
        for key, value in old.items():
            if key in new:
                fitted[key] = self.match(value, new[key], (*path, key), in_place=in_place)
            else:
                leaf = adapters.adapt(value) if in_place and hasattr(value, "shape") else None
                self.missing((*path, key), leaf if isinstance(leaf, Leaf) else None)
                self._unfilled[*path, key] = value
        for key in new:
            if key not in old and in_place:
                self.extra((*path, key))
            elif key not in old:
                # An object may gain entries as it works.
                fitted[key] = self.value(new[key])
        return fitted

    # The walk

    def match(self, old: Any, new: Any, path: Path, *, in_place: bool = True) -> Any:
        if old is None:
            return self.value(new)
        if _is_scalar(old):
            return self.value(new) if _scalars_agree(old, new) else self._kept(old, new, path)
        if len(path) > paths.DEEPEST:
            return self._kept(old, new, path)
        if isinstance(old, PerRank):
            return self._own(old, new, path, in_place)
        if isinstance(old, Slice):
            return self._slice(old, new, path, in_place)
        if type(old) in (list, tuple):
            return self._sequence(self._unshared(old, new, in_place), new, path, in_place)
        adapter = None if type(old) in paths.MAPPINGS else stores.adapt(old)
        if isinstance(adapter, Leaf):
            return self._array(adapter, new, path, in_place)
        if isinstance(adapter, Holder):
            return self._object(adapter, new, path, in_place)
        if isinstance(old, MutableMapping):
            return self._mapping(self._unshared(old, new, in_place), new, path, in_place)
        return new if type(new) is type(old) else self._kept(old, new, path)

    def _is_taken(self, old: Any, new: Any) -> bool:
        """Tell whether `old` stands in another place too, where it is to hold something else."""
        _, first = self._met.setdefault(id(old), (old, new))
        return first is not new and not are_equal(first, new)

    def _unshared(self, old: Any, new: Any, in_place: bool) -> Any:
        """One container may stand in two places, as JAX's parameters and their average first do."""
        return copy.copy(old) if in_place and self._is_taken(old, new) else old

    def _object(self, holder: Holder, new: Any, path: Path, in_place: bool) -> Any:
        if in_place and holder.changes_in_place() and self._is_taken(holder.value, new):
            self.misfit(path, TIED)
            return holder.value
        try:
            return holder.fit(new, path, self, in_place=in_place)
        except Error:
            raise
        except Exception as error:
            raise Error(f"{paths.as_code(path)} cannot give its state: {error!r}") from error

    def _kept(self, old: Any, new: Any, path: Path) -> Any:
        self.mismatch(old, new, path)
        return old

    def _own(self, old: PerRank, new: Any, path: Path, in_place: bool) -> PerRank:
        if new is marks.LEFT_BEHIND:
            return old
        saved = new.value if isinstance(new, PerRank) else new
        value = self.match(old.value, saved, path, in_place=in_place)
        if not in_place:
            return PerRank(value)
        self.write(functools.partial(setattr, old, "value", value))
        return old

    def _slice(self, old: Slice, new: Any, path: Path, in_place: bool) -> Any:
        if not (isinstance(new, Saved) and new.shape == old.of):
            return self._kept(old, new, path)
        part = new.part(marks.box_of(old))
        array = self.match(old.array, part, path, in_place=in_place)
        if not in_place:
            return Slice(array, old.start, old.of)
        self.write(functools.partial(setattr, old, "array", array))
        return old

    def _mapping(self, old: Any, new: Any, path: Path, in_place: bool) -> Any:
        if not isinstance(new, Mapping):
            return self._kept(old, new, path)
        is_open = not old or (isinstance(old, collections.Counter) and self.selects(path))
        fitted = self.value(new) if is_open else self.entries(old, new, path, in_place=in_place)
        if not in_place:
            # The saved container, since its type and `_metadata` are what the object expects.
            return _like(new, fitted)
        self._writes += [old.clear] * is_open + [functools.partial(_assign, old, fitted)]
        return old

    def _sequence(self, old: Any, new: Any, path: Path, in_place: bool) -> Any:
        is_partial = self._selection is not None and not self._selection.takes_whole(path)
        by_position = isinstance(new, _Regrouped) or (is_partial and isinstance(new, dict))
        if not (isinstance(new, list | tuple) or by_position):
            return self._kept(old, new, path)
        if not by_position and (not old or (_is_plain(old) and _is_plain(new))):
            # A history of losses, say, which is as long as the run was.
            items = list(self.value(new))
        else:
            given = new if by_position else dict(enumerate(new))
            fitted = self.entries(dict(enumerate(old)), given, path, in_place=in_place)
            items = list(fitted.values())
        if in_place and type(old) is list:
            self.write(functools.partial(operator.setitem, old, slice(None), items))
            return old
        return type(old)(items)

    def _array(self, leaf: Leaf, new: Any, path: Path, in_place: bool) -> Any:
        old = leaf.value
        if isinstance(new, numbers.Number | np.generic) and old.shape == ():
            return new
        if not isinstance(new, Saved):
            return self._kept(old, new, path)
        if str(new) != leaf.describe():
            # An object's empty array is one that it has yet to fill.
            is_open = not in_place and 0 in old.shape
            return self.value(new) if is_open else self._kept(old, new, path)
        # One array may stand in two places of the template, and cannot hold two values.
        if in_place and leaf.is_writable() and self.fill(leaf, new):
            return old
        try:
            return self._once(new, leaf.place(), lambda: leaf.replacement(new))
        except (TypeError, ValueError) as error:
            self.misfit(path, f"cannot be made: {error}")
            return old

    def _once(self, saved: Saved, place: Hashable, build: Callable[[], Any]) -> Any:
        if (key := (saved, place)) not in self._built:
            self._built[key] = build()
        return self._built[key]


class _Regrouped(dict[str, Any]):
    """Entries of a flat file, such as safetensors, whose joined names start with the same key."""


def _regrouped(new: Mapping[Any, Any], old: Mapping[Any, Any]) -> dict[Any, Any]:
    """Give the saved entries under the template's keys, if only joining or wrappers differ."""
    absent = {str(key): key for key in old if key not in new}
    spelling, regrouped = wrappers.respelled(new, old), dict[Any, Any]()
    for key, value in new.items():
        first, _, rest = key.partition("/") if isinstance(key, str) else (None, "", "")
        if key in old or key in spelling or first not in absent:
            regrouped[spelling.get(key, key)] = value
        elif not rest:
            regrouped[absent[first]] = value
        elif isinstance(group := regrouped.setdefault(absent[first], _Regrouped()), _Regrouped):
            group[rest] = value
    return regrouped


def _names_under(path: Path, value: Any) -> Iterator[str]:
    holder = None if _is_scalar(value) else adapters.adapt(value)
    return misfits.names_in(holder.members() if isinstance(holder, Holder) else value, path)


def _like(mapping: Any, entries: Mapping[Any, Any]) -> Any:
    made = {} if isinstance(mapping, Annotated | _Regrouped) else copy.copy(mapping)
    made.clear()
    _assign(made, entries)
    return made


def _assign(mapping: MutableMapping[Any, Any], entries: Mapping[Any, Any]) -> None:
    # Not `update`, which a Counter takes for addition.
    for key, value in entries.items():
        mapping[key] = value


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, numbers.Number | str | bytes | np.generic)


def _scalars_agree(old: object, new: Any) -> bool:
    if new is None:
        return True
    if isinstance(old, str | bytes):
        return isinstance(new, str if isinstance(old, str) else bytes)
    if isinstance(new, Saved):
        return new.shape == ()
    return _is_scalar(new) and not isinstance(new, str | bytes)


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether a value holds nothing that is restored in place."""
    if type(value) not in (list, tuple, dict) or depth > paths.DEEPEST:
        return _is_scalar(value)
    return all(_is_plain(x, depth + 1) for x in (value.values() if type(value) is dict else value))


def _describe(value: Any) -> str:
    if isinstance(value, Slice):
        return f"a Slice of {_describe(value.array).partition('[')[0]}{list(value.of)}"
    if value is None or isinstance(value, Saved):
        return str(value)
    adapter = None if isinstance(value, Annotated) else adapters.adapt(value)
    kind = "dict" if isinstance(value, Annotated) else type(value).__name__
    return f"a {kind}" if adapter is None else adapter.describe()
