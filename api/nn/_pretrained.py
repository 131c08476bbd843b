"""Stored weights, as the values that parameters start from."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from blobnet.base.errors import Error, did_you_mean, listed, warn
from blobnet.db.access import arrays
from blobnet.db.locations import Location
from blobnet.db.state.host_arrays import host_array
from blobnet.db.state.prefixes import Prefixes
from blobnet.db.state.selection import Rename, Selection
from blobnet.nn._leaves import Parameter
from blobnet.runtime.workspace import Workspace


def load(
    parameters: Mapping[str, Parameter],
    source: Location | Mapping[str, Any],
    rename: Rename | None,
    strict: bool,
) -> None:
    """`parameters` has a tied one under each of its names, any of which will do."""
    with contextlib.ExitStack() as opened:
        is_given = isinstance(source, Mapping)
        what = "these weights" if is_given else str(source)
        stored: Any = source if is_given else opened.enter_context(arrays.open(source))  # type: ignore[arg-type]
        entries = _renamed(dict(_flattened(stored)), rename)
        shapes = {name: tuple(x.shape) for name, x in entries.items() if name in parameters}
        fitting = {id(parameters[x]): x for x in shapes if shapes[x] == parameters[x].shape}
        misfits = [
            f"{name!r} is {list(x.shape)}, but is stored as {list(shapes[name])}."
            if name in shapes
            else f"{name!r} is absent.{did_you_mean(name, entries)}"
            for name, x in parameters.items()
            if id(x) not in fitting
        ]
        if misfits and (strict or not fitting):
            lines = [*misfits[:8], *[f"And {len(misfits) - 8} more."] * (len(misfits) > 8)]
            advice = "Pass `rename` for other names" + ", or strict=False for what fits" * strict
            raise Error(
                "\n  ".join([f"Cannot load {what} into this model:", *lines]) + f"\n{advice}."
            )
        values = {name: host_array(entries[name]) for name in fitting.values()}
        for name in shapes.keys() - values.keys():
            taken = fitting.get(id(parameters[name]))
            if taken and not np.array_equal(host_array(entries[name]), values[taken]):
                warn(f"{name!r} and {taken!r} are tied, but differ in {what}. The second is used.")
    unused = [x for x in entries if x not in parameters and _looks_like_a_weight(x)]
    if strict and unused:
        warn(f"The model has no place for {listed(unused)} of {what}. strict=False allows that.")
    for name, value in values.items():
        parameters[name].reset(value)


def _flattened(state: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    entries = state.snapshot() if isinstance(state, Workspace) else state
    for key, entry in entries.items():
        name = prefix + str(key)
        if isinstance(entry, Mapping):
            yield from _flattened(entry, f"{name}/")
        elif hasattr(entry, "shape"):
            yield name, entry


def _renamed(entries: Mapping[str, Any], rename: Rename | None) -> dict[str, Any]:
    renaming = Selection(None, rename).rename or str
    if isinstance(renaming, Prefixes):
        renaming.settle(entries)
    return {new.replace("/", "."): x for name, x in entries.items() if (new := renaming(name))}


def _looks_like_a_weight(name: str) -> bool:
    """A checkpoint has moments and counters too, which nobody expects a model to take."""
    return name.endswith(("weight", "bias")) and not name.startswith("optimizer.")
