"""Paths to the entries of a state."""

import collections
from collections.abc import Hashable
from typing import TypeAlias

Path: TypeAlias = tuple[Hashable, ...]

# Deeper states are refused, in memory and in files.
DEEPEST = 100
# The mappings that come back with their own type.
MAPPINGS = (dict, collections.OrderedDict, collections.Counter)


def as_name(path: Path) -> str:
    """Give the name that `names=` and other readers of the db know an entry by."""
    return "/".join(map(str, path))


def as_code(path: Path) -> str:
    shown = path if len(path) <= 12 else (*path[:8], ..., *path[-3:])
    return "state" + "".join("[...]" if key is ... else f"[{key!r:.200}]" for key in shown)
