"""The group of an MPI job. A process that no launcher started never imports mpi4py."""

import contextlib
import functools
import itertools
import os
import pickle
import sys
import time
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import Any

from blobnet.base.errors import Error
from blobnet.db.ranks import exits
from blobnet.db.ranks.groups import ALONE, BrokenGroupError, Communicator, Group, RankGoneError

# How many processes each launcher says that it started: MPICH, Open MPI and Slurm.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
# The bytes in one call. Before MPI 4, which Open MPI 5 lacks, counts and offsets have 31 bits.
_LARGEST_CALL = 1 << 30
# In seconds: how long a rank waits before it asks whether another has exited, and its longest nap.
_PATIENCE, _LONGEST_NAP = 1.0, 0.005
_FINALIZED = (
    "MPI has been finalized, so the ranks cannot work together. "
    "Call MPI.Finalize last, after each Checkpointer is closed."
)


class MPIGroup(Group):
    def twin(self) -> Group | None:
        from mpi4py import MPI

        if self._left or MPI.Is_finalized() or MPI.Query_thread() != MPI.THREAD_MULTIPLE:
            return None
        exits.in_use.add(twin := MPIGroup(self.communicator.Dup()))
        return twin

    def close(self) -> None:
        try:
            if not _is_finalized():
                self.communicator.free()
        finally:
            exits.in_use.discard(self)

    def _allgather(self, report: Any) -> Sequence[Any]:
        _refuse_if_finalized()
        # Pickled first, since a rank that has shown up must not fail to take part.
        data = pickle.dumps(report, pickle.HIGHEST_PROTOCOL)
        with self._attendance():
            parts = self.communicator.allgather(
                data if len(data) * self.size <= _LARGEST_CALL else len(data)
            )
            if any(isinstance(part, int) for part in parts):
                sizes = [part if isinstance(part, int) else len(part) for part in parts]
                joined = memoryview(bytearray(sum(sizes)))
                join_bytes(self.communicator, memoryview(data), sizes, joined)
                parts = _cut(joined, sizes)
        return list(map(pickle.loads, parts))

    def _collect(self, offer: Any) -> Sequence[Any]:
        return self.communicator.gather(offer) or ()

    def _deal(self, answers: Sequence[Any]) -> Any:
        return self.communicator.scatter(answers)

    def _attendance(self) -> contextlib.AbstractContextManager[None]:
        return _all_present(self.communicator)


