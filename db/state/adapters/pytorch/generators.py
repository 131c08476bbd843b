"""Random generators, whose streams usually differ by rank."""

from typing import Any

import torch.distributed as dist

from blobnet.base.errors import warn
from blobnet.db.state import marks, paths
from blobnet.db.state.adapters import builtin
from blobnet.db.state.adapters.base import Fit, Stage
from blobnet.db.state.paths import Path


class Generator(builtin.Generator):
    def __init__(self, value: Any) -> None:
        super().__init__(value, value.get_state, value.set_state)

    def share(self) -> Any:
        return marks.Unsynced(self.state(), keeps_own=True, serves_others=False)

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        if new is marks.LEFT_BEHIND:
            return self.value
        seed = self.value.initial_seed()
        super().fit(new, path, fit, in_place=in_place)
        fit.attempt(Stage.GENERATORS, path, lambda: self._warn_if_it_is_rank_zeros(seed, path))
        return self.value

    def _warn_if_it_is_rank_zeros(self, seed: int, path: Path) -> None:
        """A plain db does not say whose stream it holds, but seeding by rank gives that away."""
        rank = dist.get_rank() if dist.is_available() and dist.is_initialized() else 0
        if rank and seed == self.value.initial_seed() + rank:
            warn(
                f"{paths.as_code(path)} was seeded for rank {rank}, but has been given rank 0's "
                "stream, so the two will draw the same numbers. Seed it again, and from now on "
                "save on every rank, with db_type='shards'."
            )
