"""Finds what a run's state leaves out, where its optimizers give that away."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from blobnet.db.state import paths
from blobnet.db.state.adapters.pytorch import dtensors, tensors, zero
from blobnet.db.state.adapters.pytorch.optimizers import inner_optimizers
from blobnet.db.state.adapters.pytorch.tensors import Dense
from blobnet.db.state.paths import Path
from blobnet.db.state.portions import arrays_in

_DEEPEST = 4


class Audit:
    """What is in doubt is looked for among the blobs by its value, since a copy serves as well."""

    def __init__(self) -> None:
        self._unstepped: list[Any] = []

    def omissions(self, state: Any, blobs: Mapping[str, Any]) -> Iterator[str]:
        members = dict(_members(state, ()))
        earlier, self._unstepped = self._unstepped, list(filter(_is_unstepped, members.values()))
        modules = [x for x in members.values() if isinstance(x, torch.nn.Module)]
        for path, member in members.items():
            name = paths.as_code(path)
            if isinstance(member, torch.optim.Optimizer):
                check = _stale_moments if zero.is_zero(member) else _unsaved_inner_state
                yield from check(name, member, blobs)
                # Without a module, the weights may well go to a run of their own.
                yield from _unsaved_parameters(name, member, modules, blobs) if modules else ()
            elif _is_fleeting_metric(member):
                yield f"{name} does not save its totals. Call its `persistent(True)`"
            elif any(member is x for x in earlier) and _is_unstepped(member):
                yield (
                    f"{name} is a copy that an optimizer's `state_dict` made before its first "
                    "step, and does not follow it. Put the optimizer itself in the state"
                )


def _members(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    yield path, value
    if len(path) < _DEEPEST and isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list | tuple | torch.nn.Module | torch.optim.Optimizer):
                yield from _members(item, (*path, key))


def _is_fleeting_metric(value: Any) -> bool:
    """torchmetrics saves nothing by default, which whoever puts a metric in a state cannot want."""
    metrics = sys.modules.get("torchmetrics")
    if metrics is None or not isinstance(value, metrics.Metric | metrics.MetricCollection):
        return False
    every = (x for x in value.modules() if isinstance(x, metrics.Metric))
    return not all(all(metric._persistent.values()) for metric in every)


def _is_unstepped(value: Any) -> bool:
    """Whether this is the `state_dict` of an optimizer that keeps moments, and has none yet."""
    if not (isinstance(value, dict) and value.keys() == {"state", "param_groups"}):
        return False
    moments, groups = value["state"], value["param_groups"]
    if not (isinstance(moments, dict) and isinstance(groups, list)) or moments:
        return False
    return any(isinstance(x, dict) and ("betas" in x or x.get("momentum") != 0) for x in groups)


def _unsaved_parameters(
    name: str, optimizer: Any, modules: list[Any], blobs: Mapping[str, Any]
) -> Iterator[str]:
    held = {id(p) for module in modules for p in module.parameters()}
    trained = (p for group in optimizer.param_groups for p in group["params"] if p.requires_grad)
    loose = [p for p in trained if id(p) not in held]
    # The ends are where a parameter is added, and looking for all of a model's would take long.
    for parameter in loose[:2] + loose[2:][-2:]:
        if _is_unsaved(parameter, blobs):
            yield (
                f"{name} trains a parameter, {tensors.describe(parameter)}, that is not in the "
                "state. Put that there too, or its module"
            )
            return


def _unsaved_inner_state(name: str, optimizer: Any, blobs: Mapping[str, Any]) -> Iterator[str]:
    for attribute, inner in inner_optimizers(optimizer).items():
        entry = next(iter(getattr(inner, "state", {}).values()), None)
        parts = entry.values() if isinstance(entry, dict) else ()
        if any(torch.is_tensor(part) and _is_unsaved(part, blobs) for part in parts):
            yield (
                f"the `state_dict` of {name} leaves out the state of its {attribute!r}. "
                "Put that optimizer in the state too"
            )


def _stale_moments(name: str, optimizer: Any, blobs: Mapping[str, Any]) -> Iterator[str]:
    """A ZeroRedundancyOptimizer goes on giving what it last consolidated, however old."""
    ours = _counts_of_steps(optimizer.optim.state)
    for consolidated in optimizer._all_state_dicts:
        theirs = _counts_of_steps(consolidated["state"])
        if ours and theirs and max(theirs) < min(ours) and not _is_unsaved(max(theirs), blobs):
            yield (
                f"{name} was last consolidated at an earlier step. Call its consolidate_state_dict "
                "before each save, or save on every rank with db_type='shards'"
            )


def _counts_of_steps(entries: Mapping[Any, Any]) -> list[Any]:
    return [x["step"].cpu() for x in entries.values() if torch.is_tensor(x.get("step"))]


def _is_unsaved(tensor: Any, blobs: Mapping[str, Any]) -> bool:
    if dtensors.is_dtensor(tensor) and not dtensors.Distributed(tensor).is_one_box():
        return False
    tensor = dtensors.local(tensor)
    if tensor.is_meta or not Dense(tensor).is_plain() or not tensor.numel():
        return False
    elements = Dense(tensor).on_host()
    arrays = (array for blob in blobs.values() for array in arrays_in(blob))
    alike = (x for x in arrays if x.size == elements.size and x.dtype == elements.dtype)
    return not any(x.flat[:64].tobytes() == elements.flat[:64].tobytes() for x in alike)
