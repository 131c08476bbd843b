"""Makes live values of stored ones, where the template has nothing to put them in."""

import collections
import contextlib
import copy
import dataclasses
import functools
import typing
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping
from typing import Any

from blobnet.base.errors import Error
from blobnet.db.state import adapters, kinds, marks, paths, plain_values
from blobnet.db.state.adapters.base import Holder
from blobnet.db.state.kinds import Kind
from blobnet.db.state.marks import PerRank
from blobnet.db.state.saved import Pending, Saved, together


class Revival:
    """A class of the user's is found by its name, among those that the template shows anywhere.

    Attributes:
        strangers: The names of those that were not found, whose values came back as plain ones.
    """

    def __init__(self, template: Any, location: str) -> None:
        self.strangers: dict[str, None] = {}
        self._template, self._location = template, location
        self._built: dict[Hashable, Any] = {}
        self._arrays = functools.cache(lambda: adapters.arrays_in(template))

    def value(self, new: Any) -> Any:
        if plain_values.is_scalar(new):
            return new
        with together():
            return self._value(new)

    def once(self, saved: Saved, place: Hashable, build: Callable[[], Any]) -> Any:
        """Build an array only once for each place, so that tied entries become one object."""
        if (key := (saved, place)) not in self._built:
            self._built[key] = build()
        return self._built[key]

    def _value(self, new: Any) -> Any:
        if isinstance(new, Saved):
            return self.once(new, new.kind, lambda: adapters.build(new, self._arrays))
        if isinstance(new, Pending):
            return self._everyday(new)
        if isinstance(new, dict):
            return like(new, {self._value(key): self._value(item) for key, item in new.items()})
        if isinstance(new, PerRank) and new is not marks.LEFT_BEHIND:
            return PerRank(self._value(new.value))
        if isinstance(new, slice):
            return slice(*self._value((new.start, new.stop, new.step)))
        is_collection = type(new) in (list, tuple, set, frozenset)
        return type(new)(map(self._value, new)) if is_collection else new

    def _everyday(self, new: Pending) -> Any:
        kind, contents, details = new.kind, self._value(new.contents), self._value(new.details)
        cls = self.class_of(new) if kind.is_users else None
        if kind.is_users and cls is None:
            # A subclass of a number or of a list mostly serves as well without its class.
            if kind.form in (dict, object):
                self.strangers[new.class_name] = None
            return contents
        try:
            if kind.is_container and isinstance(contents, tuple):
                contents, details = dict(zip(details[-1], contents, strict=True)), details[:-1]
            return kind.made(*[cls] * kind.is_users, contents, *details)
        except (LookupError, TypeError, ValueError) as error:
            raise Error(
                f"{self._location} does not fit the state: a {new.class_name:.80} in it cannot "
                f"be made: {error}\nNothing was changed."
            ) from error

    def class_of(self, new: Pending) -> type | None:
        found = self._classes.get((new.kind, new.class_name), ())
        return next(iter(found)) if len(found) == 1 else None

    @functools.cached_property
    def _classes(self) -> Mapping[tuple[Kind, str], set[type]]:
        found = collections.defaultdict(set)
        waiting, seen = set(_classes_in(self._template, 0, {})), set()
        while waiting:
            seen.add(cls := waiting.pop())
            if (kind := kinds.kind_of_instances(cls)) is not None and kind.is_users:
                found[kind, cls.__name__].add(cls)
                waiting |= set(_classes_of_fields(cls)) - seen
        return found


def _classes_in(value: Any, depth: int, seen: dict[int, Any]) -> Iterator[type]:
    yield type(value)
    if plain_values.is_scalar(value) or id(value) in seen or depth > paths.DEEPEST:
        return
    seen[id(value)] = value
    held = list(value) if isinstance(value, set | frozenset) else []
    if isinstance(value, PerRank):
        held.append(value.value)
    if isinstance(value, collections.defaultdict) and isinstance(value.default_factory, type):
        yield value.default_factory
    for entry in adapters.entries(value, _held_by).items():
        held += entry
    for member in held:
        yield from _classes_in(member, depth + 1, seen)


def _held_by(holder: Holder) -> Mapping[Any, Any]:
    # If an object cannot give its state, the restore will say so.
    with contextlib.suppress(Exception):
        return holder.samples()
    return {}


def _classes_of_fields(cls: type) -> Iterator[type]:
    """A field that is None or empty so far may be annotated with what it will hold."""
    if not (dataclasses.is_dataclass(cls) or issubclass(cls, tuple)):
        return
    try:
        hints = list(typing.get_type_hints(cls).values())
    except Exception:
        # Some name in them is local to a function, or imported only for a type checker.
        hints = [x for base in cls.__mro__ for x in getattr(base, "__annotations__", {}).values()]
    while hints:
        hints += typing.get_args(hint := hints.pop())
        if isinstance(hint, type):
            yield hint


def like(mapping: Any, entries: Mapping[Any, Any]) -> Any:
    """Give a mapping of other entries, with the type and the `_metadata` of a stored one."""
    made = copy.copy(mapping) if type(mapping) in paths.MAPPINGS else {}
    made.clear()
    assign(made, entries)
    return made


def assign(mapping: MutableMapping[Any, Any], entries: Mapping[Any, Any]) -> None:
    # Not `update`, which a Counter takes for addition.
    for key, value in entries.items():
        mapping[key] = value
