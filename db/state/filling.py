"""Puts a loaded state into a workspace or a template: all of it, or none."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from blobnet.db import dtypes
from blobnet.db.errors import Error, warn
from blobnet.db.groups import Group
from blobnet.db.snapshot import BlobStore
from blobnet.db.state import marks, paths


def fill(
    into: Any, state: Any, location: str, strict: bool, group: Group, *, partial: bool = False
) -> Any:
    """No rank changes anything until the state is known to fit on all."""
    if isinstance(into, BlobStore):
        check = functools.partial(_for_store, into, state, location)
    else:
        check = functools.partial(_for_template, into, state, location, strict, partial)
    return group.each(group.each(check, "loading"), "loading")


def report(error: Error, strict: bool) -> None:
    if strict:
        raise error
    warn(str(error))


def _for_template(
    template: Any, state: Any, location: str, strict: bool, partial: bool
) -> Callable[[], Any]:
    from blobnet.db.state.fitting import Fit

    fit = Fit(template, state, partial=partial)
    if fit.problems:
        lines = "".join(f"\n  {problem}" for problem in fit.problems)
        advice = "Nothing was changed. To load what fits, pass strict=False." * strict
        report(Error(f"{location} does not fit the state:{lines}\n{advice}".rstrip()), strict)

    def apply() -> Any:
        try:
            return fit.apply()
        except Error as error:
            raise Error(f"{location} does not fit the state: {error}") from error.__cause__

    return apply


def _for_store(store: BlobStore, state: Any, location: str) -> Callable[[], Any]:
    blobs: dict[str, object] = {}
    for name, blob in _as_blobs(state, ()):
        if name in blobs:
            raise Error(
                f"Cannot load {location} into a workspace: two of its entries would both be "
                f"blob {name!r}. Load it without `into`, and name them apart."
            )
        blobs[name] = blob

    def apply() -> BlobStore:
        store.restore(_keeping_left_behind(blobs, store))
        return store

    return apply


def _keeping_left_behind(blobs: dict[str, object], store: BlobStore) -> dict[str, object]:
    """Such a blob keeps its present value, so that a store does not take it for missing."""
    if left := [name for name, blob in blobs.items() if blob is marks.LEFT_BEHIND]:
        live = store.snapshot()
        for name in left:
            del blobs[name]
            if (blob := live.get(name)) is not None:
                blobs[name] = blob.copy() if isinstance(blob, np.ndarray) else blob
    return blobs


def _as_blobs(state: Any, path: paths.Path) -> Iterator[tuple[str, object]]:
    if isinstance(state, marks.PerRank) and state is not marks.LEFT_BEHIND:
        yield from _as_blobs(state.value, path)
    elif isinstance(state, Mapping | list | tuple):
        for key, item in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from _as_blobs(item, (*path, key))
    elif isinstance(state, str):
        yield paths.as_name(path), dtypes.as_bytes(state)
    elif isinstance(state, int | float | complex | np.generic):
        array = np.array(state)
        yield paths.as_name(path), str(state).encode() if array.dtype == object else array
    elif state is not None:
        yield paths.as_name(path), state
