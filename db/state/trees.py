"""The tree in a db's notes: choosing parts of it, and building the state that it describes."""

import contextlib
import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from blobnet.base.errors import Error, damage
from blobnet.db.records.inventory import Item
from blobnet.db.state import adapters, constants, kinds, marks, paths
from blobnet.db.state.kinds import RefusalError
from blobnet.db.state.paths import Path
from blobnet.db.state.saved import Annotated, Saved, pending, together

_MAPPINGS = {kind.__name__: kind for kind in paths.MAPPINGS}
ARRAYS = ("blob", *adapters.FRAMEWORKS)
_CONSTANTS = ("int", "complex", "hex")
_LEAVES = (*ARRAYS, "bytes", "text")
# What a detail says, where it is a string and not the traits themselves.
_DETAILS = {"jax": "key", "text": "form"}
_KINDS = {*_MAPPINGS, *_CONSTANTS, *_LEAVES, "list", "tuple", "metadata", "with", "scalar", "as"}
_KINDS |= {"ranks", "own", "left", "spread"}


class _UnknownKindError(Exception):
    """A node is well formed, and of a kind that this version does not have."""


@contextlib.contextmanager
def checking(location: str) -> Iterator[None]:
    """A tree is under a checksum, so only a forged one is invalid; it still gets a clear error."""
    try:
        yield
    except Error:
        raise
    except _UnknownKindError as error:
        raise Error(
            f"Cannot load {location}: it holds a value of the kind {str(error)!r:.80}, so a newer "
            "blobnet wrote it. Upgrade blobnet, or load only the other entries, with `names`."
        ) from None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise damage(
            location, f"its description of the state is invalid ({error!r:.200})"
        ) from error


class Builder:
    """Builds states from nodes, and from blobs that are values or unread tensors.

    With `for_template`, each array is left as a `Saved`, and each everyday value that may hold one,
    or needs a class of the user's, as a `Pending`.
    """

    def __init__(self, blobs: Mapping[str, Any], *, for_template: bool = False) -> None:
        self._blobs, self._for_template = blobs, for_template
        self._arrays: dict[tuple[object, ...], Any] = {}

    def build(self, node: Any, depth: int = 0) -> Any:
        if not isinstance(node, list | dict):
            return node
        if depth > 3 * paths.DEEPEST + 2:
            raise ValueError("it is nested too deeply")
        match node:
            case [kind, str(name), *details] if kind in _LEAVES:
                return self._leaf(kind, name, *details)
            case ["list" | "tuple" | "ranks" as kind, *items]:
                built = [self.build(item, depth + 1) for item in items]
                return tuple(built) if kind == "tuple" else built
            # These two are never stored: narrowing puts them in place of "ranks".
            case ["own", value]:
                return marks.PerRank(self.build(value, depth + 1))
            case ["left"]:
                return marks.LEFT_BEHIND
            case [str(kind), *items] if kind in _MAPPINGS:
                built = [self.build(item, depth + 1) for item in items]
                return _MAPPINGS[kind](dict(zip(built[::2], built[1::2], strict=True)))
            case ["metadata", mapping, metadata]:
                annotated = self.build(mapping, depth + 1)
                annotated._metadata = self._revived(metadata, depth, lambda built: built)
                return annotated
            case ["with", state, {"type": str()} as traits]:
                return self._revived(state, depth, functools.partial(adapters.revive, traits))
            case ["with", state, dict(traits)]:
                held = self.build(state, depth + 1)
                return (
                    Annotated(held, traits) if self._for_template and type(held) is dict else held
                )
            case ["int", str(digits)]:
                return int(digits, 16)
            case ["complex", real, imaginary]:
                return complex(real, imaginary)
            case ["hex", str(digits)]:
                return bytes.fromhex(digits)
            case ["scalar", array]:
                return self._revived(array, depth, operator.itemgetter(()))
            case ["as", str(name), contents, *details]:
                return self._everyday(name, contents, details, depth)
            case [str(kind), *_] if kind not in _KINDS and re.fullmatch(r"\w+", kind):
                raise _UnknownKindError(kind)
        raise ValueError(f"{node!r:.80} is not a node")

    def _everyday(self, name: str, node: Any, details: list[Any], depth: int) -> Any:
        contents = self.build(node, depth + 1)
        if kinds.is_out_of_reach(name):
            return contents
        if (kind := kinds.named(name)) is None:
            raise _UnknownKindError(name)
        parts = tuple(self.build(detail, depth + 1) for detail in details)
        kind.check(contents, parts)
        if self._for_template and (kind.is_users or kind.is_container):
            return pending(kind, contents, parts)
        return contents if kind.is_users else kind.made(contents, *parts)

    def _revived(self, node: Any, depth: int, make: Callable[[Any], Any]) -> Any:
        """Give what is made of arrays, and so needs their elements at once."""
        with together():
            built = (Builder(self._blobs) if self._for_template else self).build(node, depth + 1)
        return make(built)

    def _leaf(self, kind: str, name: str, detail: Any = None) -> Any:
        blob = self._blobs[name]
        if kind == "bytes":
            return self._revived(["blob", name], 0, np.ndarray.tobytes)
        if kind == "blob" and not isinstance(blob, np.ndarray | Item):
            return blob
        # By the blob, not its name, so that tied entries become one object.
        if (key := (kind, id(blob), repr(detail))) not in self._arrays:
            traits = detail if isinstance(detail, dict | None) else {_DETAILS[kind]: detail}
            saved = Saved(blob, kind, traits or {})
            # The blob is kept too, so that no other can take its `id`.
            self._arrays[key] = saved if self._for_template else adapters.build(saved), blob
        return self._arrays[key][0]


