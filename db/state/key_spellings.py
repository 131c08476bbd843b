"""Finds stored entries whose keys differ from a template's only in how they are spelled."""

from collections.abc import Mapping
from typing import Any

from blobnet.db.state import wrappers


class Regrouped(dict[str, Any]):
    """Entries of a flat file, such as safetensors, whose joined names start with the same key."""


def regroup(new: Mapping[Any, Any], old: Mapping[Any, Any]) -> dict[Any, Any]:
    """Give the saved entries under the template's keys, if only joining or wrappers differ."""
    absent = {str(key): key for key in old if key not in new}
    spelling, regrouped = wrappers.respelled(new, old), dict[Any, Any]()
    for key, value in new.items():
        first, _, rest = key.partition("/") if isinstance(key, str) else (None, "", "")
        if key in old or key in spelling or first not in absent:
            regrouped[spelling.get(key, key)] = value
        elif not rest:
            regrouped[absent[first]] = value
        elif isinstance(group := regrouped.setdefault(absent[first], Regrouped()), Regrouped):
            group[rest] = value
    return regrouped
