"""One adapter for each framework. A framework counts only if the caller has imported it."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from blobnet.db.state import kinds, paths
from blobnet.db.state.adapters import builtin
from blobnet.db.state.adapters.base import Holder, Leaf, Names
from blobnet.db.state.marks import PerRank
from blobnet.db.state.saved import Saved

_ADAPTERS = {"torch": "pytorch", "jax": "jax"}


def _adapter(framework: str) -> Any:
    if framework not in _ADAPTERS or sys.modules.get(framework) is None:
        return None
    name = f"{__name__}.{_ADAPTERS[framework]}"
    return sys.modules.get(name) or importlib.import_module(name)


def adapt(value: object) -> Leaf | Holder | None:
    """Give the adapter of an array or an object. An object's own `state_dict` outranks a pytree."""
    found: Leaf | Holder | None = None
    for adapter in (_adapter("torch"), builtin, _adapter("jax")):
        if adapter is not None and (found := adapter.adapt(value)) is not None:
            break
    return found


def build(saved: Saved, live: Callable[[], Sequence[Any]] = tuple) -> Any:
    """Give an array as its own framework's; or as NumPy's, if that framework is not imported.

    `live` gives the template's arrays. What was a DTensor becomes one again beside any of those.
    """
    adapter = _adapter(saved.kind)
    return builtin.build(saved) if adapter is None else adapter.build(saved, live)


def arrays_in(state: Any) -> list[Any]:
    return [value for _, value in _members(state, (), set())]


def revive(traits: Mapping[str, Any], state: Any) -> Any:
    """Make an object from its state; or give the state, if its framework is not imported."""
    adapter = _adapter(traits["type"].partition(".")[0])
    return state if adapter is None else adapter.revive(traits, state)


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


def new_audit() -> Callable[[Any, Mapping[str, Any]], Iterable[str]]:
    """Give what takes a run's states, each with its blobs, and tells what they leave out."""
    adapter = _adapter("torch")
    return (lambda state, blobs: ()) if adapter is None else adapter.Audit().omissions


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
