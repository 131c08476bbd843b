"""The Accelerator, which stands for all that is in none of the objects that it has prepared."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from blobnet.base.errors import warn
from blobnet.db.state import paths
from blobnet.db.state.adapters.base import Fit, Holder, Names, Stage, Traits
from blobnet.db.state.adapters.pytorch import streams
from blobnet.db.state.adapters.pytorch.accelerate import ranks
from blobnet.db.state.adapters.pytorch.accelerate.passes import Watch, source_of
from blobnet.db.state.marks import LEFT_BEHIND, PerRank
from blobnet.db.state.paths import Path

_KEYS = {"step", "sync_gradients", "scaler", "registered", "own"}


class Accelerator(Holder):
    def state(self) -> dict[str, Any]:
        accelerator = self.value
        own = {"rank": ranks.here(), "random": streams.capture_with_device()}
        return {
            "step": accelerator.step,
            "sync_gradients": accelerator.sync_gradients,
            **self._objects(),
            "own": own | {"gradients": self._gradients(), "loaders": self._loaders()},
        }

    def share(self) -> Any:
        state = self.state()
        return state | {"own": PerRank(state["own"])}

    def members(self) -> Mapping[Any, Any]:
        return {**self._objects(), "own": {"gradients": self._gradients()}}

    def traits(self, names: Callable[[], Names]) -> Traits:
        trained = [id(p) for p in self._parameters() if p.requires_grad]
        if trained and names().keys().isdisjoint(trained):
            warn(
                "An Accelerator does not stand for what it has prepared, and no weights are in "
                "this state. Put the model, the optimizer, the scheduler and the loader there too."
            )
        return {}

    def _objects(self) -> dict[str, Any]:
        return {"scaler": self.value.scaler, "registered": list(self.value._custom_objects)}

    def _loaders(self) -> list[tuple[int, str]]:
        """Even a loader that is not in the state, such as one for validation, may draw a seed."""
        return [(loader.iteration, source_of(loader)) for loader in self.value._dataloaders]

    def _put_back_loaders(self, saved: Sequence[tuple[int, Any]]) -> None:
        for loader, (epoch, source) in zip(self.value._dataloaders, saved, strict=True):
            if not Watch.is_in_a_state(loader):
                loader.iteration = epoch
                if source != source_of(loader):
                    Watch.of(loader, in_a_state=False).take_back(None, source, None)

    def _parameters(self) -> list[Any]:
        return [p for optimizer in self.value._optimizers for p in _parameters_of(optimizer)]

    def _gradients(self) -> dict[int, Any]:
        """Give what has been accumulated since the last step."""
        parameters = () if self.value.sync_gradients else self._parameters()
        return {n: p.grad for n, p in enumerate(parameters) if _can_be_kept(p.grad)}

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        accelerator = self.value
        if not (isinstance(new, Mapping) and new.keys() >= _KEYS):
            fit.mismatch(accelerator, new, path)
            return accelerator
        ours, theirs = len(accelerator._custom_objects), len(new["registered"])
        if ours != theirs:
            fit.misfit(path, f"has {ours} registered objects, but {theirs} in the db")
            return accelerator
        for key, old in self._objects().items():
            fit.match(old, new[key], (*path, key))
        fit.write(functools.partial(setattr, accelerator, "step", new["step"]))
        fit.write(functools.partial(setattr, accelerator, "sync_gradients", new["sync_gradients"]))
        if new["own"] is LEFT_BEHIND:
            return accelerator
        if ranks.is_own(own := ranks.nearest(new["own"])):
            self._fit_own(fit.value(own), (*path, "own"), fit)
        else:
            warn(
                f"{paths.as_code(path)} was saved by another rank or number of ranks, so this one "
                "keeps its present random state, and has no gradients from before. To resume "
                "exactly, save with db_type='shards' on all ranks, and resume on as many."
            )
        return accelerator

    def _fit_own(self, own: Mapping[str, Any], path: Path, fit: Fit) -> None:
        fit.undo.callback(streams.reinstate, streams.capture_with_device())
        fit.attempt(Stage.GENERATORS, path, lambda: streams.reinstate(own["random"]))
        if len(loaders := own.get("loaders", ())) == len(self.value._dataloaders):
            fit.write(functools.partial(self._put_back_loaders, loaders))
        parameters = dict(enumerate(self._parameters()))
        for n, gradient in own["gradients"].items():
            if n not in parameters or parameters[n].shape != gradient.shape:
                fit.misfit((*path, "gradients", n), "is for a parameter that no optimizer has")
                return

        def put_gradients() -> None:
            for n, parameter in parameters.items():
                gradient = own["gradients"].get(n)
                fit.undo.callback(setattr, parameter, "grad", parameter.grad)
                parameter.grad = None if gradient is None else gradient.to(parameter.device)

        fit.attempt(Stage.OBJECTS, path, put_gradients)


class Accumulating(Holder):
    """An optimizer between two of its steps, whose gradients only an Accelerator stands for."""

    def __init__(self, inner: Holder) -> None:
        super().__init__(inner.value)
        self._inner = inner

    def state(self) -> Any:
        return self._inner.state()

    def share(self) -> Any:
        return self._inner.share()

    def is_distributed(self) -> bool:
        return self._inner.is_distributed()

    def members(self) -> Mapping[Any, Any]:
        return self._inner.members()

    def traits(self, names: Callable[[], Names]) -> Traits:
        parameters = list(_parameters_of(self.value))
        gradients = [p.grad for p in parameters if p.grad is not None]
        if not all(map(_can_be_kept, parameters)):
            warn(f"{_LOST} Save only when `accelerator.sync_gradients` is true.")
        elif any(id(gradient) not in names() for gradient in gradients):
            warn(
                f"{_LOST} Put the Accelerator in the state too, or save only when its "
                "`sync_gradients` is true."
            )
        return self._inner.traits(names)

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        return self._inner.fit(new, path, fit, in_place=in_place)


_LOST = "This save is in the midst of accumulating gradients, which a resumed run would lack."


def _parameters_of(optimizer: Any) -> Iterator[Any]:
    return (p for group in optimizer.param_groups for p in group["params"])


def _can_be_kept(tensor: Any) -> bool:
    """A sharded model accumulates in buffers of its own."""
    return tensor is not None and not hasattr(tensor, "device_mesh")
