"""Pytrees, and Flax's objects, which are pytrees that change in place."""

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax

from blobnet.base.errors import warn
from blobnet.db.state.adapters.base import Fit, Holder, Names, Stage, Traits
from blobnet.db.state.paths import Path


class Node(Holder):
    """A pytree. If it can change, it takes the new children, since its user may hold it too."""

    @functools.cached_property
    def _parts(self) -> tuple[dict[Any, Any], Any]:
        # Only the first node asked about is the root, even if it holds itself.
        asked = itertools.count()
        children, shape = jax.tree_util.tree_flatten_with_path(
            self.value, lambda _: next(asked) > 0
        )
        return {_plain_key(key): child for (key,), child in children}, shape

    def state(self) -> dict[Any, Any]:
        """Functions, such as the activations in Equinox's layers, belong to the script."""
        return {key: child for key, child in self._parts[0].items() if not _is_function(child)}

    def members(self) -> Mapping[Any, Any]:
        return self._parts[0]

    def traits(self, names: Callable[[], Names]) -> Traits:
        return {"static": numbers} if (numbers := self._static_numbers()) else {}

    def _static_numbers(self) -> dict[str, float]:
        """Flags are left out, since `train` and `eval` turn them to and fro."""
        attributes = getattr(self.value, "__dict__", {}).items()
        numbers = ((name, x) for name, x in attributes if type(x) in (int, float))
        # Children without names may be any of the attributes.
        children = [id(child) for key, child in self._parts[0].items() if isinstance(key, int)]
        others = ((name, x) for name, x in numbers if name not in self._parts[0])
        return {name: x for name, x in others if id(x) not in children and abs(x) < 2**63}

    def _warn_of_static_numbers(self, saved: Mapping[str, Any]) -> None:
        for name, number in self._static_numbers().items():
            if saved.get(name, number) != number:
                warn(
                    f"{type(self.value).__name__}.{name} was {saved[name]} when it was saved, and "
                    f"stays {number}: it is static, and so is not restored. If training changes "
                    "it, make it a leaf of the pytree, or an nnx.Variable."
                )

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        children, shape = self._parts
        if not isinstance(new, Mapping):
            fit.mismatch(self.value, new, path)
            return self.value
        if isinstance(static := getattr(new, "traits", {}).get("static"), dict):
            fit.attempt(Stage.OBJECTS, path, lambda: self._warn_of_static_numbers(static))
        fitted = children | fit.entries(self.state(), new, path, in_place=in_place)
        for key in fitted.keys() - children.keys():
            fit.extra((*path, key))
        if all(fitted[key] is child for key, child in children.items()):
            return self.value
        rebuilt = shape.unflatten([fitted[key] for key in children])
        if not (in_place and self.changes_in_place()):
            return rebuilt
        fit.write(functools.partial(self._become, rebuilt))
        return self.value

    def changes_in_place(self) -> bool:
        kind = type(self.value)
        if dataclasses.is_dataclass(kind):
            return not kind.__dataclass_params__.frozen  # type: ignore[attr-defined]
        is_value = isinstance(self.value, tuple | dict | list) or kind.__module__.startswith("jax.")
        return hasattr(self.value, "__dict__") and not is_value

    def _become(self, rebuilt: Any) -> None:
        if hasattr(rebuilt, "__dict__"):
            vars(self.value).update(vars(rebuilt))
        else:
            for field in dataclasses.fields(rebuilt):
                setattr(self.value, field.name, getattr(rebuilt, field.name))


class Variable(Node):
    """What a Flax module keeps each of its arrays in."""

    def changes_in_place(self) -> bool:
        return True

    def _become(self, rebuilt: Any) -> None:
        self.value.update_from_state(rebuilt)


class Graph(Holder):
    """A Flax object that is no pytree. It is saved as its `nnx.state`."""

    def __init__(self, value: Any, nnx: Any) -> None:
        super().__init__(value)
        self._nnx = nnx

    def state(self) -> Any:
        return self._nnx.state(self.value)

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        state = fit.match(self.state(), new, path)
        fit.write(lambda: self._nnx.update(self.value, state))
        return self.value


def _is_function(value: Any) -> bool:
    if not callable(value) or not jax.tree_util.all_leaves([value]):
        return False
    if isinstance(value, functools.partial):
        return _is_function(value.func)
    return isinstance(value, jax.numpy.ufunc) or inspect.isroutine(inspect.unwrap(value))


def _plain_key(key: Any) -> Any:
    return next((getattr(key, n) for n in ("name", "key", "idx") if hasattr(key, n)), str(key))
