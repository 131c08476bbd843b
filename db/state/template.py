"""Puts a loaded state into a live one: all of it, or none."""

import collections
import contextlib
import copy
import functools
import numbers
import operator
from collections.abc import Callable, Hashable, Mapping, MutableMapping
from typing import Any

import numpy as np

from blobnet.db import interrupts
from blobnet.db.boxes import Box
from blobnet.db.errors import Error, warn
from blobnet.db.groups import Group
from blobnet.db.snapshot import BlobStore
from blobnet.db.state import adapters, marks, paths, stores
from blobnet.db.state.adapters.base import Holder, Leaf, Names, Stage
from blobnet.db.state.marks import PerRank, Slice
from blobnet.db.state.paths import Path
from blobnet.db.state.saved import Annotated, Saved
from blobnet.db.state.selection import Selection


def fill(
    into: Any,
    state: Any,
    location: str,
    group: Group,
    *,
    strict: bool = True,
    selection: Selection | None = None,
) -> Any:
    """Give `into`, filled; or its replacement, if it is immutable. If one rank fails, all do."""
    with contextlib.ExitStack() as undo:
        fit = Fit(into, location, undo, strict, selection)
        result = group.each(lambda: fit.check(state), "loading")
        group.each(lambda: fit.make_attempts(Stage.OBJECTS, Stage.GENERATORS), "loading")
        with interrupts.deferred():
            group.each(fit.make_writes, "loading")
    return result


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
        self._problems: list[str] = []
        self._attempts: dict[Stage, list[tuple[Path, Callable[[], object]]]] = {
            s: [] for s in Stage
        }
        self._first_writes: list[Callable[[], object]] = []
        self._writes: list[Callable[[], object]] = []
        self._claimed: dict[Hashable, Saved] = {}
        self._built: dict[Hashable, Any] = {}

    def check(self, state: Any) -> Any:
        if isinstance(self._template, BlobStore):
            stores.fit_blobs(self._template, state, self._location, self)
            result = self._template
        else:
            result = self.match(self._template, state, ())
        self.make_attempts(Stage.MODULES, Stage.OPTIMIZERS)
        if self._problems:
            lines = "".join(f"\n  {problem}" for problem in self._problems)
            advice = "\nNothing was changed. To load what fits, pass strict=False." * self._strict
            report(Error(f"{self._location} does not fit the state:{lines}{advice}"), self._strict)
        return result

    def make_attempts(self, *stages: Stage) -> None:
        for path, change in (attempt for stage in stages for attempt in self._attempts[stage]):
            try:
                change()
            except Exception as error:
                others = "".join(f"\n  {problem}" for problem in self._problems if self._strict)
                raise Error(
                    f"{self._location} does not fit the state: "
                    f"{paths.as_code(path)} refused what was saved: {error}{others}"
                ) from error

    def make_writes(self) -> None:
        for write in self._first_writes:
            write()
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

    def claim(self, identity: Hashable, saved: Saved) -> bool:
        return self._claimed.setdefault(identity, saved).has_bits_of(saved)

    def fill(self, leaf: Leaf, saved: Saved) -> bool:
        if (identity := leaf.identity()) not in self._claimed:
            self.write(functools.partial(leaf.write, saved))
        return self.claim(identity, saved)

    def selects(self, path: Path) -> bool:
        return self._selection is None or self._selection.covers(path)

    def missing(self, path: Path) -> None:
        if self.selects(path):
            self._problems.append(f"missing: {paths.as_code(path)} is not in the db")

    def extra(self, path: Path) -> None:
        self._problems.append(f"extra: {paths.as_code(path)} is only in the db")

    def misfit(self, path: Path, cause: str) -> None:
        self._problems.append(f"mismatched: {paths.as_code(path)} {cause}")

    def mismatch(self, old: Any, new: Any, path: Path) -> None:
        self.misfit(path, f"is {_describe(old)}, but {_describe(new)} in the db")

    def value(self, new: Any) -> Any:
        if isinstance(new, Saved):
            # Once, so that tied entries become one object.
            return self._once(new, new.kind, lambda: adapters.build(new))
        if isinstance(new, dict):
            return _like(new, {key: self.value(item) for key, item in new.items()})
        if isinstance(new, Slice):
            return Slice(self.value(new.array), new.start, new.of)
        if isinstance(new, PerRank) and new is not marks.LEFT_BEHIND:
            return PerRank(self.value(new.value))
        return type(new)(map(self.value, new)) if type(new) in (list, tuple) else new

    def entries(
        self, old: Mapping[Any, Any], new: Mapping[Any, Any], path: Path, *, in_place: bool
    ) -> dict[Any, Any]:
        fitted = dict(old)
        for key, value in old.items():
            if key in new:
                fitted[key] = self.match(value, new[key], (*path, key), in_place=in_place)
            else:
                self.missing((*path, key))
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
            return self._sequence(old, new, path, in_place)
        adapter = None if type(old) in paths.MAPPINGS else stores.adapt(old)
        if isinstance(adapter, Leaf):
            return self._array(adapter, new, path, in_place)
        if isinstance(adapter, Holder):
            return adapter.fit(new, path, self, in_place=in_place)
        if isinstance(old, MutableMapping):
            return self._mapping(old, new, path, in_place)
        return new if type(new) is type(old) else self._kept(old, new, path)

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
        if isinstance(new, Slice):
            part = new.array
        elif isinstance(new, Saved) and new.shape == old.of:
            part = new[marks.box_of(old).within(Box.whole(old.of))]
        else:
            return self._kept(old, new, path)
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
        by_position = not self.selects(path) and isinstance(new, dict)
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


def _like(mapping: Any, entries: Mapping[Any, Any]) -> Any:
    made = {} if isinstance(mapping, Annotated) else copy.copy(mapping)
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
