"""Puts a loaded state into a live one: first checks all of it, then changes all of it."""

import collections
import copy
import functools
import itertools
import numbers
import operator
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np

from blobnet.db.boxes import Box
from blobnet.db.errors import Error, listed
from blobnet.db.state import frameworks, marks, paths
from blobnet.db.state.frameworks import is_array, is_jax, is_torch
from blobnet.db.state.marks import PerRank, Slice
from blobnet.db.state.paths import Path
from blobnet.db.state.stateful import Kind, Stateful, stateful

# In PyTorch's optimizers, the entries that have their parameter's shape.
_MOMENTS = ("acc_delta", "exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum")
# What its schedulers add to an optimizer's groups of parameters.
_SCHEDULED = ("base_momentum", "initial_lr", "max_lr", "max_momentum", "min_lr", "swa_lr")


class Fit:
    """How a loaded state fits a template. Nothing changes until `apply`.

    What the template cannot know yet, None or an empty container, takes whatever was saved.
    With `partial`, entries that the loaded state lacks are not problems.
    """

    def __init__(self, template: Any, loaded: Any, *, partial: bool = False) -> None:
        self.problems: list[str] = []
        self._partial = partial
        self._objects: list[tuple[Path, Stateful, Any]] = []
        self._writes: list[Callable[[], object]] = []
        self._written: dict[object, Any] = {}
        self._result = self._fit(template, loaded, (), None)

    def apply(self) -> Any:
        """Give the template, filled; or its replacement, if it is immutable."""
        undo: list[Callable[[], object]] = []
        # An object may still refuse its state, so those go first that are cheap to put back.
        for path, holder, state in sorted(self._objects, key=lambda o: o[1].kind is Kind.MODULE):
            try:
                if holder.kind is not Kind.MODULE:
                    before = (
                        copy.deepcopy(holder.get()) if holder.kind is Kind.OTHER else holder.get()
                    )
                    undo.append(functools.partial(holder.set, before))
                holder.set(state)
            except Exception as error:
                for put_back in reversed(undo):
                    put_back()
                raise Error(f"{paths.as_code(path)} refused what was saved: {error}") from error
        for write in self._writes:
            write()
        return self._result

    def _fit(self, old: Any, new: Any, path: Path, inside: Kind | None) -> Any:
        """Give what should stand in place of `old`. Only outside objects is anything written to."""
        if len(path) > paths.DEEPEST:
            return self._mismatch(old, new, path)
        if old is None:
            return new
        if isinstance(old, PerRank):
            return self._own(old, new, path, inside)
        if isinstance(old, Slice):
            return self._slice(old, new, path, inside)
        if _is_scalar(old):
            return new if _scalars_agree(old, new) else self._mismatch(old, new, path)
        if is_array(old):
            return self._array(old, new, path, inside)
        if type(old) in (list, tuple):
            return self._sequence(old, new, path, inside)
        if holder := stateful(old):
            self._objects.append((path, holder, self._object(old, holder, new, path)))
            return old
        if isinstance(old, MutableMapping):
            return self._mapping(old, new, path, inside)
        if (pytree := frameworks.pytree_children(old)) and isinstance(new, Mapping):
            children, structure = pytree
            fitted = self._entries(children, new, path, inside)
            return structure.unflatten([fitted[key] for key in children])
        return new if type(new) is type(old) else self._mismatch(old, new, path)

    def _own(self, old: PerRank, new: Any, path: Path, inside: Kind | None) -> PerRank:
        if new is marks.LEFT_BEHIND:
            return old
        value = self._fit(old.value, new.value if isinstance(new, PerRank) else new, path, inside)
        if inside is not None:
            return PerRank(value)
        self._writes.append(functools.partial(setattr, old, "value", value))
        return old

    def _slice(self, old: Slice, new: Any, path: Path, inside: Kind | None) -> Slice:
        if isinstance(new, Slice):
            part = new.array
        elif is_array(new) and tuple(new.shape) == old.of:
            part = new[marks.box_of(old).within(Box.whole(old.of))]
        else:
            self._mismatch(old, new, path)
            return old
        array = self._array(old.array, part, path, inside)
        if inside is not None:
            return Slice(array, old.start, old.of)
        self._writes.append(functools.partial(setattr, old, "array", array))
        return old

    def _object(self, value: Any, holder: Stateful, new: Any, path: Path) -> Any:
        if holder.kind is Kind.OPAQUE:
            return new
        if holder.kind is Kind.OPTIMIZER:
            problems = _optimizer_problems(value, new, path)
            self.problems += problems
            return holder.get() if problems else new
        return self._fit(holder.get(), new, path, holder.kind)

    def _mapping(self, old: Any, new: Any, path: Path, inside: Kind | None) -> Any:
        if not isinstance(new, Mapping):
            return self._mismatch(old, new, path)
        is_open = isinstance(old, collections.Counter) or (not old and inside is not Kind.MODULE)
        fitted = new if is_open else self._entries(old, new, path, inside)
        if inside is None:
            self._writes += [old.clear] * is_open + [functools.partial(_assign, old, fitted)]
            return old
        # The saved container, since its type and `_metadata` are what the object expects.
        merged: Any = copy.copy(new)
        merged.clear()
        _assign(merged, fitted)
        return merged

    def _sequence(self, old: Any, new: Any, path: Path, inside: Kind | None) -> Any:
        by_position = self._partial and isinstance(new, dict)
        if not (isinstance(new, list | tuple) or by_position):
            return self._mismatch(old, new, path)
        if (_is_plain(old) and _is_plain(new) and not by_position) or not old:
            # A history of losses, say, which is as long as the run was.
            items = list(new)
        else:
            given = new if by_position else dict(enumerate(new))
            items = list(self._entries(dict(enumerate(old)), given, path, inside).values())
        if inside is None and type(old) is list:
            self._writes.append(functools.partial(operator.setitem, old, slice(None), items))
            return old
        return type(old)(items)

    def _entries(
        self, old: Mapping[Any, Any], new: Mapping[Any, Any], path: Path, inside: Kind | None
    ) -> dict[Any, Any]:
        fitted = {}
        for key, value in old.items():
            if key not in new and not self._partial:
                self.problems.append(f"missing: {paths.as_code((*path, key))} is not in the db")
            fitted[key] = self._fit(value, new[key], (*path, key), inside) if key in new else value
        for key in new:
            if key not in old and inside is Kind.OTHER:
                fitted[key] = new[key]
            elif key not in old:
                self.problems.append(f"extra: {paths.as_code((*path, key))} is only in the db")
        return fitted

    def _array(self, old: Any, new: Any, path: Path, inside: Kind | None) -> Any:
        if frameworks.is_instance(old, "torch.nn.parameter", "UninitializedTensorMixin"):
            return new
        if isinstance(new, numbers.Number | np.generic) and old.shape == ():
            return new
        if inside is Kind.OTHER and 0 in old.shape and is_array(new):
            return new
        if not is_array(new) or _describe(old) != _describe(new):
            return self._mismatch(old, new, path)
        new = _like(old, new)
        if inside is Kind.MODULE and is_torch(old) and old.is_meta:
            cause = "is on the meta device, which holds no values. Call `to_empty` on its module"
            self.problems.append(f"mismatched: {paths.as_code(path)} {cause}")
            return old
        if not _can_be_filled(old):
            return new.to(old.device) if is_torch(old) and not old.is_meta else new
        first = self._written.setdefault(frameworks.memory_of(old), new)
        if first is not new and not _same_bits(first, new):
            # One array stands in two places of the template, and cannot hold both values.
            if inside is Kind.MODULE:
                self.problems.append(
                    f"mismatched: {paths.as_code(path)} is tied, but not in the db"
                )
                return first
        elif inside is None:
            if first is new:
                self._writes.append(functools.partial(_copy_into, old, new))
            return old
        return new.to(old.device) if is_torch(old) and inside is not Kind.MODULE else new

    def _mismatch(self, old: Any, new: Any, path: Path) -> Any:
        self.problems.append(
            f"mismatched: {paths.as_code(path)} is {_describe(old)}, but {_describe(new)} in the db"
        )
        return old


