"""torchdata's StatefulDataLoader, which only notes a state, and acts on it when next iterated."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from blobnet.db.state.adapters.base import Fit, Names, Stage, Traits
from blobnet.db.state.adapters.builtin import Stateful
from blobnet.db.state.paths import Path

_OWN = "generator"


def is_stateful(value: object) -> bool:
    module = sys.modules.get("torchdata.stateful_dataloader")
    return isinstance(value, getattr(module, "StatefulDataLoader", ()))


class Loader(Stateful):
    def share(self) -> Any:
        """Traits are rank 0's, and the generator may be each rank's own."""
        return self.state() | ({_OWN: self.value.generator} if self._needs_generator() else {})

    def _needs_generator(self) -> bool:
        """Without workers, it resumes its generator a draw short, and so reorders later epochs."""
        return self.value.generator is not None and not self.value.num_workers

    def traits(self, names: Callable[[], Names]) -> Traits:
        if not self._needs_generator():
            return {}
        return {"generator": self.value.generator.get_state().numpy().tobytes().hex()}

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        if (generator := self.value.generator) is not None:
            fit.undo.callback(generator.set_state, generator.get_state())
        if isinstance(new, dict) and _OWN in new:
            fit.match(generator, new[_OWN], (*path, _OWN))
            new = {key: value for key, value in new.items() if key != _OWN}
        super().fit(new, path, fit, in_place=in_place)
        # This makes its iterator, which draws a seed. Any later, that would shift the restored
        # generators, and so every mask of dropout from then on.
        fit.attempt(Stage.OBJECTS, path, self.value.state_dict)
        if generator is not None and (digits := getattr(new, "traits", {}).get("generator")):
            fit.attempt(Stage.OBJECTS, path, lambda: generator.set_state(_from_hex(digits)))
        return self.value


def _from_hex(digits: str) -> Any:
    return torch.frombuffer(bytearray.fromhex(digits), dtype=torch.uint8)
