"""Restores the values that `values` has kinds for: in place if they can change, or else anew."""

import contextlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from blobnet.db.state import plain_values
from blobnet.db.state.adapters.base import Stage
from blobnet.db.state.containers import Containers
from blobnet.db.state.kinds import Kind
from blobnet.db.state.new_values import Revival
from blobnet.db.state.paths import Path
from blobnet.db.state.plan import RestorePlan
from blobnet.db.state.saved import Pending


class Everyday:
    def __init__(self, plan: RestorePlan, containers: Containers, revival: Revival) -> None:
        self._plan, self._containers, self._revival = plan, containers, revival

    def match(self, kind: Kind, old: Any, new: Any, path: Path, in_place: bool) -> Any:
        """Give what should stand in place of `old`, which is left alone unless `in_place`."""
        if new is None and plain_values.is_plain(old):
            return None
        if kind.is_container:
            return self._container(kind, old, new, path, in_place)
        if kind.is_users and (isinstance(new, Pending) and new.kind is kind):
            is_same = new.class_name == type(old).__name__
            cls = type(old) if is_same else self._revival.class_of(new) or type(old)
            parts = self._plan.value((new.contents, *new.details))
            return self._made(old, path, lambda: kind.made(cls, *parts))
        if kind.is_users and plain_values.is_scalar(new) and isinstance(new, kind.form):
            # It was saved as its plain value.
            with contextlib.suppress(ValueError):
                return kind.remade(old, new)
        if not plain_values.can_replace(old, new):
            return self._plan.kept(old, new, path)
        made = self._plan.value(new)
        if in_place and kind.changes_in_place(old) and not self._plan.is_taken(old, new):
            return self._put(kind, old, path, made, ())
        return made

    def _container(self, kind: Kind, old: Any, new: Any, path: Path, in_place: bool) -> Any:
        if type(new) is type(old):
            return new  # Its class has a codec.
        before, is_tagged = kind.contents(old), isinstance(new, Pending) and new.kind is kind
        is_sequence = self._containers.is_sequence(new, path)
        if not (isinstance(new, Mapping) if kind.form is dict else is_sequence):
            return self._plan.kept(old, new, path)
        is_changed = in_place and kind.changes_in_place(old) and not self._plan.is_taken(old, new)
        contents: Any
        if kind.is_untyped:
            saved = new.contents if isinstance(new, Pending) else new
            contents = self._containers.of_config(before, saved, path)
        elif kind.fields:
            fields = kind.fields(type(old)), new.details[0] if is_tagged and new.details else new
            contents = self._containers.of_fields(*fields, before, new, path, in_place)
            if not is_changed and _are_same(contents, before):
                return old
        else:
            fit = self._containers.of_dict if kind.form is dict else self._containers.of_list
            contents = fit(old, before, new, path, in_place)
        is_own = kind.fields or not is_tagged
        details = kind.details(old) if is_own else self._plan.value(new.details)
        if is_changed:
            return self._put(kind, old, path, contents, details)
        return self._made(old, path, lambda: kind.remade(old, contents, *details))

    def _made(self, old: Any, path: Path, make: Callable[[], Any]) -> Any:
        try:
            return make()
        except ValueError as error:
            self._plan.misfit(path, f"cannot be made: {error}")
            return old

    def _put(self, kind: Kind, old: Any, path: Path, contents: Any, details: Sequence[Any]) -> Any:
        """As an attempt, since a class of the user's or a typed config may refuse."""

        def change() -> None:
            assert kind.put is not None
            self._plan.undo.callback(kind.put, old, kind.contents(old), *kind.details(old))
            kind.put(old, contents, *details)

        self._plan.attempt(Stage.VALUES, path, change)
        return old


def _are_same(first: dict[Any, Any], second: dict[Any, Any]) -> bool:
    return list(first) == list(second) and all(map(operator.is_, first.values(), second.values()))
