"""Decides which entries a template's dicts and lists end up with.

Arrays and objects must be on both sides. Plain values, such as metrics, come and go as a run does.
"""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from blobnet.db.state import adapters, kinds, plain_values, trees
from blobnet.db.state.adapters.base import Holder, Leaf
from blobnet.db.state.key_spellings import Regrouped, regroup
from blobnet.db.state.paths import Path
from blobnet.db.state.plan import RestorePlan
from blobnet.db.state.saved import Pending, Saved


class Containers:
    """Each method gives new contents, and leaves it to its caller to put them in place.

    Attributes:
        roots: Where the state and its objects' states start. The script relies on their keys.
        dropped: The template's entries that go, because they were not saved.
    """

    def __init__(self, plan: RestorePlan) -> None:
        self.roots: set[Path] = {()}
        self.dropped: list[Path] = []
        self._plan = plan

    def entries(
        self, old: Mapping[Any, Any], new: Mapping[Any, Any], path: Path, in_place: bool
    ) -> dict[Any, Any]:
        """For containers whose keys must agree."""
        new = self._rekeyed(new, old)
        fitted = self._matched(old, new, path, in_place)
        for key in new:
            if key not in old and in_place:
                self._plan.extra((*path, trees.label_of(key)))
            elif key not in old:
                # An object may gain entries as it works.
                fitted[key] = self._plan.value(new[key])
        return fitted

    def _rekeyed(self, new: Mapping[Any, Any], old: Mapping[Any, Any]) -> Mapping[Any, Any]:
        if new.keys() == old.keys():
            return new
        new = {self._plan.value(key): value for key, value in new.items()}
        return new if all(key in new for key in old) else regroup(new, old)

    def _matched(
        self, old: Mapping[Any, Any], new: Mapping[Any, Any], path: Path, in_place: bool
    ) -> dict[Any, Any]:
        """Give what should stand under each key of `old`, whatever else `new` has."""
        fitted, plan = dict(old), self._plan
        for key, value in old.items():
            inner = (*path, key if type(key) is str else trees.label_of(key))
            if key in new:
                fitted[key] = plan.match(value, new[key], inner, in_place=in_place)
            else:
                leaf = adapters.adapt(value) if in_place and hasattr(type(value), "shape") else None
                plan.missing(inner, leaf if isinstance(leaf, Leaf) else None, value)
        return fitted

    def of_dict(self, owner: Any, old: Any, new: Any, path: Path, in_place: bool) -> dict[Any, Any]:
        """Give the entries that `owner`, which has `old`, is to have."""
        plan, is_root = self._plan, path in self.roots
        is_tally = isinstance(owner, collections.defaultdict)
        if not (old or is_tally) or (isinstance(owner, collections.Counter) and plan.selects(path)):
            return dict(plan.value(dict(new)))
        if not (is_tally or _are_metrics(old, new, is_root)):
            return self.entries(old, new, path, in_place)
        new = self._rekeyed(new, old)
        may_drop = plan.takes_whole(path) if is_tally else self._may_drop(path) and not is_root
        absent = (key for key in old if may_drop and key not in new)
        lost = dict.fromkeys(key for key in absent if plain_values.is_plain(old[key]))
        if not is_tally:
            self.dropped += [(*path, trees.label_of(key)) for key in lost]
        fitted = self._matched({k: x for k, x in old.items() if k not in lost}, new, path, in_place)
        for key in [key for key in new if key not in old]:
            blank = _blank_entry(owner, new[key])
            fitted[key] = plan.match(blank, new[key], (*path, trees.label_of(key)))
        order = new if plan.takes_whole(path) and not is_root else ()
        return dict.fromkeys(order) | fitted

    def _may_drop(self, path: Path) -> bool:
        return self._plan.is_strict and self._plan.takes_whole(path)

    def of_config(self, old: Any, new: Any, path: Path) -> Any:
        """For nested dicts and lists whose present values say nothing of what fits."""
        saved = self._plan.value(new)
        if self._may_drop(path):
            self.dropped += _absent(old, saved, path)
            return saved
        for inner in _absent(old, saved, path):
            self._plan.missing(inner)
        return _overlaid(old, saved)

    def of_fields(
        self, fields: Sequence[str], stored: Any, old: Any, new: Any, path: Path, in_place: bool
    ) -> dict[str, Any]:
        """A class's `fields` must be those that were `stored`. Other attributes come and go."""
        new = self._rekeyed(new, old)
        wanted = {key: value for key, value in old.items() if key in fields or key in new}
        fitted = self._matched(wanted, new, path, in_place)
        for key in [key for key in new if key not in fitted]:
            if key in fields or (isinstance(key, str) and key not in stored):
                fitted[key] = self._plan.value(new[key])
            else:
                self._plan.extra((*path, key))
        return {**old, **fitted}

    def is_sequence(self, new: Any, path: Path) -> bool:
        """Items that were chosen one by one, or read from a flat file, are a dict by position."""
        is_partial = isinstance(new, dict) and not self._plan.takes_whole(path)
        return isinstance(new, list | tuple | Regrouped) or is_partial

    def of_list(self, owner: Any, old: Any, new: Any, path: Path, in_place: bool) -> list[Any]:
        """Give the items that `owner`, which has `old`, is to have."""
        if not isinstance(new, dict):
            if plain_values.is_basic(old) and plain_values.is_basic(new):
                return list(new)
            if not old:
                return list(self._plan.value(list(new)))
            is_window = isinstance(owner, collections.deque) and plain_values.is_data(old)
            if is_window or (plain_values.is_plain(old) and plain_values.is_record(new)):
                return self._history(old, new, path, in_place)
            new = dict(enumerate(new))
        return list(self.entries(dict(enumerate(old)), new, path, in_place).values())

    def _history(self, old: Any, new: Any, path: Path, in_place: bool) -> list[Any]:
        """It is as long as the run was. The template's items serve only for their classes."""
        guided = {
            n: self._plan.match(was, saved, (*path, n), in_place=in_place)
            for n, (was, saved) in enumerate(zip(old, new, strict=False))
            if _is_guide(was, saved)
        }
        items = self._plan.value([None if n in guided else saved for n, saved in enumerate(new)])
        # While JAX is imported, a named tuple is stored as any pytree is: without its class.
        if fields := getattr(type(last := old[-1]), "_fields", None):
            is_one = [type(item) is dict and tuple(item) == fields for item in items]
            pairs = zip(items, is_one, strict=True)
            items = [last._make(item.values()) if fits else item for item, fits in pairs]
        return [guided.get(n, item) for n, item in enumerate(items)]


