"""Takes a state apart into blobs, and notes that say how to put it together again."""

import collections
import contextlib
import functools
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from blobnet.base import dtypes
from blobnet.base.boxes import Box
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error, listed
from blobnet.db.ranks.groups import Group
from blobnet.db.records import codecs
from blobnet.db.records.db_writer import as_content
from blobnet.db.state import adapters, constants, kinds, paths, stores, trees
from blobnet.db.state.adapters import builtin
from blobnet.db.state.adapters.base import Holder, Leaf
from blobnet.db.state.blob_store import is_store
from blobnet.db.state.kinds import Kind, RefusalError
from blobnet.db.state.marks import PerRank, Slice, Spread, Unsynced
from blobnet.db.state.paths import Path
from blobnet.db.state.portions import Portion

_MOST_REFUSALS = 20
# Longer bytes go as a tensor, which can be cut into chunks.
_LONGEST_STRING = 1 << 22


class Flat(NamedTuple):
    """Arrays, which may share the state's memory, `Portion`s and `Content`s; and notes on all."""

    blobs: dict[str, Any]
    notes: dict[str, Any]
    # For a sharded save: the ranks, and the blobs that not all of them have.
    group: Group | None = None
    own: Collection[str] = ()
    # The arrays that were marked `Unsynced`, each with its `keeps_own`.
    unsynced: Mapping[str, bool] = {}
    # The blobs that nothing can change.
    steady: Collection[str] = ()


def flatten(state: object, location: str, group: Group | None = None) -> Flat:
    """Without a `group`, the save is not sharded, and marks are refused."""
    if is_store(state):
        return flatten_blobs(state.snapshot(), location, group)
    if type(state) is dict and _is_flat(state):
        return Flat(dict(state), {}, group)
    walk = _Flattening(state, location, group)
    tree = walk.run()
    if group is not None and group.size > 1:
        walk.store_ties_by_least_name()
    aliases = {"aliases": walk.aliases} if walk.aliases else {}
    notes = {"tree": [tree], **aliases}
    return Flat(walk.blobs, notes, group, walk.own, walk.unsynced, walk.steady)


def rehearse(state: object, location: str, group: Group | None = None) -> None:
    """Raise if a save would refuse any of this state, without keeping any of it."""
    if is_store(state):
        flatten(state, location, group)
    elif not (type(state) is dict and _is_flat(state)):
        _Rehearsal(state, location, group).run()


def flatten_blobs(blobs: Mapping[str, object], location: str, group: Group | None = None) -> Flat:
    """Flatten a workspace's blobs: tensors, objects with state, and those that have a codec."""
    if group is not None and group.size > 1:
        blobs = _with_own_marked(blobs, shared=_alike_on_all_ranks(blobs, group))
    others = {name: blob for name, blob in blobs.items() if not isinstance(blob, np.ndarray)}
    if any(isinstance(blob, PerRank) or stores.is_object(blob) for blob in others.values()):
        return flatten(dict(blobs), location, group)
    contents, refusals = {}, []
    for name, blob in others.items():
        try:
            contents[name] = as_content(location, name, blob)
        except Error as error:
            refusals.append(str(error))
    if refusals:
        raise Error("\n".join(refusals))
    return Flat(dict(blobs) | contents, {}, group)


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


def _is_a_part(blob: object) -> bool:
    return isinstance(blob, Portion) and not blob.is_whole


def _is_numeric(dtype: dtypes.DType) -> bool:
    return dtype.kind not in "OSUT" and dtypes.stored_as(dtype) is not None


