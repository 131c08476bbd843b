"""Modules. Where one has load hooks, they decide what fits; elsewhere tensors are simply filled."""

import collections
import contextlib
import copy
import functools
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import torch

from blobnet.db.state import wrappers
from blobnet.db.state.adapters.base import TIED, Fit, Holder, Leaf, Stage
from blobnet.db.state.adapters.pytorch import composites, dtensors, parallelism, rollback, tensors
from blobnet.db.state.adapters.pytorch.dtensors import leaf_of
from blobnet.db.state.adapters.pytorch.tensors import Dense
from blobnet.db.state.marks import Unsynced
from blobnet.db.state.paths import Path
from blobnet.db.state.saved import Saved

_LOADERS = ("load_state_dict", "_load_from_state_dict", "set_extra_state")
# The wrapper for activation checkpointing, which keeps this out of its state's names.
_UNLISTED = "_checkpoint_wrapped_module."
_META = "is on the meta device, which holds no values. Call `to_empty` on its module"


class Module(Holder):
    def state(self) -> Any:
        parallelism.refuse_old_fsdp(self.value)
        with tensors.outside_inference_mode():
            return self.value.state_dict()

    def share(self) -> Any:
        """Buffers, such as batch norm's statistics, follow each rank's own batches."""
        state, buffers = copy.copy(self.state()), parallelism.buffers(self.value)
        for name, value in state.items() if buffers and isinstance(state, dict) else ():
            if torch.is_tensor(value) and (identity := Dense(value).identity()) in buffers:
                state[name] = Unsynced(value, keeps_own=buffers[identity])
        return state

    def is_distributed(self) -> bool:
        return any(leaf_of(buffer).is_distributed() for buffer in self.value.buffers())

    def members(self) -> Mapping[Any, Any]:
        parallelism.reshard(self.value)
        return dict(self.value.named_parameters(remove_duplicate=False))

    def samples(self) -> Mapping[Any, Any]:
        usual, every = torch.nn.Module.get_extra_state, self.value.named_modules()
        return {n: x.get_extra_state() for n, x in every if type(x).get_extra_state is not usual}

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        if isinstance(new, Mapping):
            _Load(self.value, path, fit).plan(new)
        else:
            fit.mismatch(self.value, new, path)
        return self.value


def _has_hooks(module: Any) -> bool:
    own = (getattr(getattr(module, name), "__func__", None) for name in _LOADERS)
    usual = (getattr(torch.nn.Module, name) for name in _LOADERS)
    registered = module._load_state_dict_pre_hooks, module._load_state_dict_post_hooks
    is_overridden = any(a is not b for a, b in zip(own, usual, strict=True))
    return is_overridden or any(map(_may_change_values, registered))


def _may_change_values(hooks: Mapping[Any, Any]) -> bool:
    return not all(parallelism.is_fsdps(hook) or _only_renames(hook) for hook in hooks.values())


def _only_renames(hook: Any) -> bool:
    return getattr(hook, "__qualname__", "") == "ActivationWrapper._pre_load_state_dict_hook"


def _listed(name: str) -> str:
    return name.replace(_UNLISTED, "")


