"""One adapter for each framework. A framework counts only if the caller has imported it."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from blobnet.db.state import kinds, paths
from blobnet.db.state.adapters.base import Adapter, Audit, Holder, Leaf, Names
from blobnet.db.state.marks import PerRank
from blobnet.db.state.saved import Saved

# By a framework's top-level module, that of its adapter. The first that knows a value takes it, so
# an object's own `state_dict`, which `builtin` looks for, outranks its being one of JAX's pytrees.
_MODULES = {"torch": "pytorch", "numpy": "builtin", "jax": "jax"}
# Those whose arrays are marked as theirs when they are stored.
FRAMEWORKS = frozenset(_MODULES) - {"numpy"}


@functools.cache
def _loaded(framework: str) -> Adapter:
    adapter: Adapter = importlib.import_module(f"{__name__}.{_MODULES[framework]}").ADAPTER
    return adapter


def _in_use() -> list[Adapter]:
    return [_loaded(framework) for framework in _MODULES if sys.modules.get(framework)]


def _adapter(framework: str) -> Adapter:
    """NumPy stands in for a framework that is not imported."""
    return _loaded(framework if framework in _MODULES and sys.modules.get(framework) else "numpy")


def adapt(value: object) -> Leaf | Holder | None:
    """Wrap an array or an object that some adapter knows."""
    for adapter in _in_use():
        if (found := adapter.adapt(value)) is not None:
            return found
    return None


def build(saved: Saved, live: Callable[[], Sequence[Any]] = tuple) -> Any:
    """Give an array as its own framework's; or as NumPy's, if that framework is not imported.

    `live` gives the template's arrays. What was a DTensor becomes one again beside any of those.
    """
    return _adapter(saved.kind).build(saved, live)


def arrays_in(state: Any) -> list[Any]:
    return [value for _, value in _members(state, (), set())]


def revive(traits: Mapping[str, Any], state: Any) -> Any:
    """Make an object from its state; or give the state, if its framework is not imported."""
    return _adapter(traits["type"].partition(".")[0]).revive(traits, state)


def entries(value: Any, of_holder: Callable[[Holder], Mapping[Any, Any]]) -> Mapping[Any, Any]:
    """Give what a value holds by key: a container's entries, or what `of_holder` says."""
    if type(value) in (list, tuple):
        return dict(enumerate(value))
    if type(value) is not dict and isinstance(holder := adapt(value), Holder):
        return of_holder(holder)
    if (contents := kinds.unwrapped(value)) is not value:
        return entries(contents, of_holder)
    return value if isinstance(value, Mapping) else {}


def is_distributed(value: Any, depth: int = 0, seen: dict[int, Any] | None = None) -> bool:
    """Tell whether a state holds an array that belongs to several processes."""
    seen = {} if seen is None else seen
    if id(value) in seen or depth > paths.DEEPEST or type(value) in (bool, int, float, str):
        return False
    seen[id(value)] = value
    adapter = None if type(value) in (dict, list, tuple) else adapt(value)
    if adapter is not None and adapter.is_distributed():
        return True
    held = entries(value, _held_by).values()
    return any(is_distributed(member, depth + 1, seen) for member in held)


def _held_by(holder: Holder) -> Mapping[Any, Any]:
    # If an object cannot give its state, the save or the restore will say so.
    with contextlib.suppress(Exception):
        return holder.members() or {"state": holder.state()}
    return {}


def watch(value: Any, depth: int = 0, seen: set[int] | None = None) -> None:
    """Show the adapters a state that is about to be used, and was not restored."""
    seen = set() if seen is None else seen
    if type(value) in (bool, int, float, str) or id(value) in seen or depth > paths.DEEPEST:
        return
    seen.add(id(value))
    if isinstance(value, PerRank):
        watch(value.value, depth + 1, seen)
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            watch(member, depth + 1, seen)
    elif isinstance(holder := adapt(value), Holder):
        holder.watch()


def new_audit() -> Audit:
    audits = [adapter.new_audit() for adapter in _in_use() if adapter.new_audit]
    return lambda state, blobs: (omission for audit in audits for omission in audit(state, blobs))


def names_in(state: Any) -> Names:
    names: dict[int, list[str]] = {}
    for path, value in _members(state, (), set()):
        names.setdefault(id(value), []).append(paths.as_name(path))
    return names


def _members(value: Any, path: paths.Path, seen: set[int]) -> Iterator[tuple[paths.Path, Any]]:
    if hasattr(type(value), "shape") and kinds.kind_of(value) is None:
        yield path, value
    elif id(value) not in seen and len(path) < paths.DEEPEST:
        seen.add(id(value))
        for key, member in entries(value, lambda holder: holder.members()).items():
            yield from _members(member, (*path, key), seen)
