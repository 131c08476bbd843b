"""Keeps the workers of PyTorch's DataLoader alive when SIGTERM goes to a whole job.

They die of it otherwise, and their loader then raises before the loop can reach its next save.
"""

import contextlib
import functools
import gc
import importlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

# Where a loader looks up the function that its workers run. PyTorch has no public hook for this.
_HOMES = ("torch.utils.data._utils.worker", "torchdata.stateful_dataloader.stateful_dataloader")
_WORK = "_worker_loop"

_originals: dict[str, Callable[..., None]] = {}


class Shield:
    def __init__(self) -> None:
        self._on_death: Any = None

    def put_up(self) -> None:
        for home in _HOMES:
            if home not in _originals and hasattr(module := sys.modules.get(home), _WORK):
                _originals[home] = getattr(module, _WORK)
                setattr(module, _WORK, functools.partial(_work, home))
        for pid in _running_workers():
            with contextlib.suppress(OSError):
                os.setpgid(pid, pid)

    def overlook_deaths(self) -> None:
        """A worker that died after all must not cut short the step that is about to be saved."""
        handler = signal.getsignal(signal.SIGCHLD)
        if getattr(handler, "__module__", "").startswith("torch."):
            self._on_death = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def take_down(self) -> None:
        while _originals:
            home, original = _originals.popitem()
            setattr(sys.modules[home], _WORK, original)
        if self._on_death is not None:
            signal.signal(signal.SIGCHLD, self._on_death)
            self._on_death = None


def _running_workers() -> list[int]:
    processes: Any = sys.modules.get("multiprocessing")
    if not (_originals and processes and processes.active_children()):
        return []
    loaders = (x for x in gc.get_objects() if "DataLoaderIter" in type(x).__name__)
    return [worker.pid for loader in loaders for worker in getattr(loader, "_workers", ())]


def _work(home: str, *arguments: Any, **options: Any) -> None:
    """Run in the worker. It ends by itself, as always, once its parent has gone."""
    with contextlib.suppress(OSError):
        os.setpgid(0, 0)
    # Slurm and systemd signal each process of a job, whatever its group.
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_obey_only_the_parent, daemon=True).start()
    work = _originals.get(home) or getattr(importlib.import_module(home), _WORK)
    work(*arguments, **options)


def _obey_only_the_parent() -> None:
    import multiprocessing

    parent: Any = multiprocessing.parent_process()
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent.pid:
        pass
    os._exit(0)
