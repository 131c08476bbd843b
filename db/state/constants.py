"""The nodes of values that stand in the tree itself: scalars, keys, and the members of sets."""

import enum
from typing import Any

import numpy as np

from blobnet.db.state import kinds, paths
from blobnet.db.state.kinds import Kind, RefusalError

TOO_DEEP = f"it is nested more than {paths.DEEPEST} deep. Flatten it"
# Python refuses to read very long decimal numbers.
_MOST_DECIMAL_BITS = 1024


def node_of(value: Any, depth: int = 0) -> Any:
    """Raises `RefusalError`."""
    cls = type(value)
    if cls is int and value.bit_length() > _MOST_DECIMAL_BITS:
        return ["int", hex(value)]
    if value is None or cls in (bool, int, float, str):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return value.item()
    if cls is complex:
        return ["complex", value.real, value.imag]
    if cls is bytes:
        return ["hex", value.hex()]
    if isinstance(value, str) and not isinstance(value, enum.Enum):  # A blob's reference, say.
        return str(value)
    if depth >= paths.DEEPEST:
        raise RefusalError(TOO_DEEP)
    if cls is tuple:
        return ["tuple", *(node_of(part, depth + 1) for part in value)]
    return _everyday(value, depth + 1)


def _everyday(value: Any, depth: int) -> Any:
    kind = kinds.kind_of(value)
    if kind is None or (kind.is_container and kind.fields is None):
        raise RefusalError(
            f"a key cannot be a {type(value).__name__}, nor can a part of a set or of a slice. "
            "Use numbers, strings, bytes, None or tuples of those"
        )
    contents, parts = kind.contents(value), kind.parts(value)
    if kind.is_container:
        # A tuple, since without its class it still has to be a key.
        contents, parts = tuple(contents.values()), (*parts, tuple(contents))
    elif kind.form in (str, int) and not kind.is_users:
        _rehearse(kind, contents, parts)
    node = node_of(contents, depth)
    if isinstance(value, set | frozenset):
        # A set's own order differs from process to process, and ranks compare their trees.
        node[1:] = sorted(node[1:], key=_rank_of)
    return ["as", kind.name, node, *(node_of(part, depth) for part in parts)]


def _rehearse(kind: Kind, contents: Any, parts: tuple[Any, ...]) -> None:
    """One odd value that cannot be made again would have the whole db count as damaged."""
    try:
        kind.made(contents, *parts)
    except ValueError as error:
        raise RefusalError(
            f"this {kind.name} would not load ({error}). Store it as text"
        ) from error


def _rank_of(node: Any) -> tuple[bool, Any]:
    is_number = isinstance(node, int | float) and node == node
    return not is_number, node if is_number else ascii(node)


def has_everyday(node: Any) -> bool:
    return type(node) is list and (node[0] == "as" or any(map(has_everyday, node[1:])))


def is_constant(value: Any) -> bool:
    try:
        node_of(value)
    except RefusalError:
        return False
    return True
