"""Lightning expects what it saves to be pickled, and so to come back as it was with no template."""

import contextlib
import copy
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from blobnet.base.errors import Error, listed, warn
from blobnet.db import storage
from blobnet.db.access.by_format import open_any
from blobnet.db.access.loader import load
from blobnet.db.ranks.groups import ALONE
from blobnet.db.records.inventory import Inventory
from blobnet.db.state import adapters, flat_state, kinds, paths, trees
from blobnet.db.state.new_values import Revival
from blobnet.db.storage.requests import Request

# For a module and a datamodule: the keys of its hyperparameters, and of their class.
_HYPERPARAMETERS = {
    "hyper_parameters": "hparams_type",
    "datamodule_hyper_parameters": "datamodule_hparams_type",
}


def storable(checkpoint: Any, location: str, warned: set[str]) -> Any:
    """Give the checkpoint without what a resumed run does not need, if that cannot be stored."""
    state, warnings = copy.copy(checkpoint), []
    for key, class_key in _HYPERPARAMETERS.items():
        if not isinstance(given := state.get(key), Mapping):
            continue
        if isinstance(state.get(class_key), type):
            state[class_key] = None
        if not _comes_back(given):
            state[key] = {name: x for name, x in given.items() if _comes_back(x)}
            warnings += [
                f"The hyperparameter {name!r} is left out of checkpoints, since only pickle could "
                f"store a {type(given[name]).__name__}. To make a model from one, pass it anew. "
                f"`save_hyperparameters(ignore=[{name!r}])` ends this warning."
                for name in given
                if name not in state[key]
            ]
    warnings += [
        f"{paths.as_code(path)} is a {type(value).__name__}, which will come back as its state "
        "and not as an object. Put that state in the checkpoint instead, and load it yourself."
        for path, value in _objects_in(state, (), set())
    ]
    for text in warnings:
        if text not in warned:
            warned.add(text)
            warn(text)
    return state


def _comes_back(value: Any) -> bool:
    return _can_be_stored(value) and not any(_objects_in(value, (), set()))


def _can_be_stored(value: Any) -> bool:
    with contextlib.suppress(Error):
        flat_state.rehearse([value], "a checkpoint")
        return True
    return False


def _objects_in(value: Any, path: paths.Path, seen: set[int]) -> Iterator[tuple[paths.Path, Any]]:
    """Give those that only a template could bring back."""
    if hasattr(type(value), "shape") or id(value) in seen or len(path) > paths.DEEPEST:
        return
    kind, is_container = kinds.kind_of(value), type(value) in (list, tuple, *paths.MAPPINGS)
    if kind is not None and kind.is_container and not kind.is_untyped:
        value, is_container = kind.contents(value), True
    if is_container:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _objects_in(item, (*path, key), seen | {id(value)})
    elif kind is None and adapters.adapt(value) is not None:
        yield path, value


@contextlib.contextmanager
def advising(state: Any) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if not _can_be_stored(state):
            error.args = (
                f"{error}\nLightning's own plugin would pickle that. Have the `state_dict` or the "
                "`on_save_checkpoint` that gives it give plain values, or leave it out.",
            )
        raise


def loaded(location: str, live: Any) -> Any:
    """Instances of the user's classes come back as such if there is one in `live`."""
    checkpoint = load(location) if live is None else _revived(location, live)
    for key, class_key in _HYPERPARAMETERS.items():
        if isinstance(checkpoint, dict) and key in checkpoint and class_key in checkpoint:
            checkpoint[class_key] = checkpoint[class_key] or type(checkpoint[key])
    return checkpoint


def _revived(location: str, live: Any) -> Any:
    def read(inventory: Inventory, held: contextlib.ExitStack) -> Any:
        revival = Revival(live, location)
        storage.refuse_part(inventory)
        with trees.checking(location):
            stored = Request([], lambda: ALONE).stored(inventory)
        checkpoint = revival.value(stored)
        if revival.strangers:
            warn(
                f"{location} holds instances of {listed(revival.strangers):.400}, which have come "
                "back as plain values. Make them anew where the state is loaded."
            )
        return checkpoint

    with contextlib.ExitStack() as held:
        return storage.read(functools.partial(open_any, location, db_type=None), read, held)


def on_device(checkpoint: Any, map_location: Any) -> Any:
    """Move the tensors as `torch.load` would, had they been saved from the CPU."""
    moved: dict[int, Any] = {}

    def place(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if id(value) not in moved:
                moved[id(value)] = value.to(_device_for(map_location))
            return moved[id(value)]
        if isinstance(value, dict):
            placed = copy.copy(value)
            for key, item in value.items():
                placed[key] = place(item)
            return placed
        return type(value)(map(place, value)) if type(value) in (list, tuple) else value

    return checkpoint if map_location is None else place(checkpoint)


def _device_for(map_location: Any) -> Any:
    if isinstance(map_location, Mapping):
        return map_location.get("cpu", "cpu")
    if not callable(map_location):
        return map_location
    # An empty one shows where it would go.
    return getattr(map_location(torch.UntypedStorage(), "cpu"), "device", "cpu")