def _are_metrics(old: Any, new: Any, is_root: bool) -> bool:
    # A quick answer for the dicts of arrays, of which there may be thousands.
    if type(first := next(iter(new.values()), None)) is Saved and first.ndim:
        return False
    is_saved_plain = plain_values.is_plain if is_root else plain_values.is_record
    return plain_values.is_plain(dict(old)) and is_saved_plain(dict(new))


def _is_guide(old: Any, new: Any) -> bool:
    if plain_values.is_basic(old) or not plain_values.is_plain(old):
        return False
    if isinstance(new, Pending):
        return new.class_name == type(old).__name__
    if hasattr(type(old), "_fields"):
        return isinstance(new, dict)
    return type(old) is type(new)


def _blank_entry(owner: Any, new: Any) -> Any:
    """A `defaultdict` knows what its entries are, which may be objects of the user's."""
    factory = owner.default_factory if isinstance(owner, collections.defaultdict) else None
    # Not called for what cannot be an object's state, since it may count its calls.
    blank = factory() if factory is not None and isinstance(new, dict | list | tuple) else None
    is_alike = isinstance(new, Pending) and new.kind is kinds.kind_of(blank)
    return blank if is_alike or isinstance(adapters.adapt(blank), Holder) else None


def _absent(old: Any, new: Any, path: Path) -> Iterator[Path]:
    for key, value in old.items() if isinstance(old, dict) and isinstance(new, dict) else ():
        inner = (*path, trees.label_of(key))
        yield from _absent(value, new[key], inner) if key in new else [inner]


def _overlaid(old: Any, new: Any) -> Any:
    is_by_position = isinstance(old, list) and isinstance(new, dict) and {*map(type, new)} == {int}
    if not (is_by_position or (isinstance(old, dict) and isinstance(new, dict))):
        return new
    entries = dict(enumerate(old) if is_by_position else old)
    entries |= {key: _overlaid(entries.get(key), value) for key, value in new.items()}
    return list(entries.values()) if is_by_position else entries
