"""The states of a Trainer's callbacks."""

import collections
from typing import Any

from transformers import EarlyStoppingCallback, TrainerState
from transformers.trainer_callback import ExportableState


def states_of(callbacks: list[Any]) -> dict[str, Any]:
    stateful = [callback for callback in callbacks if isinstance(callback, ExportableState)]
    states: dict[str, Any] = TrainerState(stateful_callbacks=stateful).stateful_callbacks
    return states


def restore(callbacks: list[Any], states: dict[str, Any]) -> None:
    """Set their attributes in place. Their arguments stay those that the user has given now."""
    by_name = collections.defaultdict(list)
    for callback in callbacks:
        by_name[type(callback).__name__].append(callback)
    for name, saved in states.items():
        namesakes = by_name[name]
        # transformers adds to such a list at each save.
        latest = saved[-len(namesakes) :] if isinstance(saved, list) else [saved]
        for callback, state in zip(namesakes, latest, strict=False):
            for attribute, value in state.get("attributes", {}).items():
                setattr(callback, attribute, value)


def have_stopped_early(callbacks: list[Any]) -> bool:
    return any(
        callback.early_stopping_patience_counter >= max(1, callback.early_stopping_patience)
        for callback in callbacks
        if isinstance(callback, EarlyStoppingCallback)
    )
