"""torchdata's StatefulDataLoader, which only notes a state, and acts on it when next iterated."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from blobnet.db.state.adapters.base import Fit, Names, Stage, Traits
from blobnet.db.state.adapters.builtin import Stateful
from blobnet.db.state.paths import Path


def is_stateful(value: object) -> bool:
    module = sys.modules.get("torchdata.stateful_dataloader")
    return isinstance(value, getattr(module, "StatefulDataLoader", ()))


class Loader(Stateful):
    def traits(self, names: Callable[[], Names]) -> Traits:
        """Without workers, it resumes its generator a draw short, and so reorders later epochs."""
        generator = self.value.generator
        if generator is None or self.value.num_workers:
            return {}
        return {"generator": generator.get_state().numpy().tobytes().hex()}

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        if (generator := self.value.generator) is not None:
            fit.undo.callback(generator.set_state, generator.get_state())
        super().fit(new, path, fit, in_place=in_place)
        # This makes its iterator, which draws a seed. Any later, that would shift the restored
        # generators, and so every mask of dropout from then on.
        fit.attempt(Stage.OBJECTS, path, self.value.state_dict)
        if generator is not None and (digits := getattr(new, "traits", {}).get("generator")):
            fit.attempt(Stage.OBJECTS, path, lambda: generator.set_state(_from_hex(digits)))
        return self.value


def _from_hex(digits: str) -> Any:
    return torch.frombuffer(bytearray.fromhex(digits), dtype=torch.uint8)
