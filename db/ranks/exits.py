"""How an MPI rank tells the others that it is ending, though it has never spoken to them.

The notice goes to the launcher's name service. A message could be received by the program itself,
and a collective call would wait for ranks that know nothing of blobnet.
"""

import atexit
import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MPI = "mpi4py.MPI"
# Under this name is the first rank to end, so that one lookup tells whether any has.
_FIRST = "blobnet-exit"
_PID = os.getpid()

# What other threads use MPI through. `MPI.Finalize` waits until it is empty.
in_use: weakref.WeakSet[object] = weakref.WeakSet()
# Called once the notice is out, while MPI still works.
farewells: list[Callable[[], None]] = []
# The frameworks whose jobs were running when this process was forked, as a loader's worker is.
# Ranks may be forked too, as from a notebook, but they start their job afterwards.
inherited_jobs: set[str] = set()


def _note_inherited_jobs() -> None:
    for framework in ("torch.distributed", "jax.distributed"):
        if getattr(sys.modules.get(framework), "is_initialized", bool)():
            inherited_jobs.add(framework)


os.register_at_fork(after_in_child=_note_inherited_jobs)


def is_forked() -> bool:
    return os.getpid() != _PID


def watch() -> None:
    """See to it that this rank gives notice, if the program ever uses MPI. This starts no MPI."""
    atexit.register(_give_notice)
    if _MPI in sys.modules:
        watch_finalize()
    elif {"PMI_RANK", "PMIX_RANK"} & os.environ.keys():
        sys.meta_path.insert(0, _AfterImport())


def watch_finalize() -> None:
    global _is_watched
    if not _is_watched and (mpi := running()):
        _is_watched = True
        # MPI.Finalize starts by deleting these attributes, which is MPI's way to give warning.
        mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=_before_finalize), None)


class _AfterImport:
    """Calls `watch_finalize` once the program has imported mpi4py."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _MPI:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None:
            self._loader: Any = spec.loader
            spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        watch_finalize()


def running() -> Any:
    mpi: Any = sys.modules.get(_MPI)
    return (
        mpi if mpi and not is_forked() and mpi.Is_initialized() and not mpi.Is_finalized() else None
    )


def _before_finalize(*_: object) -> None:
    while in_use and threading.active_count() > 1:
        # MPI would go on to finalize whatever was raised here, under the other thread's feet.
        with contextlib.suppress(KeyboardInterrupt):
            time.sleep(0.01)
    _give_notice()


def _give_notice() -> None:
    global _has_given_notice
    if _has_given_notice or not (mpi := running()) or mpi.COMM_WORLD.size == 1:
        return
    _has_given_notice = True
    rank = mpi.COMM_WORLD.rank
    for name in (f"{_FIRST}-{rank}", _FIRST):
        with _name_service(mpi) as scope:
            mpi.Publish_name(name, str(rank), scope)
    for farewell in farewells:
        farewell()


def ended_rank(communicator: Any) -> int | None:
    """Give a rank of `communicator` that has given notice, if there is one."""
    mpi = running()
    if (first := _look_up(mpi, _FIRST)) is None:
        return None
    members, everyone = communicator.Get_group(), mpi.COMM_WORLD.Get_group()
    in_world: list[int] = members.Translate_ranks(None, everyone)
    members.Free()
    everyone.Free()
    if first in in_world:
        return in_world.index(first)
    notices = (_look_up(mpi, f"{_FIRST}-{rank}") for rank in in_world)
    return next((rank for rank, notice in enumerate(notices) if notice is not None), None)


def _look_up(mpi: Any, name: str) -> int | None:
    with _name_service(mpi) as scope:
        return int(mpi.Lookup_name(name, scope))
    return None


@contextlib.contextmanager
def _name_service(mpi: Any) -> Iterator[Any]:
    """A name that is absent or taken is an error to MPI, and some launchers keep no names."""
    # Or Open MPI would show a notice to later jobs of the same session.
    scope = mpi.Info.Create({"range": "nspace"})
    handlers = [(each, each.Get_errhandler()) for each in (mpi.COMM_SELF, mpi.COMM_WORLD)]
    try:
        for communicator, _ in handlers:
            communicator.Set_errhandler(mpi.ERRORS_RETURN)
        with contextlib.suppress(mpi.Exception):
            yield scope
    finally:
        scope.Free()
        for communicator, handler in handlers:
            communicator.Set_errhandler(handler)
            handler.Free()


_is_watched = _has_given_notice = False
