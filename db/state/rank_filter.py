"""Narrows a sharded checkpoint to what one rank needs, going by the marks in its template."""

from collections.abc import Callable, Mapping
from typing import Any

from blobnet.base.errors import Error
from blobnet.db.ranks.groups import Group
from blobnet.db.state import adapters, paths, trees
from blobnet.db.state.adapters.base import Holder
from blobnet.db.state.blob_store import is_store
from blobnet.db.state.marks import PerRank, Unsynced
from blobnet.db.state.selection import Selection


class RankFilter:
    """Changes `tree` so that it holds only this rank's own values.

    Attributes:
        left: What was saved as the own values of another number of ranks.
    """

    def __init__(
        self,
        notes: dict[str, Any],
        tree: Any,
        template: Any,
        group: Callable[[], Group],
        selection: Selection | None,
    ) -> None:
        self.left: list[str] = []
        self._ranks, self._group, self._selection = notes["ranks"], group, selection
        self._differing = {name for versions in notes.get("unsynced", ()) for name in versions}
        if self._differing or any(trees.is_per_rank(node) for _, node in trees.walk(tree)):
            self._narrow(tree, template, ())
        if "unsynced" in notes:
            self._take_own_versions(tree, notes)
        has_own_streams = is_store(template) and "random_by_rank" in notes
        if has_own_streams and self._carries_over("the random streams"):
            notes["random"] = notes["random_by_rank"][group().rank]

    def warning(self, location: str) -> str:
        return (
            f"{location} is from a job of size {self._ranks}, and this one has size "
            f"{self._group().size}. What each rank had as its own does not carry over, and keeps "
            f"its present value: {', '.join(self.left)}."
        )

    def _take_own_versions(self, tree: Any, notes: dict[str, Any]) -> None:
        """Rank 0's versions serve any other job, and a process that cannot tell its rank."""
        try:
            group = self._group()
        except Error:
            return
        own = notes["unsynced"][group.rank] if group.size == self._ranks else {}
        aliases = notes.get("aliases", {})
        for leaf in trees.leaves(tree):
            leaf[1] = own.get(aliases.get(leaf[1], leaf[1]), leaf[1])

    def _narrow(self, node: Any, template: Any, path: paths.Path) -> None:
        if not isinstance(node, list) or len(path) > paths.DEEPEST:
            return
        if isinstance(template, PerRank) or is_store(template):
            for inner, found in list(trees.walk(node, path)):
                if trees.is_per_rank(found) and self._is_asked_for(inner):
                    carries = self._carries_over(paths.as_code(inner))
                    found[:] = ["own", found[1 + self._group().rank]] if carries else ["left"]
        elif node[0] in trees.ARRAYS:
            is_own = node[1] in self._differing and _serves_no_other(template)
            if is_own and self._is_asked_for(path) and not self._carries_over(paths.as_code(path)):
                node[:] = ["left"]
        elif children := trees.children(node):
            entries = {trees.label_of(key): x for key, x in _entries(template, path).items()}
            for key, _, child in children:
                self._narrow(child, entries.get(key), (*path, key))

    def _is_asked_for(self, path: paths.Path) -> bool:
        return self._selection is None or self._selection.covers(path)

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


def _serves_no_other(template: Any) -> bool:
    holder = adapters.adapt(template)
    mark = holder.share() if isinstance(holder, Holder) else template
    return isinstance(mark, Unsynced) and not mark.serves_others


def _entries(template: Any, path: paths.Path) -> Mapping[Any, Any]:
    def held(holder: Holder) -> Mapping[Any, Any]:
        try:
            state = holder.share()
        except Exception as error:
            # An object's own failure must not be taken for damage in the tree.
            raise Error(f"{paths.as_code(path)} cannot give its state: {error!r}") from error
        return _entries(state, path)

    return adapters.entries(template, held)
