"""The group of an MPI job. A process that no launcher started never imports mpi4py."""

import atexit
import functools
import os
import sys
from types import TracebackType
from typing import Any

from blobnet.db.errors import Error
from blobnet.db.groups import ALONE, Communicator, Group

# How many processes each launcher says that it started: MPICH, Open MPI, Slurm and torchrun.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "WORLD_SIZE")
_PID = os.getpid()


class MPIGroup(Group):
    def twin(self) -> Group | None:
        from mpi4py import MPI

        can_be_threaded = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        return MPIGroup(self.communicator.Dup()) if can_be_threaded else None

    def close(self) -> None:
        self.communicator.Free()


class _World(MPIGroup):
    """All ranks. Asking for this one's number needs no other, so the channel is opened later."""

    def __init__(self, world: Communicator) -> None:
        from mpi4py import MPI

        super().__init__(world)
        self._world: Any = self.__dict__.pop("communicator")
        self._crashed = False
        self._print_exception, sys.excepthook = sys.excepthook, self._abort_at_exit
        # MPI.Finalize starts by deleting these attributes, which is MPI's way to give notice.
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=self._leave_at_end), None)
        atexit.register(self._leave_at_end)

    @functools.cached_property
    def communicator(self) -> Any:
        # A copy, so that nothing of ours can be taken for one of the program's own calls.
        return self._world.Dup()

    def _abort_at_exit(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        """An uncaught exception would leave the other ranks waiting for this one."""
        import mpi4py.run

        self._crashed = True
        mpi4py.run.set_abort_status(1)
        self._print_exception(kind, error, trace)

    def _leave_at_end(self, *_: object) -> None:
        is_open = "communicator" in vars(self)
        if is_open and os.getpid() == _PID and not self._crashed:
            self.leave()


def group_of(communicator: Communicator | None) -> Group:
    """Give the group of a caller's communicator, or by default of the whole job."""
    if communicator is None:
        return world()
    if not all(hasattr(communicator, name) for name in ("rank", "size", "allgather")):
        raise Error(
            f"A {type(communicator).__name__} cannot be a group. Pass an mpi4py communicator, "
            "or an object that has `rank`, `size` and `allgather`."
        )
    mpi: Any = sys.modules.get("mpi4py.MPI")
    if communicator.size == 1 or not isinstance(communicator, getattr(mpi, "Comm", ())):
        return Group(communicator)
    # Joined for any communicator, since that is what looks after a rank's end.
    everyone = world()
    return everyone if communicator == mpi.COMM_WORLD else MPIGroup(communicator)


def world() -> Group:
    """Give all the ranks of this job. A forked child is not one of them."""
    sizes = (os.environ.get(name, "") for name in _SIZES)
    launched = max(map(int, filter(str.isdecimal, sizes)), default=1)
    may_be_a_rank = launched > 1 or "PMIX_RANK" in os.environ or "mpi4py.MPI" in sys.modules
    return _join(launched) if may_be_a_rank and os.getpid() == _PID else ALONE


@functools.cache
def _join(launched: int) -> Group:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise Error(
            f"This process is one of several, and working with the others needs MPI ({error}). "
            "Run `pip install 'blobnet[mpi]'`."
        ) from error
    if MPI.COMM_WORLD.size == 1 and launched > 1:
        raise Error(
            f"{launched} processes were started, but MPI sees only this one. Start them with the "
            "mpiexec of the MPI that mpi4py uses, or pass `group=`."
        )
    return _World(MPI.COMM_WORLD) if MPI.COMM_WORLD.size > 1 else ALONE
