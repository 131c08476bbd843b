"""Reads of a stored state only what a caller asks for, and puts that together."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from blobnet.base.errors import Error, MissingBlobError, did_you_mean, listed, warn
from blobnet.db import storage
from blobnet.db.ranks.groups import Group
from blobnet.db.records.db_reader import no_records
from blobnet.db.records.inventory import Inventory
from blobnet.db.state import adapters, paths, saved, subtrees, trees
from blobnet.db.state.blob_store import is_store
from blobnet.db.state.plan import report
from blobnet.db.state.rank_filter import RankFilter
from blobnet.db.state.selection import Selection
from blobnet.db.state.template import Fit


class Ready(NamedTuple):
    """A state of which every byte has been checked. With a template, `fit` is yet to be made."""

    state: Any
    notes: dict[str, Any]
    fit: Fit | None

    def finish(self, group: Group) -> Any:
        if self.fit is not None:
            self.fit.make(group)
        return self.state


class Request(NamedTuple):
    """The entries in `selection`, or all; and of shards, what the marks in `template` call for."""

    template: Any
    # Called only if some value was a rank's own.
    group: Callable[[], Group]
    selection: Selection | None = None
    strict: bool = True

    def prepare(self, inventory: Inventory, held: contextlib.ExitStack) -> Ready:
        """Unless the result is finished, closing `held` undoes all that this has changed."""
        storage.refuse_part(inventory)
        notes, location = inventory.notes, inventory.location
        if is_store(self.template) and hasattr(self.template, "expect"):
            self.template.expect(notes.get("store"))
        with trees.checking(location):
            state = self.stored(inventory)
        fit = None
        if self.template is not None:
            undo = held.enter_context(contextlib.ExitStack())
            fit = Fit(self.template, location, undo, self.strict, self.selection)
            state = fit.check(state)
        if unmet := self.selection and self.selection.unmet_prefixes():
            warn(f"{location} has no {listed(unmet)} for rename to leave out. Check the spelling.")
        return Ready(state, notes, fit)

    def stored(self, inventory: Inventory) -> Any:
        """Give the state. If there is a template, its arrays are unread and its values unmade."""
        notes, selection = inventory.notes, self.selection
        blobs: Mapping[str, Any] | None = None
        # A framework's arrays have memory of their own, into which they are read.
        is_direct = self.template is not None or (
            "tree" in notes and _is_a_frameworks(notes["tree"])
        )
        is_lazy = not inventory.prefers_one_pass and (is_direct or inventory.is_foreign)
        if "tree" in notes:
            tree = notes["tree"][0]
        elif inventory.prefers_one_pass or not (is_lazy or selection):
            # What a prefix of `rename` means is known only once all the names are.
            by_names = selection if selection and selection.rename is None else None
            loaded = _load(inventory, by_names and (lambda name: bool(by_names.matches((name,)))))
            if selection is None and self.template is None:
                return loaded.blobs
            blobs, tree = loaded.blobs, subtrees.flat([*loaded.blobs, *loaded.others])
        else:
            tree = subtrees.flat(inventory.named())
        if "ranks" in notes and self.template is not None:
            narrowing = RankFilter(notes, tree, self.template, self.group, selection)
            if narrowing.left:
                warn(narrowing.warning(inventory.location))
        if selection is not None:
            tree = self._select(inventory.location, tree, selection)
        if blobs is None and is_lazy:
            blobs = _Unread(inventory)
            tree = blobs.without_odd_entries(tree, selection)
        elif blobs is None:
            is_all = selection is None and "ranks" not in notes
            blobs = _load(
                inventory, None if is_all else set(trees.blob_names(tree)).__contains__
            ).blobs
        with saved.together():
            return trees.Builder(blobs, for_template=self.template is not None).build(tree)

    def _select(self, location: str, whole: Any, selection: Selection) -> Any:
        tree, absent = subtrees.select(whole, selection)
        if absent:
            hint = did_you_mean(str(absent[0]), trees.entry_names(whole))
            report(MissingBlobError(f"{location} has no {listed(absent)}.{hint}"), self.strict)
        if selection.drops_everything:
            raise Error(f"rename leaves out all of {location}. Give a name for each entry to keep.")
        return tree


def _load(inventory: Inventory, wanted: Any) -> Any:
    if (loaded := inventory.load(wanted)).is_empty:
        raise no_records(inventory.location)
    return loaded


def _is_a_frameworks(tree: Any) -> bool:
    imported = adapters.FRAMEWORKS & sys.modules.keys()
    return bool(imported) and any(leaf[0] in imported for leaf in trees.leaves(tree[0]))


class _Unread(Mapping[str, Any]):
    """Gives each tensor as its item, and any other blob as its value."""

    def __init__(self, inventory: Inventory) -> None:
        self._items, self._location = inventory.named(), inventory.location

    def __getitem__(self, name: str) -> Any:
        item = self._items[name]
        return item.value(name, self._location) if item.dtype is None else item

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def without_odd_entries(self, tree: Any, selection: Selection | None) -> Any:
        """One that is asked for by its own name stays, and so raises."""
        named = {
            paths.as_name(n) if type(n) is tuple else n
            for n in (selection and selection.names) or ()
        }
        odd = {name for name, item in self._items.items() if not item.is_readable} - named
        if not odd or not (met := odd.intersection(trees.blob_names(tree))):
            return tree
        kinds = ", ".join(f"{name!r} ({self._items[name].type:.80})" for name in sorted(met)[:5])
        warn(f"{self._location} has {len(met)} unreadable entries, which are left out: {kinds}.")
        return subtrees.keeping(tree, self._items.keys() - met)
