"""A model in a step. No weight is stored twice, and a frozen base is not written again.

Each entry of its `state_dict` lies in one of three places: the pretrained files, if they have it
bit for bit under its own name; the db of an adapter's base; or else the step's own db.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import safetensors
import torch
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor

from blobnet.base.errors import CorruptDBError, Error, listed, warn
from blobnet.db.state import wrappers
from blobnet.db.state.marks import Unsynced
from blobnet.transformers import _digests, _steps
from blobnet.transformers._job import Job

_MOST_NAMED = 3


class Places(NamedTuple):
    """Where a step has a model's entries. Of those that are tied, it has one."""

    # By pretrained file.
    exported: dict[str, list[str]]
    base: list[str]
    rest: list[str]
    # One for each different shard of the base.
    base_digests: list[str]


def is_sharded(model: Any) -> bool:
    return any(isinstance(parameter, DTensor) for parameter in model.parameters())


def has_adapter(model: Any) -> bool:
    return bool(getattr(model, "peft_config", None))


def left_unloaded(model: Any, missing: list[str]) -> list[str]:
    """Give the trained parameters among those that a load missed under all of their names."""
    parameters, absent = dict(model.named_parameters(remove_duplicate=False)), set(missing)
    loaded = {id(parameter) for name, parameter in parameters.items() if name not in absent}
    absent.difference_update(getattr(model, "_keys_to_ignore_on_save", None) or ())
    return [
        name
        for name, parameter in parameters.items()
        if name in absent and parameter.requires_grad and id(parameter) not in loaded
    ]


class Weights:
    def __init__(self, job: Job) -> None:
        self._job = job
        # The base that the next step may link to: its db, and its digests.
        self._base: tuple[str, list[str]] | None = None

    def save(self, model: Any, folder: str, *, keeps_base: bool) -> tuple[Places, dict[str, Any]]:
        """Complete a folder that has the pretrained files. Give what its own db must hold."""
        group = self._job.group
        entries = group.each(lambda: _Entries(model), "saving")
        exported = group.first(lambda: entries.found_in(folder), "saving")
        others = entries.other_than([name for names in exported.values() for name in names])
        base = [name for name in others if has_adapter(model) and entries.is_frozen(name)]
        rest = sorted(set(others).difference(base))
        digests = self._digests(entries, base)
        location = os.path.join(folder, _steps.BASE)
        if base and keeps_base and not group.first(lambda: self._link(location, digests)):
            self._job.save(location, {"model": {name: entries.to_save(name) for name in base}})
        return Places(exported, base, rest, digests), {name: entries.to_save(name) for name in rest}

    def note_saved(self, folder: str, places: Places) -> None:
        self._base = os.path.join(folder, _steps.BASE), places.base_digests

    def load(self, model: Any, folder: str, places: Places) -> None:
        """The step must have been checked, since it is loaded a file at a time."""
        job = self._job
        entries = job.group.each(lambda: _Entries(model), "loading")
        job.group.each(lambda: entries.require_just(places, folder), "loading")
        loaded = self._settle_base(entries, folder, places)
        for file, names in places.exported.items():
            job.load(os.path.join(folder, file), entries.template(names))
        state = {"model": entries.template(places.rest)}
        loaded |= job.load(os.path.join(folder, _steps.STATE), state)["model"]
        job.group.each(lambda: entries.take(loaded), "loading")

    def adopt_base(self, folder: str, places: Places) -> None:
        """Have later steps link to this one's base, unless they would inherit damage."""
        if os.path.isdir(location := os.path.join(folder, _steps.BASE)):
            try:
                _steps.verify_db(location, self._job.group)
            except CorruptDBError as error:
                warn(f"The model's own base is the right one, and the next step stores it. {error}")
            else:
                self.note_saved(folder, places)

    def _settle_base(self, entries: "_Entries", folder: str, places: Places) -> dict[str, Any]:
        if self._digests(entries, places.base) == places.base_digests:
            return {}
        problem = f"The adapter in {folder} was trained on other base weights than the model's"
        if is_sharded(entries.model) or len(places.base_digests) > 1:
            problem += ", or on the same ones sharded in another way"
        try:
            state = {"model": entries.template(places.base)}
            self._job.load(os.path.join(folder, _steps.BASE), state)
        except Error as error:
            raise Error(f"{problem}. Load the base model that the run had.\n{error}") from error
        warn(f"{problem}. The model now has those of the checkpoint.")
        return state["model"]

    def _digests(self, entries: "_Entries", names: list[str]) -> list[str]:
        return sorted(set(self._job.group.gather(lambda: entries.digest(names))))

    def _link(self, location: str, digests: list[str]) -> bool:
        if self._base is None or self._base[1] != digests:
            return False
        # Not every file system has hard links, and the user may have removed that step.
        with contextlib.suppress(OSError):
            names = os.listdir(source := self._base[0])
            os.mkdir(location)
            for name in names:
                os.link(os.path.join(source, name), os.path.join(location, name))
            return True
        return False