def _optimizer_problems(optimizer: Any, new: Any, path: Path) -> list[str]:
    """Before its first step an optimizer holds nothing but its groups of parameters."""
    try:
        groups, saved = [list(group["params"]) for group in new["param_groups"]], dict(new["state"])
    except (IndexError, KeyError, TypeError, ValueError):
        return [f"mismatched: {paths.as_code(path)} is an optimizer, but not in the db"]
    own = [group["params"] for group in optimizer.param_groups]
    if list(map(len, own)) != list(map(len, groups)):
        sizes = f"{list(map(len, own))} parameters, but {list(map(len, groups))} in the db"
        return [f"mismatched: {paths.as_code((*path, 'param_groups'))} has {sizes}"]
    # A newer PyTorch adds settings, and so does a scheduler; only another optimizer does both.
    settings = {key for group in new["param_groups"] for key in group}
    lacking = optimizer.defaults.keys() - settings
    unknown = settings.difference(_SCHEDULED, *optimizer.param_groups)
    if lacking and unknown:
        kinds = f"{_describe(optimizer)}, but one with {listed(sorted(unknown, key=str))} in the db"
        return [f"mismatched: {paths.as_code(path)} is {kinds}"]
    return [
        f"mismatched: {paths.as_code((*path, 'state', number, key))} is {_describe(moment)} "
        f"in the db, but its parameter is {_describe(parameter)}"
        for parameter, number in zip(itertools.chain(*own), itertools.chain(*groups), strict=True)
        for key in _MOMENTS
        if is_array(moment := saved.get(number, {}).get(key)) and moment.shape != parameter.shape
    ]


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, numbers.Number | str | bytes | np.generic)


