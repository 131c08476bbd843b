"""Prepared loaders. A stateful one is stored as torchdata's is, with one more entry."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

from blobnet.base.errors import warn
from blobnet.db.state import paths
from blobnet.db.state.adapters.base import Fit, Holder, Stage
from blobnet.db.state.adapters.pytorch import loaders, samplers
from blobnet.db.state.adapters.pytorch.accelerate import orders, ranks
from blobnet.db.state.adapters.pytorch.accelerate.passes import Pass, Watch, source_of
from blobnet.db.state.marks import PerRank
from blobnet.db.state.paths import Path

_KEY = "accelerate"


class Loader(Holder):
    def watch(self) -> None:
        Watch.of(self.value)

    def state(self) -> dict[str, Any]:
        loader, base, watch = self.value, self.value.base_dataloader, Watch.of(self.value)
        place, sampler = watch.place(), samplers.innermost(base)
        notes = {
            "rank": ranks.here(),
            "epoch": loader.iteration,
            "batches": self._length(),
            "workers": base.num_workers,
            "seed": sampler.initial_seed if orders.is_seedable(sampler) else None,
            "generators": {role: x.get_state() for role, x in samplers.generators(base).items()},
            "source": source_of(loader),
            "pass": place and vars(place),
        }
        return {**(loader.state_dict() if loader.use_stateful_dataloader else {}), _KEY: notes}

    def share(self) -> Any:
        return PerRank(self.state())

    def _length(self) -> int | None:
        with contextlib.suppress(TypeError, NotImplementedError):
            return len(self.value)
        return None

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        loader, new = self.value, ranks.nearest(new)
        base, watch = loader.base_dataloader, Watch.of(loader)
        if not isinstance(new, Mapping) or not (_KEY in new or loader.use_stateful_dataloader):
            fit.mismatch(loader, new, path)
            return loader
        for each in (loader, base, watch, samplers.innermost(base)):
            if hasattr(each, "__dict__"):
                fit.undo.callback(_set_attributes, each, dict(vars(each)))
        for generator in samplers.generators(base).values():
            fit.undo.callback(generator.set_state, generator.get_state())
        if _KEY in new:
            fit.attempt(Stage.OBJECTS, path, functools.partial(self._load, fit.value(new), path))
        else:
            fit.attempt(Stage.OBJECTS, path, lambda: watch.take_back(None, "ready", None))
            loaders.Loader(base).fit(new, path, fit, in_place=in_place)
            fit.write(lambda: setattr(loader, "dl_state_dict", base.state_dict()))
        return loader

    def _load(self, state: dict[str, Any], path: Path) -> None:
        loader, base, watch = self.value, self.value.base_dataloader, Watch.of(self.value)
        notes = state.pop(_KEY)
        place = notes["pass"] and Pass(**notes["pass"])
        loader.iteration = notes["epoch"]
        if notes["seed"] is not None and orders.is_seedable(sampler := samplers.innermost(base)):
            sampler.initial_seed = notes["seed"]
        for role, generator in samplers.generators(base).items():
            if role in notes["generators"]:
                generator.set_state(notes["generators"][role])
        is_alike = (notes["rank"][1], notes["batches"]) == (ranks.here()[1], self._length())
        if place and not (is_alike or place.has_ended):
            warn(
                f"{paths.as_code(path)} was saved with another number of ranks or of batches, so "
                f"it starts its pass over the data again, and does not skip {place.fetches - 1}."
            )
            place = None
        # torchdata's state is bound to a rank's part of the data, and to the number of workers.
        serves = bool(state) and is_alike and ranks.is_own(notes)
        serves &= loader.use_stateful_dataloader and notes["workers"] == base.num_workers
        if place and not place.has_ended:
            serves = place.is_in_state = serves and place.is_in_state
            place.digest = place.digest if ranks.is_own(notes) else None
        else:
            serves &= watch.has_all_in_state(notes["source"])
        watch.take_back(place, notes["source"], state if serves else None)
        if loader.use_stateful_dataloader:
            loader.dl_state_dict = state or base.state_dict()


def _set_attributes(value: object, attributes: Mapping[str, Any]) -> None:
    vars(value).clear()
    vars(value).update(attributes)
