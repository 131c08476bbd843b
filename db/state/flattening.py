"""Takes a state apart into blobs, and notes that say how to put it together again."""

import collections
import enum
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from blobnet.db import dtypes
from blobnet.db.boxes import Box
from blobnet.db.dtypes import Tensor
from blobnet.db.errors import Error
from blobnet.db.groups import Group
from blobnet.db.records import codecs
from blobnet.db.records.writing import as_content
from blobnet.db.snapshot import BlobStore
from blobnet.db.state import frameworks, marks, paths
from blobnet.db.state.marks import PerRank, Slice
from blobnet.db.state.paths import Path
from blobnet.db.state.stateful import stateful

_MAPPINGS = (dict, collections.OrderedDict, collections.Counter)
# Longer bytes go as a tensor, which can be cut into chunks.
_LONGEST_STRING = 1 << 22
# Python refuses to read very long decimal numbers.
_MOST_DECIMAL_BITS = 1024


class Flat(NamedTuple):
    """Arrays, which still share the state's memory, and `Content`s; and notes on the whole."""

    blobs: dict[str, Any]
    notes: dict[str, Any]
    # For a sharded save: the ranks, the blobs that are this one's own, and those that are its
    # slices, each with its box and the shape of the whole.
    group: Group | None = None
    own: Collection[str] = ()
    slices: Mapping[str, tuple[Box, tuple[int, ...]]] = {}


def flatten(state: object, location: str, group: Group | None = None) -> Flat:
    """Without a `group`, the save is not sharded, and marks are refused."""
    if isinstance(state, BlobStore):
        return flatten_blobs(state.snapshot(), location, group)
    if type(state) is dict and _is_flat(state):
        return Flat(dict(state), {}, group)
    if isinstance(state, Mapping) and not isinstance(state, dict) and not stateful(state):
        state = dict(state)
    walk = _Flattening(location, group)
    tree = walk.node(state, ())
    if group is not None and group.size > 1:
        walk.store_ties_by_least_name()
    aliases = {"aliases": walk.aliases} if walk.aliases else {}
    return Flat(walk.blobs, {"tree": [tree], **aliases}, group, walk.own, walk.slices)


def flatten_blobs(blobs: Mapping[str, object], location: str, group: Group | None = None) -> Flat:
    """Flatten a workspace's blobs, each of which is a tensor or has a codec."""
    if group is not None and group.size > 1:
        blobs = _with_own_marked(blobs, shared=_alike_on_all_ranks(blobs, group))
    if any(isinstance(blob, PerRank) for blob in blobs.values()):
        return flatten(dict(blobs), location, group)
    stored = {
        name: value if isinstance(value, np.ndarray) else as_content(location, name, value)
        for name, value in blobs.items()
    }
    return Flat(stored, {}, group)


def _alike_on_all_ranks(blobs: Mapping[str, object], group: Group) -> set[str]:
    """Readers that stand in the same place are shared, and so serve any number of ranks."""

    def contents() -> set[tuple[str, object]]:
        return {(name, codecs.encode(x)) for name, x in blobs.items() if codecs.is_own(x)}

    return {name for name, _ in set.intersection(*group.gather(contents, "saving a workspace"))}


def _with_own_marked(
    blobs: Mapping[str, object], shared: Collection[str] = ()
) -> dict[str, object]:
    return {
        name: PerRank(blob) if codecs.is_own(blob) and name not in shared else blob
        for name, blob in blobs.items()
    }


def _is_flat(state: dict[Any, Any]) -> bool:
    """Whether the names and the arrays say it all. Such states can be huge, so this is quick."""
    values = state.values()
    return (
        set(map(type, values)) == {np.ndarray}
        and set(map(type, state)) == {str}
        and len(set(map(id, values))) == len(state)
        and all(_is_numeric(dtype) for dtype in {value.dtype for value in values})
    )


def _is_numeric(dtype: dtypes.DType) -> bool:
    return dtype.kind not in "OSUT" and dtypes.stored_as(dtype) is not None


