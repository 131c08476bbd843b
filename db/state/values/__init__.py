"""The kinds of everyday value that a state may hold. A new kind is one entry of a `KINDS` table.

A file can only choose among these entries, and among the classes in the caller's template.
"""

import functools
import importlib
import sys
from collections.abc import Iterator
from typing import Any

from blobnet.db.state.values.base import Kind

# By the prefix of their kinds' names. A framework's table counts only if the caller imported it.
_FRAMEWORKS = {"numpy": "numpy", "torch": "pytorch", "jax": "jax", "omegaconf": "omegaconf"}
_BASIC = (type(None), bool, int, float, complex, str, bytes, dict, list, tuple)


@functools.cache
def _table(module: str) -> dict[str, Kind]:
    """Imported late, since most states need none of them."""
    return {kind.name: kind for kind in importlib.import_module(f"{__name__}.{module}").KINDS}


def _kinds() -> Iterator[Kind]:
    imported = [module for name, module in _FRAMEWORKS.items() if sys.modules.get(name)]
    for module in (*imported, "standard", "classes"):
        yield from _table(module).values()


def kind_of(value: object) -> Kind | None:
    if isinstance(value, type):
        return next((k for k in _kinds() if any(x is value for x in k.classes().values())), None)
    cls: type = type(value)
    return kind_of_instances(cls)


@functools.lru_cache(maxsize=1024)
def kind_of_instances(cls: type) -> Kind | None:
    return None if cls in _BASIC else next((kind for kind in _kinds() if kind.takes(cls)), None)


def unwrapped(value: Any) -> Any:
    """Give an everyday container as its dict or list, which can be walked without side effects."""
    kind = kind_of(value)
    return kind.contents(value) if kind is not None and kind.is_container else value


def is_out_of_reach(name: str) -> bool:
    """Tell whether a kind is that of a framework which is not imported."""
    framework = name.partition(".")[0]
    return framework in _FRAMEWORKS and not sys.modules.get(framework)


def named(name: str) -> Kind | None:
    framework = name.partition(".")[0]
    if framework in _FRAMEWORKS:
        return _table(_FRAMEWORKS[framework]).get(name)
    return _table("standard").get(name) or _table("classes").get(name)