def check(node: Any, blobs: Mapping[str, Any]) -> None:
    """Raise if a tree is invalid. None of its `blobs` is read."""
    _Checker(blobs, for_template=True).build(node)


class _Checker(Builder):
    def _leaf(self, kind: str, name: str, detail: Any = None) -> Any:
        is_array = self._blobs[name].shape is not None
        if not (is_array or kind == "blob"):
            raise ValueError(f"{name!r} is not an array")
        return b""

    def _revived(self, node: Any, depth: int, make: Callable[[Any], Any]) -> Any:
        return self.build(node, depth + 1)


class _Labeller(Builder):
    def _everyday(self, name: str, node: Any, details: list[Any], depth: int) -> Any:
        return self.build(node, depth + 1)


def label(key: Any) -> Any:
    """Give what stands for a key's node in paths and names, which is the same in every process."""
    return _Labeller({}).build(key) if isinstance(key, list) else key


def label_of(key: Any) -> Any:
    """As `label`, for a live key."""
    try:
        return key if type(key) in (str, int) else label(constants.node_of(key))
    except RefusalError:
        return key


def children(node: Any) -> list[tuple[Any, Any, Any]]:
    """Give each child of a container: its key, the key's node, and its own."""
    match node:
        case ["metadata" | "with", mapping, _]:
            return children(mapping)
        case ["as", _, ["dict" | "list", *_] as contents, *_]:
            return children(contents)
        case ["list" | "tuple" | "ranks", *items]:
            return [(n, n, item) for n, item in enumerate(items)]
        case [str(kind), *items] if kind in _MAPPINGS:
            pairs = zip(items[::2], items[1::2], strict=True)
            return [(label(key), key, item) for key, item in pairs]
    return []


def unwrapped(node: Any) -> Any:
    """Give the node of an everyday container's dict or list, and any other node as it is."""
    match node:
        case ["as", _, ["dict" | "list", *_] as contents, *_]:
            return contents
    return node


def is_per_rank(node: Any) -> bool:
    return isinstance(node, list) and node[:1] == ["ranks"]


def is_spread(node: Any) -> bool:
    """Such a node is never stored: the ranks' are joined into one dict."""
    return isinstance(node, list) and node[:1] == ["spread"]


def described(node: Any) -> str:
    """Say all that a node does itself, leaving out its children."""
    match node:
        case ["ranks", *_]:
            return "a PerRank"
        case ["with", inner, _]:
            return described(inner)
        case ["as", name, ["dict" | "list", *_], *details]:
            return f"a {name} {details!r}"
        case ["as", name, *parts]:
            return f"the {name} {' '.join(map(repr, parts))}"
        case ["scalar" | "metadata", inner, *_]:
            return f"{described(inner)} ({node[0]})"
        case [kind, *details] if kind in _LEAVES:
            # Without traits, since ranks may lay out the same values differently.
            return f"a {kind} {' '.join(repr(x) for x in details if not isinstance(x, dict))}"
        case [kind, *_] if kind not in _CONSTANTS:
            return f"a {kind}"
    return repr(node)


def walk(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Give a node and those below it, but for the ranks' own."""
    yield path, node
    if not is_per_rank(node):
        for key, _, child in children(node):
            yield from walk(child, (*path, key))


def leaves(node: Any) -> Iterator[list[Any]]:
    """Give the nodes that name blobs."""
    match node:
        case [kind, str(), *_] if kind in _LEAVES:
            yield node
        case [_, *items]:
            for item in items:
                if isinstance(item, list):
                    yield from leaves(item)


def blob_names(node: Any) -> Iterator[str]:
    return (leaf[1] for leaf in leaves(node))


def entry_names(node: Any, path: Path = ()) -> Iterator[str]:
    for key, _, child in children(node):
        yield paths.as_name((*path, key))
        yield from entry_names(child, (*path, key))
