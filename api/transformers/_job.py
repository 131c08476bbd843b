"""The processes that one Trainer runs on."""

from collections.abc import Sequence
from typing import Any

import torch.distributed as dist

from blobnet.db import drivers
from blobnet.db.access import loader
from blobnet.db.ranks import jobs
from blobnet.db.storage import files


class _OneRank:
    """A lone Trainer may run inside an MPI or Slurm job, of which it is no part."""

    rank, size = 0, 1

    def allgather(self, value: Any, /) -> Sequence[Any]:
        return [value]


class Job:
    def __init__(self, size: int) -> None:
        self._ranks = dist.group.WORLD if size > 1 else _OneRank()
        self.group = jobs.group_of(self._ranks)

    def save(self, path: str, state: Any) -> None:
        self._meet()
        files.save(path, state, drivers.SHARDS, group=self._ranks)

    def load(self, path: str, into: dict[str, Any]) -> dict[str, Any]:
        """Fill `into` with the entries that it names, and read no others."""
        self._meet()
        loader.load(path, into=into, names=list(into), group=self._ranks)
        return into

    def _meet(self) -> None:
        """A save or a load would take a rank that is late for one that makes no call."""
        self.group.each(lambda: None)
