"""Trees that hold only some of another's entries, or hold them under other names."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from blobnet.base.errors import Error
from blobnet.db.state import paths, trees
from blobnet.db.state.selection import Selection

# On the way from the root to a leaf: each container, and the key in it, with that key's node.
_Trail = tuple[tuple[Any, Any, Any], ...]


def select(node: Any, selection: Selection) -> tuple[Any, list[Any]]:
    """Give a tree of the chosen entries under their new names, and the names that chose none.

    A list whose items are chosen one by one becomes a dict by position.
    """
    leaves = [(tuple(key for _, key, _ in trail), trail, leaf) for trail, leaf in _leaves(node, ())]
    selection.settle({path[: end + 1] for path, _, _ in leaves for end in range(len(path))})
    root, absent = _Branch(node), dict(selection.names or {})
    for path, trail, leaf in leaves:
        name, found = selection.choose(path) if path else (None, [])
        for each in found:
            absent.pop(each, None)
        if name is not None:
            root.add(trail if name == paths.as_name(path) else _rerouted(trail, name), leaf)
    return root.node((), lambda path: bool(selection.rename) or selection.covers(path)), list(
        absent
    )


def _leaves(node: Any, trail: _Trail) -> Iterator[tuple[_Trail, Any]]:
    is_made_whole = isinstance(node, list) and node[:1] == ["with"] and "type" in node[2]
    children = [] if is_made_whole else trees.children(node)
    for key, key_node, child in children:
        yield from _leaves(child, (*trail, (node, key, key_node)))
    if not children:
        yield trail, node


def _rerouted(trail: _Trail, name: str) -> _Trail:
    """The containers nearest to the leaf keep their kinds and keys, as far as its name does."""
    last = str(trail[-1][1])
    keys = name.split("/", name.count("/") - min(last.count("/"), name.count("/")))
    old = [(["dict"], None, None)] * len(keys) + list(trail)
    return tuple(
        (like, key, node) if str(key) == text else (like, text, text)
        for (like, key, node), text in zip(old[-len(keys) :], keys, strict=True)
    )


class _Branch:
    def __init__(self, like: Any) -> None:
        self._like = like
        self._children: dict[Any, tuple[Any, Any]] = {}

    def add(self, trail: _Trail, leaf: Any) -> None:
        branch: Any = self
        for depth, (like, key, key_node) in enumerate(trail, 1):
            is_last = depth == len(trail)
            if not isinstance(branch, _Branch) or (is_last and key in branch._children):
                name = paths.as_name(tuple(key for _, key, _ in trail))
                raise Error(f"rename gives two entries the name {name!r}. Leave one out, by None.")
            branch._like = branch._like if branch._children else like
            _, branch = branch._children.setdefault(
                key, (key_node, leaf if is_last else _Branch(None))
            )

    def node(self, path: paths.Path, is_whole: Callable[[paths.Path], bool]) -> Any:
        built = {
            key: (node, child.node((*path, key), is_whole) if isinstance(child, _Branch) else child)
            for key, (node, child) in self._children.items()
        }
        return _container(self._like, built, is_whole(path))


def _container(like: Any, built: dict[Any, tuple[Any, Any]], is_whole: bool) -> Any:
    match like:
        case ["metadata" | "with" as kind, inner, about] if built:
            return [kind, _container(inner, built, is_whole), about]
        case ["as", name, ["dict" | "list" as form, *_] as inner, *details] if built:
            kept = _container(inner, built, is_whole)
            return ["as", name, kept, *details] if kept[0] == form else kept
        case ["list" | "tuple" | "ranks" as kind, *items] if is_whole and list(built) == [
            *range(len(items))
        ]:
            return [kind, *(node for _, node in built.values())]
    kind = like[0] if isinstance(like, list) and like[0] in ("OrderedDict", "Counter") else "dict"
    return [kind, *(node for pair in built.values() for node in pair)]


def keeping(node: Any, present: Collection[str]) -> Any:
    """Give a tree without the blobs that are absent. In a list one leaves None, so none moves."""
    match node:
        case ["metadata", mapping, metadata]:
            return ["metadata", keeping(mapping, present), keeping(metadata, present)]
        case ["with", state, traits]:
            return ["with", kept, traits] if (kept := keeping(state, present)) == state else kept
        case ["as", name, ["dict" | "list", *_] as inner, *details]:
            return (
                ["as", name, kept, *details] if (kept := keeping(inner, present)) == inner else kept
            )
        case ["list" | "tuple" | "ranks" as kind, *items]:
            return ["list" if kind == "ranks" else kind, *(keeping(x, present) for x in items)]
        case [kind, *_] if children := trees.children(node):
            pairs = ((key, child, keeping(child, present)) for _, key, child in children)
            kept = ((key, now) for key, was, now in pairs if now is not None or was is None)
            return [kind, *(each for pair in kept for each in pair)]
    return node if all(name in present for name in trees.blob_names(node)) else None


def flat(names: Collection[str]) -> list[Any]:
    """Give the tree of a state that is only its blobs, by name."""
    return ["dict", *(node for name in names for node in (name, ["blob", name]))]