class _World(MPIGroup):
    """All ranks. Asking for this one's number needs no other, so the channel is opened later."""

    def __init__(self, world: Communicator) -> None:
        super().__init__(world)
        self._world: Any = self.__dict__.pop("communicator")
        self._crashed = False
        self._print_exception, sys.excepthook = sys.excepthook, self._abort_at_exit
        exits.watch_finalize()
        exits.farewells.append(self._leave_at_end)

    @functools.cached_property
    def communicator(self) -> Any:
        # A copy, so that nothing of ours can be taken for one of the program's own calls.
        return self._world.Dup()

    @property
    def _is_open(self) -> bool:
        return "communicator" in vars(self)

    def _attendance(self) -> contextlib.AbstractContextManager[None]:
        # On the open channel a rank says itself that it is leaving, which costs no extra call.
        return contextlib.nullcontext() if self._is_open else _all_present(self._world)

    def _abort_at_exit(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        """An uncaught exception would leave the other ranks waiting for this one."""
        import mpi4py.run

        self._crashed = True
        mpi4py.run.set_abort_status(1)
        self._print_exception(kind, error, trace)

    def _leave_at_end(self) -> None:
        if self._is_open and not self._crashed:
            self.leave()
            self._left = _FINALIZED


@contextlib.contextmanager
def _all_present(communicator: Any) -> Iterator[None]:
    """Enter once every rank has come, or raise if one never will.

    The block must make a collective call. No rank can then finish it, and exit in good order, while
    another still waits here and would take that exit for an early one.
    """
    arrival = communicator.Ibarrier()
    interrupt = None
    try:
        _wait(arrival, communicator)
    except KeyboardInterrupt as error:
        # The others count on this rank now, so the first Ctrl-C is held until after the block.
        interrupt = error
        _wait(arrival, communicator)
    yield
    if interrupt is not None:
        raise interrupt


def _wait(request: Any, communicator: Any) -> None:
    start, patience = time.monotonic(), _PATIENCE
    while not request.Test():
        waited = time.monotonic() - start
        if waited > patience:
            if (rank := exits.ended_rank(communicator)) is not None:
                raise RankGoneError(rank)
            # Less and less often, since all ranks ask the one launcher.
            patience = 1.5 * waited
        time.sleep(min(waited / 50, _LONGEST_NAP))


def join_bytes(communicator: Any, own: memoryview, sizes: list[int], joined: memoryview) -> None:
    """Fill `joined` with each rank's `own` bytes, of which there are `sizes`, however many."""
    if len(joined) <= _LARGEST_CALL:
        communicator.Allgatherv(own, (joined, sizes))
        return
    for rank, part in enumerate(_cut(joined, sizes)):
        if rank == communicator.rank:
            part[:] = own
        for start in range(0, len(part), _LARGEST_CALL):
            communicator.Bcast(part[start : start + _LARGEST_CALL], rank)


def _cut(joined: memoryview, sizes: list[int]) -> list[memoryview]:
    edges = itertools.accumulate(sizes, initial=0)
    return [joined[start:end] for start, end in itertools.pairwise(edges)]


def _is_finalized() -> bool:
    mpi: Any = sys.modules.get("mpi4py.MPI")
    return mpi is not None and mpi.Is_finalized()


def _refuse_if_finalized() -> None:
    """MPI would end the process at the next call."""
    if _is_finalized():
        raise BrokenGroupError(_FINALIZED)


def group_of(communicator: Any) -> Group | None:
    """Give the group of an mpi4py communicator, and None for anything else."""
    mpi: Any = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(communicator, mpi.Comm):
        return None
    _refuse_if_finalized()
    if communicator == mpi.COMM_NULL:
        raise Error("The group is MPI.COMM_NULL. Only the ranks of a group may make its calls.")
    if communicator.size == 1:
        return Group(communicator)
    # Joined for any communicator, since that is what looks after a rank's end.
    everyone = world()
    return everyone if communicator == mpi.COMM_WORLD else MPIGroup(communicator)


def is_started() -> bool:
    """Whether the program itself uses MPI, on several ranks."""
    return (mpi := exits.running()) is not None and mpi.COMM_WORLD.size > 1


def is_launched() -> bool:
    return _launched(*_SIZES) > 1 or "PMIX_RANK" in os.environ


def world() -> Group:
    """Give all the ranks of this job. A forked child is not one of them."""
    # torchrun's count too, or each of its processes would take itself for the whole job.
    launched = _launched(*_SIZES, "WORLD_SIZE")
    may_be_a_rank = launched > 1 or is_launched() or "mpi4py.MPI" in sys.modules
    return _join(launched) if may_be_a_rank and not exits.is_forked() else ALONE


def _launched(*variables: str) -> int:
    sizes = (os.environ.get(name, "") for name in variables)
    return max(map(int, filter(str.isdecimal, sizes)), default=1)


@functools.cache
def _join(launched: int) -> Group:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise Error(
            f"This process is one of several, and working with the others needs MPI ({error}). "
            "Run `pip install 'blobnet[mpi]'`; or, in a job of torch.distributed or "
            "jax.distributed, initialize that first."
        ) from error
    if MPI.Is_finalized() and launched == 1 and "PMIX_RANK" not in os.environ:
        return ALONE
    _refuse_if_finalized()
    if MPI.COMM_WORLD.size == 1 and launched > 1:
        raise Error(
            f"{launched} processes were started, but MPI sees only this one. Start them with the "
            "mpiexec of the MPI that mpi4py uses, or pass `group=`."
        )
    return _World(MPI.COMM_WORLD) if MPI.COMM_WORLD.size > 1 else ALONE
