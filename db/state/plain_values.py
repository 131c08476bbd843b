"""Tells plain values, which a restore takes as they were saved, from arrays and objects."""

import numbers
import os
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np

from blobnet.db.state import adapters, kinds, paths
from blobnet.db.state.adapters.base import Leaf
from blobnet.db.state.saved import Annotated, Pending, Saved

# The abstract class comes last, since it is slow to ask.
_SCALARS = (str, float, int, bytes, np.generic, numbers.Number)


def is_scalar(value: object) -> bool:
    return value is None or isinstance(value, _SCALARS)


def can_replace(old: object, new: Any) -> bool:
    """Whether a stored value may take the place of a scalar or another constant."""
    if isinstance(new, Pending) and not new.kind.is_container:
        new = new.contents
    if isinstance(new, Saved):
        return new.shape == () and _family(old) == "number"
    # An option that is given as text is often converted later on, to a device or a date.
    is_converted = type(old) is str and getattr(kinds.kind_of(new), "form", None) is str
    return new is None or is_converted or _family(new) == _family(old)


def _family(value: object) -> object:
    if isinstance(value, str | os.PathLike):
        return "text"
    if isinstance(value, bytes | bytearray):
        return "bytes"
    if isinstance(value, type | np.dtype):
        return "type"
    if isinstance(value, set | frozenset):
        return "set"
    if isinstance(value, np.datetime64 | np.timedelta64):
        return type(value)
    return "number" if is_scalar(value) else type(value)


def is_basic(value: Any, depth: int = 0) -> bool:
    """Whether a value is made of nothing but Python's scalars, dicts, lists and tuples."""
    if type(value) not in (list, tuple, dict) or depth > paths.DEEPEST:
        return is_scalar(value)
    if type(value) is dict and not all(map(is_scalar, value)):
        return False
    return all(is_basic(x, depth + 1) for x in (value.values() if type(value) is dict else value))


def is_plain(value: Any) -> bool:
    """Whether a live or a stored value holds no array, and no object with a state."""
    return _holds_only(value, lambda other: False, 0)


def is_record(value: Any) -> bool:
    """Whether a stored value is plain but for arrays without axes, such as a loss."""
    return _holds_only(value, lambda other: isinstance(other, Saved) and not other.ndim, 0)


def is_data(value: Any) -> bool:
    """Whether a live value is plain but for arrays."""
    return _holds_only(value, lambda other: isinstance(adapters.adapt(other), Leaf), 0)


def is_storable(value: Any) -> bool:
    return _holds_only(value, lambda other: adapters.adapt(other) is not None, 0)


def _holds_only(value: Any, is_allowed: Callable[[Any], bool], depth: int) -> bool:
    if is_scalar(value):
        return True
    if (held := _held_by(value)) is None:
        return is_allowed(value)
    return depth <= paths.DEEPEST and all(_holds_only(x, is_allowed, depth + 1) for x in held)


def _held_by(value: Any) -> Iterable[Any] | None:
    """Give what a container holds, nothing for a constant, and None for anything else."""
    if isinstance(value, Pending):
        return _held_by(value.contents) or ()
    if type(value) in (list, tuple):
        return cast(Iterable[Any], value)
    if type(value) in paths.MAPPINGS:
        return cast(Iterable[Any], value.values())
    if isinstance(value, Saved | Annotated) or (kind := kinds.kind_of(value)) is None:
        return None
    if not kind.is_container or kind.is_untyped:
        return ()
    # To JAX a named tuple is a pytree, and one without fields is a part of an optimizer.
    is_object = not value if isinstance(value, tuple) else adapters.adapt(value) is not None
    if is_object or kind.fields is None:
        return None if is_object else _held_by(kind.contents(value))
    # Not its contents, which depend on this very test of its other attributes.
    return [getattr(value, name, None) for name in kind.fields(type(value))]
