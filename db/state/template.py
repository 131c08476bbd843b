"""Walks a live state and a loaded one side by side, and plans how the one takes the other."""

import collections
import contextlib
import copy
import functools
import numbers
import operator
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from blobnet.db.errors import Error, listed, warn
from blobnet.db.ranks.groups import Group
from blobnet.db.snapshot import BlobStore
from blobnet.db.state import adapters, marks, paths, plainness, stores, trees, values
from blobnet.db.state.adapters.base import TIED, Holder, Leaf, Names, Stage
from blobnet.db.state.marks import PerRank, Slice
from blobnet.db.state.paths import Path
from blobnet.db.state.plan import Plan
from blobnet.db.state.regrouping import Regrouped, regroup
from blobnet.db.state.revival import Revival, assign, like
from blobnet.db.state.saved import Pending, Saved, are_equal
from blobnet.db.state.selection import Selection
from blobnet.db.state.values.base import Kind


class Fit(Plan):
    """How a loaded state fits a template. See `adapters.base.Fit` for what adapters may call.

    What the template cannot know yet, None or an empty container, takes whatever was saved. So
    does a container of plain values, such as metrics, whose entries come and go as a run does.
    """

    def __init__(
        self,
        template: Any,
        location: str,
        undo: contextlib.ExitStack,
        strict: bool,
        selection: Selection | None,
    ) -> None:
        super().__init__(location, undo, strict, selection)
        self._template, self._revival = template, Revival(template, location)
        self._met: dict[int, tuple[Any, Any]] = {}
        # Where the state and its objects' states start. The script relies on their keys.
        self._roots: set[Path] = {()}
        self._dropped: list[Path] = []

    def check(self, state: Any) -> Any:
        """Give the template, or its replacement if it is immutable. `make` then fills it."""
        if isinstance(self._template, BlobStore):
            stores.fit_blobs(self._template, state, self._location, self)
            result = self._template
        else:
            result = self.match(self._template, state, ())
        self._settle(state)
        return result

    def make(self, group: Group) -> None:
        super().make(group)
        if dropped := ", ".join(map(paths.as_code, self._dropped[:5])):
            text = "which the state has now lost too. To keep what is new, pass strict=False."
            warn(f"{self._location} has no {dropped}, {text}", RuntimeWarning)
        if self._revival.strangers and not isinstance(self._template, BlobStore):
            warn(
                f"{self._location} holds instances of {listed(self._revival.strangers):.400}, "
                "which have come back as plain values, since the state shows no such class. Put "
                "an instance in the state before the restore, or annotate a dataclass's field.",
                RuntimeWarning,
            )

    @functools.cached_property
    def names(self) -> Names:
        return adapters.names_in(self._template)

    def value(self, new: Any) -> Any:
        return self._revival.value(new)

    def match(self, old: Any, new: Any, path: Path, *, in_place: bool = True) -> Any:
        if old is None:
            return self.value(new)
        if plainness.is_scalar(old):
            return self._constant(values.kind_of(old), old, new, path, in_place)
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
        if type(old) not in paths.MAPPINGS and (kind := values.kind_of(old)) is not None:
            fit = self._container if kind.is_container else self._constant
            return fit(kind, old, new, path, in_place)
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
        self._roots.add(path)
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
            return self._revival.once(new, leaf.place(), lambda: leaf.replacement(new))
        except (TypeError, ValueError) as error:
            self.misfit(path, f"cannot be made: {error}")
            return old

    # Everyday values

    def _constant(self, kind: Kind | None, old: Any, new: Any, path: Path, in_place: bool) -> Any:
        is_tagged = isinstance(new, Pending) and new.kind is kind
        if kind is not None and kind.is_users and is_tagged:
            cls = type(old) if new.class_name == type(old).__name__ else self._revival.class_of(new)
            return self._made(old, path, kind, cls or type(old), new.contents, *new.details)
        if kind is not None and kind.is_users and new is not None and plainness.is_scalar(new):
            # It was saved as its plain value.
            with contextlib.suppress(ValueError):
                return kind.made(type(old), new) if isinstance(new, kind.form) else new
        if not plainness.can_replace(old, new):
            return self._kept(old, new, path)
        made = self.value(new)
        if kind is None or made is None or not kind.changes_in_place(old):
            return made
        if not in_place or self._is_taken(old, new):
            return made
        return self._put(kind, old, path, made, ())

    def _made(self, old: Any, path: Path, kind: Kind, cls: type, *parts: Any) -> Any:
        try:
            return kind.made(cls, *self.value(parts))
        except ValueError as error:
            self.misfit(path, f"cannot be made: {error}")
            return old

    def _container(self, kind: Kind, old: Any, new: Any, path: Path, in_place: bool) -> Any:
        if type(new) is type(old) and not isinstance(new, Mapping | Sequence):
            return new  # Its class has a codec.
        before, is_tagged = kind.contents(old), isinstance(new, Pending) and new.kind is kind
        if kind.fields and type(new) in (list, tuple) and len(new) == len(before):
            new = dict(zip(before, new, strict=True))
        if not (isinstance(new, Mapping) if kind.form is dict else self._is_sequence(new, path)):
            return None if new is None and plainness.is_plain(old) else self._kept(old, new, path)
        is_changed = in_place and kind.changes_in_place(old) and not self._is_taken(old, new)
        contents: Any
        if kind.is_untyped:
            contents = self.value(new.contents if isinstance(new, Pending) else new)
            contents = contents if self._is_whole(path) else _overlaid(before, contents)
        elif kind.fields:
            contents = self._fields(kind.fields(type(old)), before, new, path, in_place)
        elif kind.form is dict:
            contents = self._dict(old, before, new, path, in_place)
        else:
            contents = self._list(old, before, new, path, in_place)
        details = self.value(new.details) if is_tagged and not kind.fields else kind.details(old)
        if is_changed:
            return self._put(kind, old, path, contents, details)
        try:
            return kind.remade(old, contents, *details)
        except ValueError as error:
            self.misfit(path, f"cannot be made: {error}")
            return old

    def _put(self, kind: Kind, old: Any, path: Path, contents: Any, details: Sequence[Any]) -> Any:
        def change() -> None:
            assert kind.put is not None
            self.undo.callback(kind.put, old, kind.contents(old), *kind.details(old))
            kind.put(old, contents, *details)

        self.attempt(Stage.OBJECTS, path, change)
        return old

    def _fields(
        self, fields: Sequence[str], old: dict[str, Any], new: Any, path: Path, in_place: bool
    ) -> dict[str, Any]:
        """Other attributes than a class's fields may come and go."""
        stored = new.details[0] if isinstance(new, Pending) and new.details else tuple(new)
        if not all(key in new for key in old):
            new = regroup(new, old)
        wanted = {key: value for key, value in old.items() if key in fields or key in new}
        fitted = self._matched(wanted, new, path, in_place)
        for key in [key for key in new if key not in fitted]:
            if key in fields or (isinstance(key, str) and key not in tuple(stored)):
                fitted[key] = self.value(new[key])
            else:
                self.extra((*path, key))
        return old | fitted

    # Mappings and sequences

    def entries(
        self, old: Mapping[Any, Any], new: Mapping[Any, Any], path: Path, *, in_place: bool
    ) -> dict[Any, Any]:
        new = self._rekeyed(new, old)
        fitted = self._matched(old, new, path, in_place)
        for key in new:
            if key not in old and in_place:
                self.extra((*path, trees.label_of(key)))
            elif key not in old:
                # An object may gain entries as it works.
                fitted[key] = self.value(new[key])
        return fitted

    def _rekeyed(self, new: Mapping[Any, Any], old: Mapping[Any, Any]) -> Mapping[Any, Any]:
        if len(new) == len(old) and all(key in new for key in old):
            return new
        new = {self.value(key): value for key, value in new.items()}
        return new if all(key in new for key in old) else regroup(new, old)

    def _matched(
        self, old: Mapping[Any, Any], new: Mapping[Any, Any], path: Path, in_place: bool
    ) -> dict[Any, Any]:
        """Give what should stand under each key of `old`, whatever else `new` has."""
        fitted = dict(old)
        for key, value in old.items():
            inner = (*path, trees.label_of(key))
            if key in new:
                fitted[key] = self.match(value, new[key], inner, in_place=in_place)
            else:
                leaf = adapters.adapt(value) if in_place and hasattr(type(value), "shape") else None
                self.missing(inner, leaf if isinstance(leaf, Leaf) else None)
                self._unfilled[inner] = value
        return fitted

    def _is_whole(self, path: Path) -> bool:
        return self._selection is None or self._selection.takes_whole(path)

    def _mapping(self, old: Any, new: Any, path: Path, in_place: bool) -> Any:
        if not isinstance(new, Mapping):
            return self._kept(old, new, path)
        fitted = self._dict(old, old, new, path, in_place)
        if not in_place:
            # The saved container, since its type and `_metadata` are what the object expects.
            return like(new, fitted)
        if list(fitted)[: len(old)] != list(old):
            self.write(old.clear)
        self.write(functools.partial(assign, old, fitted))
        return old

    def _dict(self, owner: Any, old: Any, new: Any, path: Path, in_place: bool) -> dict[Any, Any]:
        """Give the entries that `owner`, which has `old`, is to have."""
        if isinstance(owner, collections.Counter) and self.selects(path):
            old = {}
        is_root, is_tally = path in self._roots, isinstance(owner, collections.defaultdict)
        is_saved_plain = plainness.is_plain if is_root else plainness.is_record
        is_open = is_tally or not old
        if not (is_open or (plainness.is_plain(dict(old)) and is_saved_plain(dict(new)))):
            return self.entries(old, new, path, in_place=in_place)
        if not old and not is_tally:
            return dict(self.value(dict(new)))
        new = self._rekeyed(new, old)
        may_lose = self._is_whole(path) and (is_tally or (self._strict and not is_root))
        absent = (key for key in old if may_lose and key not in new)
        lost = dict.fromkeys(key for key in absent if plainness.is_plain(old[key]))
        if not is_tally:
            self._dropped += [(*path, trees.label_of(key)) for key in lost]
        kept = {key: value for key, value in old.items() if key not in lost}
        fitted = self._matched(kept, new, path, in_place)
        gained = {key: self._gained(owner, new[key], (*path, key)) for key in new if key not in old}
        order = new if self._is_whole(path) and not is_root else ()
        return dict.fromkeys(order) | fitted | gained

    def _gained(self, owner: Any, new: Any, path: Path) -> Any:
        """A `defaultdict` knows what its entries are, which may be objects of the user's."""
        factory = owner.default_factory if isinstance(owner, collections.defaultdict) else None
        is_object = factory is not None and isinstance(new, Mapping)
        blank = factory() if factory is not None and is_object else None
        return self.match(None if plainness.is_scalar(blank) else blank, new, path)

    def _is_sequence(self, new: Any, path: Path) -> bool:
        """Items that were chosen one by one, or read from a flat file, are a dict by position."""
        is_partial = isinstance(new, dict) and not self._is_whole(path)
        return isinstance(new, list | tuple | Regrouped) or is_partial

    def _sequence(self, old: Any, new: Any, path: Path, in_place: bool) -> Any:
        if not self._is_sequence(new, path):
            return self._kept(old, new, path)
        items = self._list(old, old, new, path, in_place)
        if in_place and type(old) is list:
            self.write(functools.partial(operator.setitem, old, slice(None), items))
            return old
        return type(old)(items)

    def _list(self, owner: Any, old: Any, new: Any, path: Path, in_place: bool) -> list[Any]:
        """Give the items that `owner`, which has `old`, is to have."""
        if not isinstance(new, dict):
            is_window = isinstance(owner, collections.deque) and plainness.is_data(old)
            # A history of losses, say, which is as long as the run was.
            if not old or is_window or (plainness.is_plain(old) and plainness.is_record(new)):
                return self._history(old, new, path, in_place)
            new = dict(enumerate(new))
        return list(self.entries(dict(enumerate(old)), new, path, in_place=in_place).values())

    def _history(self, old: Any, new: Any, path: Path, in_place: bool) -> list[Any]:
        items = self.value(list(new))
        for n, (was, saved) in enumerate(zip(old, new, strict=False)):
            kind = saved.kind if isinstance(saved, Pending) else None
            if kind and type(was) is type(items[n]) and kind.changes_in_place(was):
                items[n] = self.match(was, saved, (*path, n), in_place=in_place)
        # While JAX is imported, a named tuple is stored as any pytree is: without its class.
        if old and (fields := getattr(type(old[0]), "_fields", None)):
            is_one = [type(item) is dict and tuple(item) == fields for item in items]
            pairs = zip(items, is_one, strict=True)
            return [old[0]._make(item.values()) if fits else item for item, fits in pairs]
        return list(items)


def _overlaid(old: Any, new: Any) -> Any:
    """Give `old` with the entries of `new`, which are only those that were asked for."""
    if not (isinstance(old, dict | list) and isinstance(new, dict)):
        return new
    entries = dict(old) if isinstance(old, dict) else dict(enumerate(old))
    entries |= {key: _overlaid(entries.get(key), value) for key, value in new.items()}
    return entries if isinstance(old, dict) else list(entries.values())
