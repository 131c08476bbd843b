"""Reads of a stored state only what a caller asks for, and puts that together."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from blobnet.db.boxes import Box
from blobnet.db.errors import MissingBlobError, did_you_mean, listed, warn
from blobnet.db.groups import Group
from blobnet.db.records.reading import Loaded, no_records
from blobnet.db.state import trees
from blobnet.db.state.marks import Slice
from blobnet.db.state.narrowing import Narrowing
from blobnet.db.state.saved import Saved
from blobnet.db.state.selection import Selection
from blobnet.db.state.template import report
from blobnet.db.storage import Source


class Request:
    """The entries in `selection`, or all; and of shards, what the marks in `template` call for.

    `group` is called only if some value was a rank's own.
    """

    def __init__(
        self,
        location: str,
        template: Any,
        group: Callable[[], Group],
        selection: Selection | None = None,
        strict: bool = True,
    ) -> None:
        self._location, self._template, self._group = location, template, group
        self._selection = selection
        self._names = None if selection is None else selection.names
        self._strict = strict

    def read(self, source: Source) -> tuple[Any, dict[str, Any]]:
        """Give the state and its notes."""
        with trees.checking(self._location):
            found: set[Any] = set()
            tree, wanted = self._select(source, found)
            slices, boxes = self._narrow(source, tree)
            if tree is not None:
                wanted = set(trees.blob_names(tree[0]))
        loaded = source.load(None if wanted is None else wanted.__contains__, boxes=boxes)
        if loaded.is_empty:
            raise no_records(self._location)
        with trees.checking(self._location):
            self._report_absent(loaded, found, wanted or ())
            tree = tree or loaded.notes.get("tree")
            if tree is None:
                if self._template is not None:
                    loaded.blobs = _as_saved(loaded.blobs)
                for name, like in slices.items():
                    if name in loaded.blobs:
                        loaded.blobs[name] = Slice(loaded.blobs[name], like.start, like.of)
                return loaded.blobs, loaded.notes
            for_template = self._template is not None
            builder = trees.Builder(loaded.blobs, for_template=for_template, slices=slices)
            return builder.build(tree[0]), loaded.notes

    def _select(
        self, source: Source, found: set[Any]
    ) -> tuple[list[Any] | None, dict[Any, None] | set[str] | None]:
        """Give the tree, if it decides what is read; or else the blobs' names, if they do."""
        if self._selection is None:
            return source.notes.get("tree") if source.shapes is not None else None, None
        if "tree" in source.notes:
            return [trees.select(source.notes["tree"][0], self._selection, found)], None
        # Without a tree, an entry's path is its one key.
        names = self._selection.names
        return None, {n[0] if type(n) is tuple and len(n) == 1 else n: None for n in names}

    def _narrow(
        self, source: Source, tree: list[Any] | None
    ) -> tuple[Mapping[str, Slice], Mapping[str, Box]]:
        if source.shapes is None or self._template is None:
            return {}, {}
        narrowing = Narrowing(source.notes, tree and tree[0], self._template, self._group)
        if narrowing.left:
            warn(narrowing.warning(self._location))
        boxes = narrowing.boxes(source.shapes)
        return narrowing.slices, boxes

    def _report_absent(self, loaded: Loaded, found: set[Any], wanted: Iterable[Any]) -> None:
        if tree := loaded.notes.get("tree"):
            absent = [name for name in self._names or () if name not in found]
        else:
            absent = [name for name in wanted if name not in loaded.blobs]
        if absent:
            hint = did_you_mean(
                str(absent[0]), trees.entry_names(tree[0]) if tree else loaded.others
            )
            report(
                MissingBlobError(f"{self._location} has no {listed(absent)}.{hint}"), self._strict
            )


def _as_saved(blobs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: Saved(x) if isinstance(x, np.ndarray) else x for name, x in blobs.items()}
