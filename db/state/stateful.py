"""Objects that stand in a state for what they hold: models, optimizers, random generators."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from blobnet.db.snapshot import BlobStore
from blobnet.db.state import marks
from blobnet.db.state.frameworks import imported, is_instance


class Kind(enum.Enum):
    """How far an object's present state tells what a saved one must look like."""

    MODULE = "entirely"
    OPTIMIZER = "but for what its steps add"
    OTHER = "but it may gain entries"
    OPAQUE = "not at all"


class Stateful(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    kind: Kind = Kind.OTHER


def stateful(value: Any) -> Stateful | None:
    if isinstance(value, type):
        return None
    if hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict"):
        return Stateful(value.state_dict, value.load_state_dict, _kind_of(value))
    if isinstance(value, BlobStore):
        return _workspace(value)
    if is_instance(value, "random", "SystemRandom"):
        return None
    if is_instance(value, "random", "Random") or value is imported("random"):
        return Stateful(value.getstate, value.setstate)
    if is_instance(value, "numpy.random", "RandomState") or value is imported("numpy.random"):
        return Stateful(lambda: value.get_state(legacy=False), value.set_state)
    if is_instance(value, "numpy.random", "Generator"):
        return stateful(value.bit_generator)
    if is_instance(value, "numpy.random", "BitGenerator"):
        return Stateful(lambda: value.state, lambda state: setattr(value, "state", state))
    if is_instance(value, "torch", "Generator"):
        return Stateful(value.get_state, value.set_state)
    return None


def _kind_of(value: object) -> Kind:
    if is_instance(value, "torch.nn", "Module"):
        return Kind.MODULE
    return Kind.OPTIMIZER if is_instance(value, "torch.optim", "Optimizer") else Kind.OTHER


def _workspace(store: BlobStore) -> Stateful:
    def restore(state: dict[str, Any]) -> None:
        blobs = marks.unmarked(state["blobs"])
        if "random" in (rest := marks.unmarked(state)):
            store.restore_random_state(rest["random"])
        store.restore(blobs)

    def snapshot() -> dict[str, Any]:
        return {"blobs": dict(store.snapshot()), "random": store.random_state()}

    return Stateful(snapshot, restore, Kind.OPAQUE)