class _Entries:
    """A model's `state_dict`, by names that do not depend on how it is wrapped."""

    def __init__(self, model: Any) -> None:
        self.model = model
        for module in model.modules():
            # After an evaluation, FSDP may have left whole parameters in place of the shards.
            if isinstance(module, FSDPModule):
                module.reshard()
        state = model.state_dict(keep_vars=True)
        names = [wrappers.bare(name) for name in state]
        are_distinct = len(set(names)) == len(state)
        self._own_names = dict(zip(names if are_distinct else state, state, strict=True))
        self._values = {name: state[own] for name, own in self._own_names.items()}
        self._parameters = {id(parameter) for parameter in model.parameters()}
        self._buffers = {id(buffer) for buffer in model.buffers()}

    def is_frozen(self, name: str) -> bool:
        value = self._values[name]
        return torch.is_tensor(value) and not (value.requires_grad or id(value) in self._buffers)

    def other_than(self, names: list[str]) -> list[str]:
        """Give the entries that are not among these, nor tied to one of them or to each other."""
        seen = {self._identity(name) for name in names}
        firsts = {self._identity(name): name for name in reversed(self._values)}
        return sorted(name for identity, name in firsts.items() if identity not in seen)

    def found_in(self, folder: str) -> dict[str, list[str]]:
        """`save_pretrained` may rename, transpose or fuse a weight, and a subclass may cast it."""
        return {
            file: names
            for file in sorted(os.listdir(folder))
            if file.endswith(".safetensors")
            and (names := list(self._alike_in(os.path.join(folder, file))))
        }

    def to_save(self, name: str) -> Any:
        value = self._values[name]
        if id(value) in self._buffers and not isinstance(value, DTensor):
            return Unsynced(value, keeps_own=True)
        return value.detach() if torch.is_tensor(value) else value

    def template(self, names: list[str]) -> dict[str, Any]:
        """Parameters are filled in place. The model's hooks may have to see the other entries."""
        return {name: self._values[name].detach() if self._fills(name) else None for name in names}

    def take(self, loaded: dict[str, Any]) -> None:
        rest = {self._own_names[name]: x for name, x in loaded.items() if not self._fills(name)}
        self.model.load_state_dict(rest, strict=False)

    def digest(self, names: list[str]) -> str:
        values = (self._values[name] for name in names)
        return _digests.of_values(x.to_local() if isinstance(x, DTensor) else x for x in values)

    def require_just(self, places: Places, folder: str) -> None:
        stored = [name for x in (*places.exported.values(), places.base, places.rest) for name in x]
        extra = [name for name in stored if name not in self._values]
        if odd := extra or self.other_than(stored):
            who = "the model lacks" if extra else "the checkpoint lacks"
            raise Error(
                f"Cannot load {folder}: {who} {len(odd)} of the other's entries, such as "
                f"{listed(odd[:_MOST_NAMED])}. Build the model as it was when it was saved."
            )

    def _identity(self, name: str) -> object:
        return id(value) if torch.is_tensor(value := self._values[name]) else name

    def _fills(self, name: str) -> bool:
        return id(value := self._values[name]) in self._parameters or isinstance(value, DTensor)

    def _alike_in(self, path: str) -> Iterator[str]:
        with safetensors.safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118 (It is no dict.)
                value = self._values.get(name)
                is_whole = id(value) in self._parameters and not isinstance(value, DTensor)
                if is_whole and _have_same_bits(value, file.get_tensor(name)):
                    yield name


def _have_same_bits(first: Any, second: Any) -> bool:
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    return _digests.of_values([first]) == _digests.of_values([second])
