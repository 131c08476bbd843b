"""Optimizers, whose own `load_state_dict` goes by position, and casts what it is given."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from blobnet.db.state.adapters.base import Fit, Holder, Names, Stage, Traits
from blobnet.db.state.adapters.pytorch import dtensors, parallelism, rollback, tensors
from blobnet.db.state.adapters.pytorch.dtensors import leaf_of
from blobnet.db.state.adapters.pytorch.slots import MOMENTS, MisfitError, Slot, pair
from blobnet.db.state.paths import Path
from blobnet.db.state.saved import Saved, together

_ANOTHERS = "has in the db only what rank {} of {} held under FullyShardedDataParallel"


class Optimizer(Holder):
    def state(self) -> Any:
        return self.value.state_dict()

    def is_distributed(self) -> bool:
        groups = getattr(self.value, "param_groups", ())
        return any(leaf_of(p).is_distributed() for group in groups for p in group["params"])

    def traits(self, names: Callable[[], Names]) -> Traits:
        """For each parameter: its name in the state, if it is there, and its type and shape."""
        known, shard = names(), parallelism.flat_shard(self.value)
        return ({"shard": shard} if shard else {}) | {
            "parameters": [
                [min(known.get(id(p), ()), default=None), tensors.type_name(p.dtype), _shape(p)]
                for group in self.value.param_groups
                for p in group["params"]
            ]
        }

    def samples(self) -> Mapping[Any, Any]:
        return dict(enumerate(self.value.param_groups))

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        fit.attempt(Stage.OPTIMIZERS, path, functools.partial(self.load(path, fit).run, new))
        return self.value

    def load(self, path: Path, fit: Fit) -> "Load":
        return Load(self.value, path, fit)


def _shape(parameter: Any) -> list[int] | None:
    return None if torch.nn.parameter.is_lazy(parameter) else list(parameter.shape)


class Load:
    def __init__(self, optimizer: Any, path: Path, fit: Fit) -> None:
        self._optimizer, self._path, self._fit = optimizer, path, fit
        self._is_torchs = type(optimizer).step.__module__.startswith("torch.")
        is_usual = type(optimizer).load_state_dict is torch.optim.Optimizer.load_state_dict
        self._has_hooks = not is_usual or bool(
            optimizer._optimizer_load_state_dict_pre_hooks
            or optimizer._optimizer_load_state_dict_post_hooks
        )

    @tensors.outside_inference_mode()
    def run(self, saved: Any) -> None:
        shard = getattr(saved, "traits", {}).get("shard")
        if shard and shard != parallelism.flat_shard(self._optimizer):
            self._fit.misfit(self._path, _ANOTHERS.format(*shard))
            return
        is_usual = isinstance(saved, Mapping) and isinstance(saved.get("state"), Mapping)
        if isinstance(saved, Mapping) and self._has_hooks and not is_usual:
            # A wrapper, whose state has a form of its own.
            self._load(self._fit.value(saved))
            _cut_whole_moments(self._optimizer)
            return
        try:
            slots = pair(self._optimizer, saved, self._fit.names)
        except MisfitError as error:
            self._fit.misfit(self._path, str(error))
            return
        fitting = [slot for slot in slots if self._fits(slot, saved["state"])]
        if len(fitting) == len(slots) and not self._fit.is_refused:
            self.restore(slots, saved)

    def _fits(self, slot: Slot, entries: Mapping[Any, Any]) -> bool:
        if (shape := _shape(slot.parameter)) is None or slot.shape == shape:
            return True
        path, ours = (*self._path, "state", slot.number), tensors.describe(slot.parameter)
        causes = {
            (*path, key): f"is {moment} in the db"
            for key, moment in entries.get(slot.number, {}).items()
            if key in MOMENTS and isinstance(moment, Saved) and list(moment.shape) != shape
        }
        if not causes and slot.shape is not None and slot.number in entries:
            causes = {path: f"is for the shape {slot.shape} in the db"}
        for where, cause in causes.items():
            self._fit.misfit(where, f"{cause}, but its parameter is {ours}")
        return not causes

    def restore(self, slots: list[Slot], saved: Mapping[str, Any]) -> None:
        optimizer, by_number = self._optimizer, {slot.number: slot for slot in slots}
        state = self._fit.value({key: {} if key == "state" else x for key, x in saved.items()})
        with together():
            for number, entry in saved["state"].items():
                slot = by_number.get(number)
                state["state"][number if slot is None else slot.place] = self._entry(entry, slot)
        has_moved = any(slot.number != slot.place for slot in slots)
        for group, own in zip(state["param_groups"], optimizer.param_groups, strict=True):
            if "param_names" in own or has_moved:
                group.pop("param_names", None)
        given = {place: dict(x) for place, x in state["state"].items() if isinstance(x, dict)}
        self._load(state)
        for slot in slots:
            if isinstance(entry := optimizer.state.get(slot.parameter), dict):
                for key in entry.keys() & given.get(slot.place, ()):
                    entry[key] = self._settled(slot, key, entry[key], given[slot.place][key])

    def _entry(self, saved: Any, slot: Slot | None) -> Any:
        """Give a parameter's state. Tensors that it has already are kept, and filled at the end."""
        if slot is None or not isinstance(saved, dict):
            return self._fit.value(saved)
        live = {} if self._has_hooks else self._optimizer.state.get(slot.parameter, {})
        was_distributed = any(dtensors.CUT_AXES in getattr(x, "traits", ()) for x in saved.values())
        return {
            key: live[key]
            if self._fills(live.get(key), new, slot)
            else self._built(key, new, slot.parameter, was_distributed)
            for key, new in saved.items()
        }

    def _built(self, key: Any, new: Any, parameter: Any, was_distributed: bool) -> Any:
        """Beside a DTensor, an entry is one too, unless it is a count or was plain beside one."""
        if type(new) in (list, tuple):
            return type(new)(self._built(key, x, parameter, was_distributed) for x in new)
        if type(new) is dict:
            return {k: self._built(k, x, parameter, was_distributed) for k, x in new.items()}
        if not isinstance(new, Saved) or new.kind != "torch":
            return self._fit.value(new)
        axes = new.traits.get(dtensors.CUT_AXES)
        if not dtensors.is_dtensor(parameter):
            return self._fit.value(new) if axes is None else tensors.build(new)
        dimensions = parameter.device_mesh.ndim
        if axes is None and (was_distributed or not (new.ndim or key in MOMENTS)):
            return self._fit.value(new)
        if new.shape == parameter.shape:
            return dtensors.build(new, parameter)
        is_same_mesh = axes is not None and len(axes) == dimensions
        return dtensors.build(new, parameter, axes if is_same_mesh else [None] * dimensions)

    def _fills(self, old: Any, new: Any, slot: Slot) -> bool:
        if not (
            isinstance(new, Saved) and torch.is_tensor(old) and (leaf := leaf_of(old)).is_plain()
        ):
            return False
        is_alike = leaf.is_writable() and leaf.describe() == str(new)
        return is_alike and _outlasts_a_load(old, slot) and self._fit.fill(leaf, new)

    def _load(self, state: Any) -> None:
        optimizer, undo = self._optimizer, self._fit.undo
        groups = optimizer.param_groups
        # A wrapper keeps these two in another object.
        for name in ("state", "param_groups"):
            undo.callback(_put_back, optimizer, name, getattr(optimizer, name, None))
        for each in (optimizer, *inner_optimizers(optimizer).values()):
            rollback.remember(each, undo, elements=False)
        optimizer.load_state_dict(state)
        self._fit.write(functools.partial(_keep_groups, optimizer, groups))

    def _settled(self, slot: Slot, key: Any, now: Any, given: Any) -> Any:
        """Give an entry as it should be. PyTorch was `given` it, and has made `now` of that."""
        if isinstance(given, str):
            return given
        if type(now) is type(given) and type(now) in (dict, list, tuple) and len(now) == len(given):
            if type(now) is dict:
                return {k: self._settled(slot, None, x, given.get(k, x)) for k, x in now.items()}
            return type(now)(map(functools.partial(self._settled, slot, None), now, given))
        if not (torch.is_tensor(now) and torch.is_tensor(given) and now.shape == given.shape):
            return now
        parameter = slot.parameter
        is_moment = key in MOMENTS and list(now.shape) == _shape(parameter)
        # The first release noted no strides, which PyTorch's moments have from their parameter.
        is_unrecorded = slot.dtype is None and self._is_torchs
        is_recast = slot.dtype not in (None, tensors.type_name(parameter.dtype))
        if now.dtype == parameter.dtype and not (is_moment and (is_recast or is_unrecorded)):
            now = now if now.dtype == given.dtype else given.to(now.device)
        # A fused kernel walks raw memory, and would pair the wrong elements.
        follows = is_moment and (slot.is_fused or is_unrecorded) and not now.is_sparse
        if follows and now.stride() != parameter.stride():
            now = torch.empty_like(parameter, dtype=now.dtype, device=now.device).copy_(now)
        return now


