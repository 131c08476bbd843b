"""Narrows a sharded checkpoint to what one rank needs, going by the marks in its template."""

from collections.abc import Callable, Mapping
from typing import Any

from blobnet.db.boxes import Box
from blobnet.db.errors import Error
from blobnet.db.groups import Group
from blobnet.db.snapshot import BlobStore
from blobnet.db.state import adapters, marks, paths, trees
from blobnet.db.state.adapters.base import Holder
from blobnet.db.state.marks import PerRank, Slice


class Narrowing:
    """Changes `tree` so that it holds only this rank's own values.

    Attributes:
        slices: By a blob's name, the template's Slice of it.
        left: What was saved as the own values of another number of ranks.
    """

    def __init__(
        self, notes: dict[str, Any], tree: Any, template: Any, group: Callable[[], Group]
    ) -> None:
        self.slices: dict[str, Slice] = {}
        self.left: list[str] = []
        self._ranks, self._group = notes["ranks"], group
        self._narrow(tree, template, ())
        if tree is None:
            entries = {} if isinstance(template, BlobStore) else _entries(template, ())
            self.slices = {name: part for name, part in entries.items() if isinstance(part, Slice)}
        has_own_streams = isinstance(template, BlobStore) and "random_by_rank" in notes
        if has_own_streams and self._carries_over("the random streams"):
            notes["random"] = notes["random_by_rank"][group().rank]
        for tied in (name for pair in notes.get("aliases", {}).items() for name in pair):
            self.slices.pop(tied, None)

    def boxes(self, shapes: Mapping[str, tuple[int, ...] | None]) -> dict[str, Box]:
        """Give the boxes to read. A Slice of another shape gets the whole, which will not fit."""
        self.slices = {name: s for name, s in self.slices.items() if shapes.get(name) == s.of}
        return {name: marks.box_of(part) for name, part in self.slices.items()}

    def warning(self, location: str) -> str:
        return (
            f"{location} is from a job of size {self._ranks}, and this one has size "
            f"{self._group().size}. What each rank had as its own does not carry over, and keeps "
            f"its present value: {', '.join(self.left)}."
        )

    def _narrow(self, node: Any, template: Any, path: paths.Path) -> None:
        if not isinstance(node, list) or len(path) > paths.DEEPEST:
            return
        if isinstance(template, Slice):
            if node[0] in trees.ARRAYS:
                self.slices[node[1]] = template
        elif isinstance(template, PerRank | BlobStore):
            for inner, found in list(trees.walk(node, path)):
                if trees.is_per_rank(found):
                    carries = self._carries_over(paths.as_code(inner))
                    found[:] = ["own", found[1 + self._group().rank]] if carries else ["left"]
        elif children := trees.children(node):
            entries = _entries(template, path)
            for key, _, child in children:
                self._narrow(child, entries.get(key), (*path, key))

    def _carries_over(self, what: str) -> bool:
        if self._group().size != self._ranks:
            self.left.append(what)
        return bool(self._group().size == self._ranks)


def blob_names(notes: dict[str, Any], group: Callable[[], Group]) -> dict[str, str | None]:
    """For the blobs that were ranks' own: what this rank calls each; None if it is another's."""
    names: dict[str, str | None] = {}
    for path, node in trees.walk(notes["tree"][0]) if "tree" in notes else ():
        for rank, own in enumerate(node[1:]) if trees.is_per_rank(node) else ():
            is_ours = (group().rank, group().size) == (rank, notes["ranks"])
            for stored in trees.blob_names(own):
                rest = stored.removeprefix(paths.as_name((*path, rank)))
                names[stored] = paths.as_name(path) + rest if is_ours else None
    return names


def _entries(template: Any, path: paths.Path) -> Mapping[Any, Any]:
    def held(holder: Holder) -> Mapping[Any, Any]:
        try:
            state = holder.state()
        except Exception as error:
            # An object's own failure must not be taken for damage in the tree.
            raise Error(f"{paths.as_code(path)} cannot give its state: {error!r}") from error
        return _entries(state, path)

    return adapters.entries(template, held)