def _tensors_of(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is not None and name not in module._non_persistent_buffers_set:
            yield prefix + name, tensor


class _Load:
    """A tensor that no hook can see is filled at the end, in place, and needs no copy.

    The others go through the module's own `load_state_dict`, with a copy kept to undo that.
    """

    def __init__(self, root: Any, path: Path, fit: Fit) -> None:
        self._root, self._path, self._fit = root, path, fit
        self._live = Module(root).state()
        every = root.named_modules(remove_duplicate=False)
        self._modules = {name + "." * bool(name): module for name, module in every}
        hooked = [_listed(prefix) for prefix, module in self._modules.items() if _has_hooks(module)]
        # A hook that runs after loading is there to look at the result, and may look anywhere.
        if any(_may_change_values(x._load_state_dict_post_hooks) for x in self._modules.values()):
            hooked = [""]
        self._hooked = tuple(hooked)
        self._plain = self._plain_tensors()
        self._arrivals: dict[Hashable, Any] = {}

    def _is_hooked(self, name: Any) -> bool:
        return isinstance(name, str) and name.startswith(self._hooked)

    def _plain_tensors(self) -> dict[str, Leaf]:
        plain: dict[str, Leaf] = {}
        exposed = set()
        for prefix, module in self._modules.items():
            for name, tensor in _tensors_of(module, _listed(prefix)):
                leaf, listed = leaf_of(tensor), self._live.get(name)
                is_itself = (
                    torch.is_tensor(listed) and leaf_of(listed).identity() == leaf.identity()
                )
                if (
                    is_itself
                    and leaf.is_plain()
                    and leaf.is_writable()
                    and not self._is_hooked(name)
                ):
                    plain[name] = leaf
                else:
                    exposed.add(leaf.identity())
        return {name: leaf for name, leaf in plain.items() if leaf.identity() not in exposed}

    def plan(self, saved: Mapping[Any, Any]) -> None:
        fit, spelling = self._fit, wrappers.respelled(saved, self._live)
        rest = {spelling.get(name, name): value for name, value in saved.items()}
        for name in [name for name in rest if name not in self._live and self._is_obsolete(name)]:
            fit.ignore((*self._path, name))
            del rest[name]
        given: Any = collections.OrderedDict()
        for name, old in self._live.items():
            if name in self._plain:
                self._plan_plain(name, rest)
            if name in self._plain or not (name in rest or fit.selects((*self._path, name))):
                # PyTorch sees that this is the tensor itself, and copies nothing.
                given[name] = old
        for name in [name for name in rest if not (name in self._live or self._is_hooked(name))]:
            fit.extra((*self._path, name))
            del rest[name]
        if hasattr(saved, "_metadata"):
            given._metadata = self._metadata(saved._metadata)
        if self._hooked or len(self._plain) < len(self._live):
            fit.attempt(Stage.MODULES, self._path, functools.partial(self._load, given, rest))

    def _is_obsolete(self, name: Any) -> bool:
        plain = str(wrappers.bare(name))
        return any(
            plain.startswith(prefix) and re.search(pattern, plain[len(prefix) :])
            for prefix, pattern in self._obsolete
        )

    @functools.cached_property
    def _obsolete(self) -> list[tuple[str, str]]:
        """transformers' models say which names of their older versions mean nothing."""
        return [
            (wrappers.bare(f"{prefix}*").removesuffix("*"), pattern)
            for prefix, module in self._modules.items()
            for pattern in getattr(module, "_keys_to_ignore_on_load_unexpected", None) or ()
        ]

    def _plan_plain(self, name: str, rest: dict[Any, Any]) -> None:
        leaf, path = self._plain[name], (*self._path, name)
        if name not in rest:
            self._fit.missing(path, leaf)
        elif not isinstance(new := rest.pop(name), Saved) or str(new) != leaf.describe():
            self._fit.mismatch(leaf.value, new, path)
        elif not self._fit.fill(leaf, new):
            self._fit.misfit(path, TIED)

    def _metadata(self, saved: Any) -> Any:
        """It holds each module's version, by which hooks convert old states."""
        by_bare_name = {wrappers.bare(name): entry for name, entry in saved.items()}
        own = (prefix.removesuffix(".") for prefix in self._modules)
        moved = {
            name: by_bare_name[b] for name in own if (b := wrappers.bare(name)) in by_bare_name
        }
        is_wrapped_alike = all(name in saved for name in moved) and len(moved) == len(saved)
        return saved if is_wrapped_alike else collections.OrderedDict(saved | moved)

    def _load(self, given: Any, rest: Mapping[Any, Any]) -> None:
        for name, new in rest.items():
            old = self._live.get(name)
            is_tensor = isinstance(new, Saved) and torch.is_tensor(old)
            if new is None and torch.nn.parameter.is_lazy(old):
                given[name] = old
            else:
                given[name] = _built(new, old) if is_tensor else self._fit.value(new)
        exposed = {
            id(module): module
            for prefix, module in self._modules.items()
            if self._is_hooked(_listed(prefix))
            or any(name not in self._plain for name, _ in _tensors_of(module, _listed(prefix)))
        }
        for module in exposed.values():
            rollback.remember(module, self._fit.undo, elements=True)
            rollback.remember_extra_state(module, self._fit.undo)
        with contextlib.ExitStack() as watching:
            for module in exposed.values():
                check = functools.partial(self._check_arrivals, module)
                watching.enter_context(_last_in(module._load_state_dict_pre_hooks, check))
            watching.enter_context(_last_in(self._root._load_state_dict_post_hooks, self._report))
            self._root.load_state_dict(given)

    def _check_arrivals(self, module: Any, state: dict[str, Any], prefix: str, *_: object) -> None:
        """See what the module's own hooks leave for PyTorch to copy, which would cast silently."""
        for key, old in _tensors_of(module, prefix):
            name = _listed(key)
            if key not in state or name in self._plain or state[key] is self._live.get(name):
                continue
            new, path = state[key], (*self._path, name)
            if not _can_take(old, new):
                self._fit.mismatch(old, new, path)
            elif old.is_meta:
                self._fit.misfit(path, _META)
            elif not _same_bits(self._arrivals.setdefault(leaf_of(old).identity(), new), new):
                self._fit.misfit(path, TIED)
            elif composites.adapt(new):
                # PyTorch's own copy refuses another number of elements, or other scales.
                composites.overwrite(old, new)
            else:
                state[key] = dtensors.cut_like(old, new)
                continue
            state[key] = old

    def _report(self, module: Any, keys: Any) -> None:
        for name in map(_listed, keys.missing_keys):
            old = self._live.get(name)
            if not (torch.is_tensor(old) and leaf_of(old).identity() in self._arrivals):
                self._fit.missing((*self._path, name))
        for name in map(_listed, keys.unexpected_keys):
            self._fit.extra((*self._path, name))
        keys.missing_keys.clear()
        keys.unexpected_keys.clear()


def _built(saved: Saved, old: Any) -> Any:
    if dtensors.is_dtensor(old) and saved.shape == old.shape:
        return leaf_of(old).replacement(saved)
    return tensors.build(saved)


def _can_take(old: Any, new: Any) -> bool:
    if not torch.is_tensor(new) or torch.nn.parameter.is_lazy(old):
        return False
    return composites.describe(old) == composites.describe(new)


def _same_bits(first: Any, second: Any) -> bool:
    first, second = dtensors.local(first), dtensors.local(second)
    if first is second or not Dense(first).is_plain():
        return True
    return Saved(Dense(first).on_host()).has_bits_of(Saved(Dense(second).on_host()))


@contextlib.contextmanager
def _last_in(hooks: dict[Any, Any], hook: Any) -> Iterator[None]:
    """Scripted modules refuse the methods that register hooks, but run them like any other."""
    hooks[key := object()] = hook
    try:
        yield
    finally:
        hooks.pop(key, None)