def _outlasts_a_load(entry: Any, slot: Slot) -> bool:
    """An entry that is moved, cast or laid out anew as it is loaded would be filled in vain."""
    parameter = slot.parameter
    if not leaf_of(parameter).is_plain() or entry.device != parameter.device:
        return False
    if entry.shape == parameter.shape and entry.stride() != parameter.stride():
        return False
    # A count of steps is cast as the saved settings say.
    keeps_its_type = entry.ndim > 0 and slot.dtype == tensors.type_name(parameter.dtype)
    return bool(keeps_its_type or (entry.dtype, entry.ndim) == (parameter.dtype, parameter.ndim))


def _cut_whole_moments(optimizer: Any) -> None:
    for each in (optimizer, *inner_optimizers(optimizer).values()):
        for parameter, entry in getattr(each, "state", {}).items():
            for key, x in entry.items() if dtensors.is_dtensor(parameter) else ():
                if torch.is_tensor(x) and x.shape == parameter.shape and (x.ndim or key in MOMENTS):
                    entry[key] = dtensors.cut_like(parameter, x)


def inner_optimizers(optimizer: Any) -> dict[str, Any]:
    """Give those that a wrapper, such as SAM or Lookahead, has as attributes."""
    members = vars(optimizer).items()
    return {name: x for name, x in members if isinstance(x, torch.optim.Optimizer)}


def _put_back(optimizer: Any, name: str, value: Any) -> None:
    if getattr(optimizer, name, None) is not value:
        setattr(optimizer, name, value)


def _keep_groups(optimizer: Any, groups: list[dict[str, Any]]) -> None:
    """The user may hold a group, or a rate that is a tensor, and go on changing it."""
    loaded = optimizer.param_groups
    if loaded is groups or len(loaded) != len(groups):
        return
    filled: dict[int, Any] = {}
    for old, new in zip(groups, loaded, strict=True):
        settings = dict(new)
        for key, setting in new.items():
            was: Any = old.get(key)
            if not (torch.is_tensor(was) and torch.is_tensor(setting)):
                continue
            # Groups may share one tensor, and yet have been saved with different values.
            is_free = filled.setdefault(id(was), setting).equal(setting)
            if is_free and tensors.describe(was) == tensors.describe(setting):
                was.detach().copy_(setting)
                settings[key] = was
        old.clear()
        old.update(settings)
    # A wrapper may have handed the loaded list to the optimizer that does its work.
    loaded[:] = groups
    for each in (optimizer, *inner_optimizers(optimizer).values()):
        if each.param_groups is loaded:
            each.param_groups = groups