def _scalars_agree(old: object, new: Any) -> bool:
    if new is None:
        return True
    if isinstance(old, str | bytes):
        return isinstance(new, str if isinstance(old, str) else bytes)
    return (
        new.shape == () if is_array(new) else _is_scalar(new) and not isinstance(new, str | bytes)
    )


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether a value holds nothing that is restored in place."""
    if type(value) not in (list, tuple, dict) or depth > paths.DEEPEST:
        return _is_scalar(value)
    return all(_is_plain(x, depth + 1) for x in (value.values() if type(value) is dict else value))


def _describe(value: Any) -> str:
    if isinstance(value, Slice):
        return f"a Slice of {frameworks.type_name(value.array)}{list(value.of)}"
    if is_array(value):
        return f"{frameworks.type_name(value)}{list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def _can_be_filled(array: Any) -> bool:
    if is_torch(array):
        steps = zip(array.shape, array.stride(), strict=True)
        return not array.is_meta and not any(size > 1 and not stride for size, stride in steps)
    return not is_jax(array) and array.flags.writeable and array.dtype.kind not in "SU"


def _like(old: Any, new: Any) -> Any:
    """Give `new` as an array of the framework that `old` belongs to."""
    if is_jax(old):
        placed = new if is_jax(new) else frameworks.to_jax(frameworks.to_numpy(new))
        return (
            frameworks.imported("jax").device_put(placed, old.sharding) if old.committed else placed
        )
    if is_torch(old):
        return new if is_torch(new) else frameworks.to_torch(frameworks.to_numpy(new))
    return np.array(new) if is_jax(new) else frameworks.to_numpy(new)


def _same_bits(first: Any, second: Any) -> bool:
    return frameworks.to_numpy(first).tobytes() == frameworks.to_numpy(second).tobytes()


def _copy_into(old: Any, new: Any) -> None:
    if is_torch(old):
        old.detach().copy_(new)
    else:
        old[...] = new


def _assign(mapping: MutableMapping[Any, Any], entries: Mapping[Any, Any]) -> None:
    # Not `update`, which a Counter takes for addition.
    for key, value in entries.items():
        mapping[key] = value
