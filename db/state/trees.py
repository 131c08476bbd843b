"""The tree in a db's notes: choosing parts of it, and building the state that it describes."""

import collections
import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from blobnet.db.errors import Error, damage
from blobnet.db.state import frameworks, marks, paths
from blobnet.db.state.paths import Path

_MAPPINGS = {kind.__name__: kind for kind in (dict, collections.OrderedDict, collections.Counter)}
ARRAYS = ("blob", "torch", "jax")
_CONSTANTS = ("int", "complex", "hex")
_LEAVES = (*ARRAYS, "bytes", "text")
_TEXT_FORM = re.compile(r"[SU]\d{1,8}|O|T")


@contextlib.contextmanager
def checking(location: str) -> Iterator[None]:
    """A tree is under a checksum, so only a forged one is invalid; it still gets a clear error."""
    try:
        yield
    except Error:
        raise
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
    """Builds states from nodes. Unless `convert`, every array stays NumPy's, as it was stored.

    The blobs named in `slices` hold only what those Slices do, and are built as such.
    """

    def __init__(
        self,
        blobs: Mapping[str, Any],
        *,
        convert: bool = True,
        slices: Mapping[str, marks.Slice] = {},
    ) -> None:
        self._blobs, self._slices = blobs, slices
        self._convert = convert
        self._converted: dict[tuple[object, ...], Any] = {}

    def build(self, node: Any, depth: int = 0) -> Any:
        if not isinstance(node, list | dict):
            return node
        if depth > 2 * paths.DEEPEST + 2:
            raise ValueError("it is nested too deeply")
        match node:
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
                annotated._metadata = self.build(metadata, depth + 1)
                return annotated
            case ["int", str(digits)]:
                return int(digits, 16)
            case ["complex", real, imaginary]:
                return complex(real, imaginary)
            case ["hex", str(digits)]:
                return bytes.fromhex(digits)
            case ["scalar", array]:
                return self.build(array, depth + 1)[()]
            case [kind, str(name), *details] if kind in _LEAVES:
                blob = self._blobs[name]
                # By the blob, not its name, so that tied entries become one object.
                key = kind, id(blob), *details
                if key not in self._converted:
                    converts = self._convert or kind == "bytes"
                    self._converted[key] = _leaf(kind, blob, *details) if converts else blob
                if like := self._slices.get(name):
                    return marks.Slice(self._converted[key], like.start, like.of)
                return self._converted[key]
        raise ValueError(f"{node!r:.80} is not a node")


def _leaf(kind: str, blob: Any, detail: str | None = None) -> Any:
    match kind:
        case "bytes":
            return blob.tobytes()
        case "torch":
            return frameworks.to_torch(blob)
        case "jax":
            return frameworks.to_jax(blob, detail)
        case "text" if detail is None or not _TEXT_FORM.fullmatch(detail):
            raise ValueError(f"{detail!r} is not a type of text")
        case "text":
            items = blob.ravel().tolist()
            texts = (
                items if "S" in str(detail) else [s.decode(errors="surrogatepass") for s in items]
            )
            return np.array(texts, detail).reshape(blob.shape)
    return blob


def children(node: Any) -> list[tuple[Any, Any, Any]]:
    """Give each child of a container: its key, the key's node, and its own."""
    match node:
        case ["metadata", mapping, _]:
            return children(mapping)
        case ["list" | "tuple" | "ranks", *items]:
            return [(n, n, item) for n, item in enumerate(items)]
        case [str(kind), *items] if kind in _MAPPINGS:
            pairs = zip(items[::2], items[1::2], strict=True)
            return [(Builder({}).build(key), key, item) for key, item in pairs]
    return []


def is_per_rank(node: Any) -> bool:
    return isinstance(node, list) and node[:1] == ["ranks"]


def described(node: Any) -> str:
    """Say all that a node does itself, leaving out its children."""
    match node:
        case ["ranks", *_]:
            return "a PerRank"
        case ["scalar" | "metadata", inner, *_]:
            return f"{described(inner)} ({node[0]})"
        case [kind, *details] if kind in _LEAVES:
            return f"a {kind} {' '.join(map(repr, details))}"
        case [kind, *_] if kind not in _CONSTANTS:
            return f"a {kind}"
    return repr(node)


def walk(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Give a node and those below it, but for the ranks' own."""
    yield path, node
    if not is_per_rank(node):
        for key, _, child in children(node):
            yield from walk(child, (*path, key))


def blob_names(node: Any) -> Iterator[str]:
    match node:
        case [kind, str(name), *_] if kind in _LEAVES:
            yield name
        case [_, *items]:
            for item in items:
                yield from blob_names(item)


def entry_names(node: Any, path: Path = ()) -> Iterator[str]:
    for key, _, child in children(node):
        yield paths.as_name((*path, key))
        yield from entry_names(child, (*path, key))


def select(node: Any, names: Collection[Any], found: set[Any], path: Path = ()) -> list[Any]:
    """Give a tree of only the named entries, adding to `found` the names that matched.

    A name is a key of the state, a tuple of keys, or keys joined by "/". A list that is only
    partly chosen becomes a dict by position.
    """
    chosen: list[Any] = []
    for key, key_node, child in children(node):
        inner = (*path, key)
        matches = [n for n in (inner, paths.as_name(inner), *inner[: not path]) if n in names]
        found.update(matches)
        part = select(child, names, found, inner)
        if matches or len(part) > 1:
            chosen += key_node, child if matches else part
    return [
        "OrderedDict" if isinstance(node, list) and node[:1] == ["OrderedDict"] else "dict",
        *chosen,
    ]