class _Flattening:
    def __init__(self, location: str, group: Group | None) -> None:
        self.blobs: dict[str, Any] = {}
        self.aliases: dict[str, str] = {}
        self.own: dict[str, None] = {}
        self.slices: dict[str, tuple[Box, tuple[int, ...]]] = {}
        self._location, self._group = location, group
        self._is_own = False
        self._clashes: collections.Counter[str] = collections.Counter()
        # The arrays are kept as well, so that no other can take their address.
        self._stored: dict[Hashable, tuple[str, object]] = {}
        self._open: set[int] = set()

    def node(self, value: Any, path: Path) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, complex, str):
            return self._constant(value, path)
        if kind in (bytes, np.ndarray, np.memmap) or isinstance(value, np.generic):
            return self._numpy_leaf(value, path)
        if frameworks.is_torch(value) or frameworks.is_jax(value):
            return self._framework_leaf(value, path)
        if id(value) in self._open:
            raise self._refusal(path, "it contains itself. Break the cycle")
        if len(path) >= paths.DEEPEST:
            raise self._too_deep(path)
        self._open.add(id(value))
        node = self._container(value, path)
        self._open.remove(id(value))
        return node

    def store_ties_by_least_name(self) -> None:
        """Ranks may meet a tied array's names in different orders, yet must choose the same."""
        least: dict[str, str] = {}
        for alias, name in self.aliases.items():
            if name not in self.own:
                least[name] = min(alias, least.get(name, name))
        self.blobs = {least.get(name, name): blob for name, blob in self.blobs.items()}
        ties = {alias: least.get(name, name) for alias, name in self.aliases.items()} | least
        self.aliases = {alias: name for alias, name in ties.items() if alias != name}

    def _container(self, value: Any, path: Path) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *(self.node(item, (*path, n)) for n, item in enumerate(value))]
        if kind in _MAPPINGS:
            node = [kind.__name__, *self._items(value.items(), path)]
            if hasattr(value, "_metadata"):
                return ["metadata", node, self.node(value._metadata, (*path, "_metadata"))]
            return node
        if isinstance(value, PerRank | Slice):
            return self._marked(value, path)
        if holder := stateful(value):
            if len(self._open) > 2 * paths.DEEPEST:
                raise self._too_deep(path)
            state = holder.get()
            if isinstance(value, BlobStore) and self._group is not None and self._group.size > 1:
                state = {
                    "blobs": _with_own_marked(state["blobs"]),
                    "random": PerRank(state["random"]),
                }
            return self.node(state, path)
        if content := codecs.encode(value) if not isinstance(value, bytes) else None:
            return ["blob", self._store(content, path)]
        if pytree := frameworks.pytree_children(value):
            return ["dict", *self._items(pytree[0].items(), path)]
        raise self._refusal(
            path,
            f"a {kind.__name__} cannot be stored. Use dicts, lists, tuples, arrays, numbers, "
            "strings, bytes and None, or give its class `state_dict` and `load_state_dict`",
        )

    def _marked(self, mark: PerRank | Slice, path: Path) -> Any:
        if self._group is None:
            raise self._refusal(path, f"a {type(mark).__name__} needs db_type='shards'")
        if self._is_own and isinstance(mark, Slice):
            raise self._refusal(path, "a PerRank cannot hold a Slice. Put the two side by side")
        if self._is_own and isinstance(mark, PerRank):
            return self.node(mark.value, path)
        # What a mark holds is never tied to anything outside it.
        outer, self._stored = self._stored, {}
        if isinstance(mark, Slice):
            node = self.node(mark.array, path)
            if frameworks.is_jax_key(mark.array) or not _is_numeric(self.blobs[node[1]].dtype):
                raise self._refusal(path, "a Slice holds only numbers. Use PerRank")
            # Built again, since its array may have been replaced.
            self.slices[node[1]] = marks.box_of(Slice(mark.array, mark.start, mark.of)), mark.of
        else:
            self._is_own = True
            node = ["ranks", self.node(mark.value, (*path, self._group.rank))]
            self._is_own = False
        self._stored = outer
        return node

    def _items(self, items: Iterable[tuple[Any, Any]], path: Path) -> list[Any]:
        nodes: list[Any] = []
        for key, item in items:
            nodes += self._constant(key, (*path, key)), self.node(item, (*path, key))
        return nodes

    def _constant(self, value: Any, path: Path, depth: int = 0) -> Any:
        """Give the node of a key or a scalar, which stands in the tree itself."""
        kind = type(value)
        if kind is int and value.bit_length() > _MOST_DECIMAL_BITS:
            return ["int", hex(value)]
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, str) and not isinstance(value, enum.Enum):  # A blob's reference, say.
            return str(value)
        if isinstance(value, np.integer):
            return int(value)
        if kind is complex:
            return ["complex", value.real, value.imag]
        if kind is bytes:
            return ["hex", value.hex()]
        if kind is not tuple:
            advice = "Use numbers, strings, bytes, None or tuples of those"
            raise self._refusal(path, f"a key cannot be a {kind.__name__}. {advice}")
        if len(path) + depth >= paths.DEEPEST:
            raise self._too_deep(path[:-1])
        return ["tuple", *(self._constant(part, path, depth + 1) for part in value)]

    def _numpy_leaf(self, value: Any, path: Path) -> list[Any]:
        if type(value) is bytes and len(value) <= _LONGEST_STRING:
            return ["blob", self._store(codecs.encode(value), path)]
        if type(value) is bytes:
            return ["bytes", self._store(np.frombuffer(value, np.uint8), path)]
        array = np.asarray(value)
        if _is_numeric(array.dtype):
            node = ["blob", self._store(array, path, value)]
        else:
            node = self._text(array, path)
        return ["scalar", node] if isinstance(value, np.generic) else node

    def _text(self, array: Tensor, path: Path) -> list[Any]:
        kinds = set(map(type, array.flat)) if array.dtype == object else {str}
        if dtypes.stored_as(array.dtype) is None or not (kinds <= {bytes} or kinds == {str}):
            held = f"{array.dtype}" if array.dtype != object else "objects other than all strings"
            raise self._refusal(path, f"an array of {held} cannot be stored. Convert it first")
        name = self._store(dtypes.as_strings(array), path)
        form = array.dtype.str[1:] if array.dtype.kind in "SU" else array.dtype.kind
        return ["text", name, form] if kinds == {str} else ["blob", name]

    def _framework_leaf(self, value: Any, path: Path) -> list[Any]:
        try:
            array = frameworks.to_numpy(value)
        except (RuntimeError, TypeError) as error:
            raise self._refusal(path, f"{error}. Make it a dense array first") from error
        if not _is_numeric(array.dtype):
            raise self._refusal(path, f"an array of {array.dtype} cannot be stored. Convert it")
        name = self._store(array, path, value)
        if frameworks.is_jax_key(value):
            return ["jax", name, frameworks.jax_key_kind(value)]
        return ["jax" if frameworks.is_jax(value) else "torch", name]

    def _store(self, blob: object, path: Path, original: object = None) -> str:
        name = wanted = paths.as_name(path)
        while name in self.blobs or name in self.aliases:
            self._clashes[wanted] += 1
            name = f"{wanted}~{self._clashes[wanted]}"
        first = name
        if original is not None and not isinstance(original, np.generic):
            first, _ = self._stored.setdefault(frameworks.memory_of(original), (name, original))
        if first == name:
            self.blobs[name] = blob
            if self._is_own:
                self.own[name] = None
        else:
            self.aliases[name] = first
        return name

    def _too_deep(self, path: Path) -> Error:
        return self._refusal(path, f"it is nested more than {paths.DEEPEST} deep. Flatten it")

    def _refusal(self, path: Path, cause: str) -> Error:
        return Error(f"Cannot save {paths.as_code(path)} to {self._location}: {cause}.")
