"""Workspaces as states, and in them. A workspace takes the stored blobs in place of its own."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from blobnet.base import dtypes
from blobnet.base.errors import Error
from blobnet.db.state import adapters, kinds, marks, paths
from blobnet.db.state.adapters import builtin
from blobnet.db.state.adapters.base import Fit, Holder, Leaf, Stage
from blobnet.db.state.blob_store import BlobStore, is_store
from blobnet.db.state.marks import PerRank
from blobnet.db.state.paths import Path
from blobnet.db.state.saved import Pending, Saved


def adapt(value: object) -> Leaf | Holder | None:
    """As `adapters.adapt`, and for workspaces too."""
    found = adapters.adapt(value)
    return Store(value) if found is None and is_store(value) else found


def is_object(blob: object) -> bool:
    """Whether a blob is saved by its state, and restored in place."""
    return not isinstance(blob, np.ndarray | bytes) and isinstance(adapters.adapt(blob), Holder)


class Store(Holder):
    """A workspace that is one entry of a state."""

    def state(self) -> dict[str, Any]:
        return {"blobs": dict(self.value.snapshot()), "random": self.value.random_state()}

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        if not (isinstance(new, Mapping) and isinstance(new.get("blobs"), Mapping)):
            fit.mismatch(self.value, new, path)
            return self.value
        store, rest = self.value, marks.unmarked(new)
        blobs = marks.unmarked(_with_objects(store, new["blobs"], (*path, "blobs"), fit))
        if "random" in rest:
            fit.undo.callback(store.restore_random_state, store.random_state())
            fit.attempt(Stage.GENERATORS, path, lambda: store.restore_random_state(rest["random"]))
        fit.write(functools.partial(store.restore, _taken(store, blobs, fit)))
        return store


def fit_blobs(store: BlobStore, state: Any, location: str, fit: Fit) -> None:
    """Have a store take a whole state, whose nested entries are named by their paths."""
    blobs: dict[str, object] = {}
    entries = _with_objects(store, state, (), fit) if isinstance(state, Mapping) else state
    for name, blob in _as_blobs(entries, ()):
        if name in blobs:
            raise Error(
                f"Cannot load {location} into a workspace: two of its entries would both be "
                f"blob {name!r}. Load it without `into`, and name them apart."
            )
        blobs[name] = blob

    taken = _taken(store, blobs, fit)
    # A store may refuse, and then changes nothing; so it goes after all that can be undone.
    fit.write(lambda: store.restore(_keeping_left_behind(taken, store)), first=True)


def _taken(store: BlobStore, entries: Mapping[str, Any], fit: Fit) -> dict[str, object]:
    """Read the blobs, but for those of which the store has an array that can be filled."""
    live = store.snapshot() if getattr(store, "_takes_all_blobs", False) else {}
    blobs: dict[str, object] = {}
    for name, entry in entries.items():
        if isinstance(entry, Saved):
            old = live.get(name)
            is_alike = isinstance(old, np.ndarray) and (old.dtype, old.shape) == (
                entry.dtype,
                entry.shape,
            )
            if is_alike and not entry.is_in_memory and not entry.dtype.hasobject:
                fit.fill(builtin.Array(old), entry)
            else:
                blobs[name] = entry.read()
        else:
            blobs[name] = entry.value if isinstance(entry, _Live) else fit.value(entry)
    return blobs


def _with_objects(
    store: BlobStore, saved: Mapping[Any, Any], path: Path, fit: Fit
) -> dict[Any, Any]:
    """Give the saved entries, but the store's own objects, which are restored in place."""
    entries = dict(saved)
    if not all(isinstance(new, Saved) and new.kind == "blob" for new in saved.values()):
        for name, blob in marks.unmarked(store.snapshot()).items():
            if name in saved and saved[name] is not marks.LEFT_BEHIND and is_object(blob):
                new = saved[name].value if isinstance(saved[name], PerRank) else saved[name]
                entries[name] = _Live(fit.match(blob, new, (*path, name)))
    return entries


class _Live:
    def __init__(self, value: object) -> None:
        self.value = value


def _keeping_left_behind(blobs: dict[str, object], store: BlobStore) -> dict[str, object]:
    """Such a blob keeps its present value, so that a store does not take it for missing."""
    if left := [name for name, blob in blobs.items() if blob is marks.LEFT_BEHIND]:
        live = store.snapshot()
        for name in left:
            del blobs[name]
            if (blob := live.get(name)) is not None:
                blobs[name] = blob.copy() if isinstance(blob, np.ndarray) else blob
    return blobs


def _as_blobs(state: Any, path: Path) -> Iterator[tuple[str, object]]:
    if isinstance(state, PerRank) and state is not marks.LEFT_BEHIND:
        yield from _as_blobs(state.value, path)
    elif isinstance(state, Mapping | list | tuple):
        for key, item in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from _as_blobs(item, (*path, key))
    elif isinstance(state, Pending):
        yield from _as_blobs(state.contents, path)
    elif (kind := kinds.kind_of(state)) is not None and not kind.is_users:
        yield from _as_blobs(kind.contents(state), path)
    elif isinstance(state, str):
        yield paths.as_name(path), dtypes.as_bytes(state)
    elif isinstance(state, int | float | complex | np.generic):
        array = np.array(state)
        yield paths.as_name(path), str(state).encode() if array.dtype == object else array
    elif state is not None:
        yield paths.as_name(path), state