class _Flattening:
    def __init__(self, state: object, location: str, group: Group | None) -> None:
        self._state = state
        self._names = functools.cache(functools.partial(adapters.names_in, state))
        self._refusals: list[tuple[Path, str]] = []
        self.blobs: dict[str, Any] = {}
        self.aliases: dict[str, str] = {}
        self.own: dict[str, None] = {}
        self.unsynced: dict[str, bool] = {}
        self.steady: set[str] = set()
        self._location, self._group = location, group
        self._is_shared = group is not None and group.size > 1
        self._is_own = False
        self._clashes: collections.Counter[str] = collections.Counter()
        # The arrays are kept as well, so that no other can take their address.
        self._stored: dict[Hashable, tuple[str, object]] = {}
        self._open: set[int] = set()
        self._everyday_depth = 0

    def run(self) -> Any:
        """Give the tree, or raise an error that names everything that cannot be saved."""
        state: Any = self._state
        is_other_mapping = isinstance(state, Mapping) and not isinstance(state, dict)
        is_config = (kind := kinds.kind_of(state)) is not None and kind.is_untyped
        if is_other_mapping and not is_config and not stores.adapt(state):
            state = dict(state)
        tree = self._node(state, ())
        lines = [
            f"Cannot save {paths.as_code(path)} to {self._location}: {cause}."
            for path, cause in self._refusals[:_MOST_REFUSALS]
        ]
        if more := self._refusals[_MOST_REFUSALS:]:
            lines.append(f"Nor can {listed(paths.as_name(path) for path, _ in more):.2000}.")
        if lines:
            raise Error("\n".join(lines))
        return tree

    def _node(self, value: Any, path: Path) -> Any:
        try:
            kind = type(value)
            if value is None or kind in (bool, int, float, complex, str):
                return constants.node_of(value)
            if kind is bytes or (isinstance(value, np.generic) and value.dtype.kind not in "mM"):
                return self._scalar(value, path)
            is_builtin = kind in (list, tuple, Spread, Unsynced, *paths.MAPPINGS)
            adapter = None if is_builtin else stores.adapt(value)
            if isinstance(adapter, Leaf):
                return self._array(adapter, path)
            if id(value) in self._open:
                raise RefusalError("it contains itself. Break the cycle")
            if len(path) >= paths.DEEPEST or len(self._open) > 2 * paths.DEEPEST:
                raise RefusalError(constants.TOO_DEEP)
            self._open.add(id(value))
            try:
                return (
                    self._container(value, path) if adapter is None else self._held(adapter, path)
                )
            finally:
                self._open.remove(id(value))
        except RefusalError as refusal:
            self._refusals.append((path, str(refusal)))
            return None

    def store_ties_by_least_name(self) -> None:
        """Ranks may meet a tied array's names in different orders, yet must choose the same."""
        least: dict[str, str] = {}
        for alias, name in self.aliases.items():
            if name not in self.own:
                least[name] = min(alias, least.get(name, name))
        self.blobs = {least.get(name, name): blob for name, blob in self.blobs.items()}
        self.unsynced = {least.get(name, name): x for name, x in self.unsynced.items()}
        self.steady = {least.get(name, name) for name in self.steady}
        ties = {alias: least.get(name, name) for alias, name in self.aliases.items()} | least
        self.aliases = {alias: name for alias, name in ties.items() if alias != name}

    def _container(self, value: Any, path: Path) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *(self._node(item, (*path, n)) for n, item in enumerate(value))]
        if kind in paths.MAPPINGS:
            node = [kind.__name__, *self._items(value.items(), path)]
            if hasattr(value, "_metadata"):
                return ["metadata", node, self._node(value._metadata, (*path, "_metadata"))]
            return node
        if isinstance(value, Unsynced):
            return self._unsynced(value, path)
        if isinstance(value, PerRank | Slice | Spread):
            return self._marked(value, path)
        if content := codecs.encode(value) if not isinstance(value, bytes) else None:
            return ["blob", self._store(content, path)]
        if everyday := kinds.kind_of(value):
            return self._everyday(everyday, value, path)
        raise RefusalError(
            f"a {kind.__name__} cannot be stored. Use dicts, lists, tuples, arrays, numbers, "
            "strings, bytes and None, or give its class `state_dict` and `load_state_dict`"
        )

    def _held(self, holder: Holder, path: Path) -> Any:
        state = self._state_of(holder)
        if isinstance(holder, stores.Store) and self._is_shared:
            state = {"blobs": _with_own_marked(state["blobs"]), "random": PerRank(state["random"])}
        node, traits = self._node(state, path), holder.traits(self._names)
        if traits:
            return ["with", node, traits]
        # A named tuple that JAX takes for a pytree is a bare dict, wherever it always has been.
        cls: Any = type(holder.value)
        if (
            self._everyday_depth
            and issubclass(cls, tuple)
            and (kind := kinds.kind_of(holder.value))
        ):
            is_by_field = kind.fields and isinstance(state, dict) and tuple(state) == cls._fields
            return ["as", kind.name, node, cls.__name__] if is_by_field else node
        return node

    def _state_of(self, holder: Holder) -> Any:
        return holder.share() if self._is_shared and not self._is_own else holder.state()

    def _marked(self, mark: PerRank | Slice | Spread, path: Path) -> Any:
        if self._group is None:
            raise RefusalError(f"a {type(mark).__name__} needs db_type='shards'")
        if self._is_own and isinstance(mark, Slice):
            raise RefusalError("a PerRank cannot hold a Slice. Put the two side by side")
        if self._is_own and isinstance(mark, PerRank):
            return self._node(mark.value, path)
        # What a mark holds is never tied to anything outside it.
        outer, self._stored = self._stored, {}
        try:
            if isinstance(mark, Slice):
                return self._slice(mark, path)
            self._is_own = True
            if isinstance(mark, Spread):
                return ["spread", mark.part, mark.parts, *self._items(mark.entries.items(), path)]
            node = self._node(mark.value, (*path, self._group.rank))
            if any(_is_a_part(self.blobs.get(name)) for name in trees.blob_names(node)):
                raise RefusalError("a PerRank cannot hold a sharded array. Leave that unmarked")
            return ["ranks", node]
        finally:
            self._is_own, self._stored = False, outer

    def _slice(self, part: Slice, path: Path) -> Any:
        leaf = adapters.adapt(part.array)
        if not isinstance(leaf, Leaf) or leaf.describe().startswith(("key<", "string")):
            raise RefusalError("a Slice holds only dense arrays of numbers. Use PerRank")
        node = self._array(leaf, path)
        if (array := self.blobs.get(node[1])) is not None:
            # Built again, since its array may have been replaced.
            start = Slice(part.array, part.start, part.of).start
            boxes = array.boxes if isinstance(array, Portion) else {Box.whole(array.shape): array}
            moved = {box.moved(start): elements for box, elements in boxes.items()}
            self.blobs[node[1]] = Portion(array.dtype, part.of, moved)
        return node

    def _unsynced(self, mark: Unsynced, path: Path) -> Any:
        node = self._node(mark.array, path)
        for name in trees.blob_names(node):
            if isinstance(self.blobs.get(name := self.aliases.get(name, name)), np.ndarray):
                self.unsynced[name] = mark.keeps_own
        return node

    def _everyday(self, kind: Kind, value: Any, path: Path) -> Any:
        if not (kind.is_container or kind.form is bytes):
            return constants.node_of(value, len(path))
        self._everyday_depth += 1
        contents = self._node(kind.contents(value), path)
        self._everyday_depth -= 1
        return ["as", kind.name, contents, *(self._node(x, path) for x in kind.parts(value))]

    def _items(self, items: Iterable[tuple[Any, Any]], path: Path) -> list[Any]:
        nodes: list[Any] = []
        may_clash = False
        for key, item in items:
            try:
                node = key if type(key) is str else constants.node_of(key, len(path) + 1)
                label = key
                if type(node) is list and constants.has_everyday(node):
                    label, may_clash = trees.label(node), True
                nodes += node, self._node(item, (*path, label))
            except RefusalError as refusal:
                self._refusals.append(((*path, key), str(refusal)))
        if may_clash and len({*map(trees.label, nodes[::2])}) < len(nodes) // 2:
            raise RefusalError("two of its keys would be stored under one name. Change one")
        return nodes

    def _scalar(self, value: bytes | np.generic, path: Path) -> list[Any]:
        if isinstance(value, np.generic):
            return ["scalar", self._array(builtin.Array(np.asarray(value)), path)]
        if len(value) <= _LONGEST_STRING:
            return ["blob", self._store(codecs.encode(value), path)]
        return ["bytes", self._store(np.frombuffer(value, np.uint8), path)]

    def _array(self, leaf: Leaf, path: Path) -> list[Any]:
        if self._group is None and leaf.is_distributed():
            raise RefusalError(
                "it belongs to several ranks. Save it on all of them, with db_type='shards'"
            )
        try:
            array = leaf.portion() or leaf.on_host()
        except (RuntimeError, TypeError) as error:
            raise RefusalError(f"{str(error).rstrip('.')}. Make it a plain array first") from error
        if isinstance(array, Portion) and not (self._group or array.boxes or 0 in array.shape):
            raise RefusalError(
                "none of it lies in this process. Save it where it lies, or on all ranks with "
                "db_type='shards'"
            )
        if not isinstance(array, Portion) and not _is_numeric(array.dtype):
            return self._text(array, path)
        name, traits = self._store(array, path, leaf), leaf.traits()
        if leaf.is_steady():
            self.steady.add(name)
        return [leaf.kind, name, traits.get("key", traits)] if traits else [leaf.kind, name]

    def _text(self, array: Tensor, path: Path) -> list[Any]:
        kinds = set(map(type, array.flat)) if array.dtype == object else {str}
        if dtypes.stored_as(array.dtype) is None or not (kinds <= {bytes} or kinds == {str}):
            held = f"{array.dtype}" if array.dtype != object else "objects other than all strings"
            raise RefusalError(f"an array of {held} cannot be stored. Convert it first")
        name = self._store(dtypes.as_strings(array), path)
        form = array.dtype.str[1:] if array.dtype.kind in "SU" else array.dtype.kind
        return ["text", name, form] if kinds == {str} else ["blob", name]

    def _store(self, blob: object, path: Path, original: Leaf | None = None) -> str:
        name = wanted = paths.as_name(path)
        while name in self.blobs or name in self.aliases:
            self._clashes[wanted] += 1
            name = f"{wanted}~{self._clashes[wanted]}"
        first = name
        if original is not None:
            first, _ = self._stored.setdefault(original.identity(), (name, original))
        if first == name:
            self.blobs[name] = blob
            if self._is_own:
                self.own[name] = None
        else:
            self.aliases[name] = first
        return name


class _Rehearsal(_Flattening):
    def _state_of(self, holder: Holder) -> Any:
        # An object may be able to give its state only when a step is due, as a sharded optimizer
        # does once it has been consolidated.
        with contextlib.suppress(Exception):
            return super()._state_of(holder)

    def _store(self, blob: object, path: Path, original: Leaf | None = None) -> str:
        """Keep nothing, since an array on a device has just been copied to the host."""
        return ""
