"""ZeroRedundancyOptimizer, stored as the plain optimizer would be, though no rank has all of it."""

import sys
from collections.abc import Mapping
from typing import Any

import torch

from blobnet.base.errors import Error
from blobnet.db.state.adapters.base import Fit
from blobnet.db.state.adapters.pytorch import rollback
from blobnet.db.state.adapters.pytorch.optimizers import Load, Optimizer
from blobnet.db.state.adapters.pytorch.slots import Slot
from blobnet.db.state.marks import Spread
from blobnet.db.state.paths import Path

_MEMBERSHIP = ("params", "param_names")


def is_zero(value: object) -> bool:
    module = sys.modules.get("torch.distributed.optim")
    return isinstance(value, getattr(module, "ZeroRedundancyOptimizer", ()))


class Zero(Optimizer):
    """It does not make a state distributed, since rank 0 may consolidate it and save alone."""

    def state(self) -> Any:
        if self.value.world_size == 1:
            return self._own_part()
        if not self.value._all_state_dicts:
            raise Error(
                "This rank has only its own part of a ZeroRedundancyOptimizer's state. Save it on "
                "every rank, with db_type='shards' and outside any PerRank. To save from one rank, "
                "call its consolidate_state_dict on all of them before each save."
            )
        return self.value.state_dict()

    def share(self) -> Any:
        state = self._own_part()
        return state | {"state": Spread(state["state"], self.value.rank, self.value.world_size)}

    def _own_part(self) -> dict[str, Any]:
        # The outer groups have the newest settings, which the inner get only at the next step.
        state, held = torch.optim.Optimizer.state_dict(self.value), _inner(self.value).state
        entries = {
            number: held[parameter]
            for group, listed in zip(self.value.param_groups, state["param_groups"], strict=True)
            for parameter, number in zip(group["params"], listed["params"], strict=True)
            if parameter in held
        }
        return {**state, "state": entries}

    def load(self, path: Path, fit: Fit) -> Load:
        return _Load(self.value, path, fit)


def _inner(optimizer: Any) -> Any:
    if optimizer._overlap_with_ddp:
        raise Error(
            "With overlap_with_ddp=True, a ZeroRedundancyOptimizer has no place for a state until "
            "it has trained for some steps, so no run could resume. Make it without that option."
        )
    return optimizer.optim


class _Load(Load):
    """Its own `load_state_dict` wants every rank's moments, and keeps a second copy of them."""

    def restore(self, slots: list[Slot], saved: Mapping[str, Any]) -> None:
        inner = _inner(self._optimizer)
        by_parameter = {id(slot.parameter): slot for slot in slots}
        own = [[by_parameter[id(p)] for p in group["params"]] for group in inner.param_groups]
        groups = [
            _settings(group) | {"params": [slot.place for slot in members]}
            for group, members in zip(saved["param_groups"], own, strict=True)
        ]
        slots = [slot for members in own for slot in members]
        entries = {x.number: saved["state"][x.number] for x in slots if x.number in saved["state"]}
        rollback.remember(self._optimizer, self._fit.undo, elements=False)
        Load(inner, self._path, self._fit).restore(
            slots, {"state": entries, "param_groups": groups}
        )
        # Now for the objects that load next, and again once tensors among them have been kept.
        self._take_settings()
        self._fit.write(self._take_settings)
        # What was consolidated is of another step.
        self._optimizer._all_state_dicts = []

    def _take_settings(self) -> None:
        pairs = zip(self._optimizer.param_groups, self._optimizer.optim.param_groups, strict=True)
        for outer, inner in pairs:
            for key in _settings(outer).keys() - inner.keys():
                del outer[key]
            outer.update(_settings(inner))


def _settings(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: setting for key, setting in group.items() if key not in _MEMBERSHIP}
