"""A state as its user sees it: the stored blobs, the other names of tied ones, and the scalars."""

from collections.abc import Iterator
from typing import Any

from blobnet.base.dtypes import Tensor
from blobnet.base.errors import MissingBlobError, did_you_mean
from blobnet.db.records.inventory import Inventory, Item
from blobnet.db.state import paths, trees

# The notes that say where a run had come to.
PROGRESS = ("step", "epoch", "score", "best_score")


def blobs_of(inventory: Inventory) -> dict[str, Item]:
    """A tied array is there under each of its names."""
    blobs = inventory.named()
    with trees.checking(inventory.location):
        order = [
            name for tree in inventory.notes.get("tree", ()) for name in trees.blob_names(tree)
        ]
    return {name: blobs[name] for name in order if name in blobs} | blobs


def nodes_of(inventory: Inventory) -> list[tuple[paths.Path, Any]]:
    with trees.checking(inventory.location):
        return [found for tree in inventory.notes.get("tree", ()) for found in trees.walk(tree)]


def text_forms(inventory: Inventory) -> dict[str, str]:
    """Give the NumPy type, such as "U5", that each array of strings had before it was stored."""
    nodes = (node for _, node in nodes_of(inventory) if isinstance(node, list))
    return {node[1]: node[2] for node in nodes if node[0] == "text"}


def as_text(strings: Tensor, form: str) -> Tensor:
    text: Tensor = trees.Builder({"": strings}).build(["text", "", form])
    return text


def scalars_of(inventory: Inventory) -> dict[str, Any]:
    """Give what stands in the tree itself. A list of plain values, such as betas, counts as one."""
    taken, scalars = blobs_of(inventory), {}
    with trees.checking(inventory.location):
        for tree in inventory.notes.get("tree", ()):
            for path, node in _constants(tree, ()):
                name = paths.as_name(path)
                while name in taken or name in scalars:
                    name += "~"
                scalars[name] = trees.Builder({}).build(node)
    return scalars


def _constants(node: Any, path: paths.Path) -> Iterator[tuple[paths.Path, Any]]:
    node = trees.unwrapped(node)
    below = [(key, child) for key, _, child in trees.children(node)]
    is_sequence = bool(below) and node[0] in ("list", "tuple")
    if not below or (is_sequence and not any(isinstance(child, list) for _, child in below)):
        is_empty_state = not path and isinstance(node, list) and not below
        if not is_empty_state and next(trees.blob_names(node), None) is None:
            yield path, node
        return
    for key, child in below:
        yield from _constants(child, (*path, key))


def entries_of(inventory: Inventory) -> dict[str, Item]:
    scalars = {name: _scalar(value) for name, value in scalars_of(inventory).items()}
    return blobs_of(inventory) | scalars


class _Scalar(Item):
    pass


def _scalar(value: Any) -> Item:
    return _Scalar(type(value).__name__, None, None, lambda: value)


def is_scalar(item: Item) -> bool:
    return isinstance(item, _Scalar)


def entry(inventory: Inventory, name: str) -> Item:
    entries = entries_of(inventory)
    if name in entries:
        return entries[name]
    inner = next((other for other in entries if other.startswith(f"{name}/")), None)
    hint = f" Name an entry of it, such as {inner!r}." if inner else did_you_mean(name, entries)
    advice = hint or " `blobnet ls` lists the names."
    raise MissingBlobError(f"{inventory.location} has no blob {name!r}.{advice}")
