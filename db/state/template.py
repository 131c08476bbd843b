"""Walks a live state and a loaded one side by side, and plans how the one takes the other."""

import contextlib
import copy
import functools
import numbers
import operator
import weakref
from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np

from blobnet.base.errors import Error, listed, warn
from blobnet.db.state import adapters, kinds, marks, paths, plain_values, stores
from blobnet.db.state.adapters.base import TIED, Holder, Leaf, Names
from blobnet.db.state.blob_store import is_store
from blobnet.db.state.containers import Containers
from blobnet.db.state.marks import PerRank, Slice
from blobnet.db.state.new_values import Revival, assign, like
from blobnet.db.state.paths import Path
from blobnet.db.state.plan import RestorePlan
from blobnet.db.state.saved import Saved
from blobnet.db.state.selection import Selection
from blobnet.db.state.value_updates import Everyday


class Fit(RestorePlan):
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
        super().__init__(location, undo, strict, selection)
        self._template, self._revival = template, Revival(template, location)
        # Weakly, or all that was loaded would stay in memory until the next full collection.
        plan = weakref.proxy(self)
        self._containers = Containers(plan)
        self._everyday = Everyday(plan, self._containers, self._revival)

    def check(self, state: Any) -> Any:
        """Give the template, or its replacement if it is immutable. `make` then fills it."""
        if is_store(self._template):
            stores.fit_blobs(self._template, state, self._location, self)
            result = self._template
        else:
            result = self.match(self._template, state, ())
        self._settle(state)
        self._warn_of_losses()
        return result

    def _warn_of_losses(self) -> None:
        if dropped := ", ".join(map(paths.as_code, self._containers.dropped[:5])):
            warn(
                f"{self._location} has no {dropped}, so the restored state has none either. To "
                "keep entries that the script has gained since, pass strict=False.",
                RuntimeWarning,
            )
        if self._revival.strangers and not is_store(self._template):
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

    def entries(
        self, old: Mapping[Any, Any], new: Mapping[Any, Any], path: Path, *, in_place: bool
    ) -> dict[Any, Any]:
        return self._containers.entries(old, new, path, in_place)

    def match(self, old: Any, new: Any, path: Path, *, in_place: bool = True) -> Any:
        if old is None:
            return self.value(new)
        if plain_values.is_scalar(old):
            if (kind := kinds.kind_of(old)) is not None:
                return self._everyday.match(kind, old, new, path, in_place)
            return (
                self.value(new) if plain_values.can_replace(old, new) else self.kept(old, new, path)
            )
        if len(path) > paths.DEEPEST:
            return self.kept(old, new, path)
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
        if type(old) not in paths.MAPPINGS and (kind := kinds.kind_of(old)) is not None:
            return self._everyday.match(kind, old, new, path, in_place)
        if isinstance(old, MutableMapping):
            return self._mapping(self._unshared(old, new, in_place), new, path, in_place)
        return new if type(new) is type(old) else self.kept(old, new, path)

    def _unshared(self, old: Any, new: Any, in_place: bool) -> Any:
        """One container may stand in two places, as JAX's parameters and their average first do."""
        return copy.copy(old) if in_place and self.is_taken(old, new) else old

    def _object(self, holder: Holder, new: Any, path: Path, in_place: bool) -> Any:
        if in_place and holder.changes_in_place() and self.is_taken(holder.value, new):
            self.misfit(path, TIED)
            return holder.value
        self._containers.roots.add(path)
        try:
            return holder.fit(new, path, self, in_place=in_place)
        except Error:
            raise
        except Exception as error:
            raise Error(f"{paths.as_code(path)} cannot give its state: {error!r}") from error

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
            return self.kept(old, new, path)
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
            return self.kept(old, new, path)
        if str(new) != leaf.describe():
            # An object's empty array is one that it has yet to fill.
            is_open = not in_place and 0 in old.shape
            return self.value(new) if is_open else self.kept(old, new, path)
        # One array may stand in two places of the template, and cannot hold two values.
        if in_place and leaf.is_writable() and self.fill(leaf, new):
            return old
        try:
            return self._revival.once(new, leaf.place(), lambda: leaf.replacement(new))
        except (TypeError, ValueError) as error:
            self.misfit(path, f"cannot be made: {error}")
            return old

    def _mapping(self, old: Any, new: Any, path: Path, in_place: bool) -> Any:
        if not isinstance(new, Mapping):
            return self.kept(old, new, path)
        fitted = self._containers.of_dict(old, old, new, path, in_place)
        if not in_place:
            # The saved container, since its type and `_metadata` are what the object expects.
            return like(new, fitted)
        if list(fitted)[: len(old)] != list(old):
            self.write(old.clear)
        self.write(functools.partial(assign, old, fitted))
        return old

    def _sequence(self, old: Any, new: Any, path: Path, in_place: bool) -> Any:
        if not self._containers.is_sequence(new, path):
            return self.kept(old, new, path)
        items = self._containers.of_list(old, old, new, path, in_place)
        if in_place and type(old) is list:
            self.write(functools.partial(operator.setitem, old, slice(None), items))
            return old
        return type(old)(items)
