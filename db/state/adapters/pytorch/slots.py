"""Finds, for each of an optimizer's parameters, the state that was saved for it."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from blobnet.base.errors import listed
from blobnet.db.state.adapters.base import Names
from blobnet.db.state.wrappers import respelled

# In PyTorch's own optimizers, the entries that are like their parameter.
MOMENTS = {
    *("acc_delta", "ax", "exp_avg", "exp_avg_sq", "exp_inf", "grad_avg", "max_exp_avg_sq"),
    *("momentum_buffer", "prev", "square_avg", "step_size", "sum"),
}
# What its schedulers add to an optimizer's groups of parameters.
_SCHEDULED = ("base_momentum", "initial_lr", "max_lr", "max_momentum", "min_lr", "swa_lr")


class MisfitError(Exception):
    """The text goes on from the optimizer's name."""


class Slot(NamedTuple):
    parameter: Any
    # The key of its state in the db, and the key that PyTorch expects for its position.
    number: Any
    place: Any
    is_fused: bool
    # Of the parameter that the state was saved for, if the db tells.
    dtype: str | None
    shape: list[int] | None


def pair(optimizer: Any, saved: Any, names: Names) -> list[Slot]:
    """Go by the optimizer's own names, or else by those in the state, or else by position."""
    try:
        groups = [list(group["params"]) for group in saved["param_groups"]]
        dict(saved["state"])
    except (IndexError, KeyError, TypeError, ValueError):
        raise MisfitError("is an optimizer, but not in the db") from None
    _check_settings(optimizer, saved["param_groups"])
    places = list(itertools.chain(*groups))
    noted = dict(zip(places, getattr(saved, "traits", {}).get("parameters", ()), strict=False))
    own = optimizer.param_groups
    labels = [name for group in saved["param_groups"] for name in group.get("param_names", ())]
    if len(set(labels)) == len(places) and all("param_names" in group for group in own):
        known = [[[name] for name in group["param_names"]] for group in own]
        numbers = _numbers(groups, known, dict(zip(labels, places, strict=True)), strict=True)
    else:
        known = [[names.get(id(p), []) for p in group["params"]] for group in own]
        by_name = {name: number for number, (name, _, _) in noted.items() if name is not None}
        numbers = _numbers(groups, known, by_name, strict=False)
    members = [(p, bool(group.get("fused"))) for group in own for p in group["params"]]
    return [
        Slot(parameter, number, place, is_fused, *noted.get(number, (None, None, None))[1:])
        for (parameter, is_fused), number, place in zip(members, numbers, places, strict=True)
    ]


def _check_settings(optimizer: Any, groups: Sequence[Mapping[str, Any]]) -> None:
    """Before its first step an optimizer holds nothing but its groups of parameters."""
    own, sizes = ([len(g["params"]) for g in each] for each in (optimizer.param_groups, groups))
    if own != sizes:
        raise MisfitError(f"has param_groups of {own} parameters, but {sizes} in the db")
    # A newer PyTorch adds settings, and so does a scheduler; only another optimizer does both.
    settings = {key for group in groups for key in group}
    lacking = getattr(optimizer, "defaults", {}).keys() - settings
    unknown = settings.difference(_SCHEDULED, ["param_names"], *optimizer.param_groups)
    if lacking and unknown:
        others = listed(sorted(unknown, key=str))
        raise MisfitError(f"is a {type(optimizer).__name__}, but one with {others} in the db")


def _numbers(
    groups: list[list[Any]],
    known: list[list[list[str]]],
    saved_names: Mapping[str, Any],
    *,
    strict: bool,
) -> list[Any]:
    """Unless `strict`, parameters that have no name on both sides keep their order."""
    spelling = respelled(saved_names, {name for group in known for each in group for name in each})
    by_name = {spelling.get(name, name): number for name, number in saved_names.items()}
    numbers = []
    for group, candidates in zip(groups, known, strict=True):
        found = [next((by_name[n] for n in each if n in by_name), None) for each in candidates]
        inside = set(group)
        for number, each in zip(found, candidates, strict=True):
            if number is None and strict:
                raise MisfitError(f"has {each[0]!r} among its param_names, and the db has not")
            if number is not None and number not in inside:
                raise MisfitError(f"has {each[0]!r} in another of its param_groups than the db has")
        taken = set(found)
        rest = (number for number in group if number not in taken)
        numbers += [next(rest) if number is None else number for number in found]
    return numbers
