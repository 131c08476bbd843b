"""Finds the job that this process is part of. An engine counts only if the program started it."""

import importlib
import os
import sys
from typing import Any

from blobnet.base.errors import Error
from blobnet.db.ranks import exits, mpi
from blobnet.db.ranks.groups import Communicator, Group
from blobnet.db.ranks.hub import HubGroup

# By a framework's module, ours for its ranks.
_ENGINES = {"torch.distributed": "pytorch", "jax.distributed": "jax"}


def _engine(framework: str) -> Any:
    if sys.modules.get(framework) is None or framework in exits.inherited_jobs:
        return None
    return importlib.import_module(f"{__package__}.{_ENGINES[framework]}")


def of_a_framework() -> HubGroup | None:
    """Give the ranks of torch.distributed or jax.distributed, if several of them are running."""
    engines = filter(None, map(_engine, _ENGINES))
    return next(filter(None, (engine.world() for engine in engines)), None)


def is_mpis() -> bool:
    """Tell whether the ranks are MPI's or Slurm's. Slurm may only have started a torchrun."""
    return mpi.is_started() or (mpi.is_launched() and "TORCHELASTIC_RUN_ID" not in os.environ)


def world() -> Group:
    """Give all the ranks of this job. MPI's come first, if the program uses it beside another."""
    if not mpi.is_started():
        if found := of_a_framework():
            return found
        size = os.environ.get("WORLD_SIZE", "1")
        if size not in ("", "0", "1") and not (mpi.is_launched() or exits.is_forked()):
            raise Error(
                f"This process is one of {size}, as WORLD_SIZE says, but cannot reach the others. "
                "Call torch.distributed.init_process_group first, and destroy_process_group last."
            )
    return mpi.world()


def group_of(communicator: Communicator | None) -> Group:
    """Give the group that a caller has named, or by default the whole job."""
    if communicator is None:
        return world()
    for engine in filter(None, (mpi, _engine("torch.distributed"))):
        if (found := engine.group_of(communicator)) is not None:
            group: Group = found
            return group
    if not all(hasattr(communicator, name) for name in ("rank", "size", "allgather")):
        raise Error(
            f"A {type(communicator).__name__} cannot be a group. Pass a ProcessGroup, an mpi4py "
            "communicator, or an object that has `rank`, `size` and `allgather`."
        )
    return Group(communicator)
