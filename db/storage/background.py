"""Saves that finish on another thread, from a copy of the state."""

import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from blobnet.db import locations, threads
from blobnet.db.dtypes import Tensor
from blobnet.db.groups import ALONE
from blobnet.db.state.flattening import Flat

_COPY_AT_ONCE = 1 << 23


class Buffers:
    """Copies of arrays, in memory kept for the next copy: fresh pages cost more than copying."""

    def __init__(self) -> None:
        self._copies: dict[str, Any] = {}

    def copy(self, blobs: Mapping[str, Any]) -> dict[str, Any]:
        """Give a snapshot of `blobs`, valid until the next. All but arrays are immutable."""
        spare, self._copies = self._copies, {}
        threads.run(self._tasks(blobs, spare))
        return self._copies

    def _tasks(
        self, blobs: Mapping[str, Any], spare: dict[str, Any]
    ) -> Iterator[Callable[[], None]]:
        for name, blob in blobs.items():
            if not isinstance(blob, np.ndarray):
                self._copies[name] = blob
                continue
            copy = spare.pop(name, None)
            if type(copy) is not np.ndarray or (copy.shape, copy.dtype) != (blob.shape, blob.dtype):
                copy = np.empty(blob.shape, blob.dtype)
            self._copies[name] = copy
            if blob.nbytes < _COPY_AT_ONCE // 64:
                copy[...] = blob
            else:
                yield from _copy_in_parts(copy, blob)


def _copy_in_parts(copy: Tensor, blob: Tensor) -> Iterator[Callable[[], None]]:
    if blob.flags.c_contiguous:
        copy, blob = copy.reshape(-1), blob.reshape(-1)
    rows = max(1, len(blob) * _COPY_AT_ONCE // blob.nbytes)
    for start in range(0, len(blob), rows):
        yield functools.partial(np.copyto, copy[start : start + rows], blob[start : start + rows])


class Pending:
    """One save in flight. The interpreter waits for it before it exits."""

    def __init__(self, location: str, work: Callable[[], None]) -> None:
        self.location = location
        self.failure: BaseException | None = None
        self._done = threading.Event()
        self._pid = os.getpid()
        _unsettled.add(self)
        threading.Thread(target=self._run, args=(work,), name="blobnet save", daemon=False).start()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
            _unsettled.discard(self)
        except BaseException as failure:
            self.failure = failure
        finally:
            self._done.set()

    @property
    def is_done(self) -> bool:
        # In a forked child, the save is the parent's business.
        return self._done.is_set() or self._pid != os.getpid()

    def join(self) -> None:
        if not self.is_done:
            self._done.wait()

    def settle(self) -> None:
        """Wait, and raise the failure if there was one."""
        self.join()
        _unsettled.discard(self)
        failure, self.failure = self.failure, None
        if failure is not None and self._pid == os.getpid():
            raise failure


class Saver:
    """Runs one save at a time, at once or in the background from a copy."""

    def __init__(self) -> None:
        self.pending: Pending | None = None
        self._buffers = Buffers()

    def start(
        self, location: str, flat: Flat, write: Callable[[Flat], None], background: bool
    ) -> None:
        group = flat.group or ALONE
        group.each(self.wait, "saving")
        # The caller's thread goes on using the group, so the save needs one of its own.
        twin = group.twin() if all(group.gather(lambda: background, "saving")) else None
        if twin is None:
            write(flat)
            return

        def work() -> None:
            with contextlib.closing(twin):
                write(flat._replace(blobs=copies, group=flat.group and twin))

        try:
            copies = group.each(lambda: self._buffers.copy(flat.blobs), "saving")
        except BaseException:
            twin.close()
            raise
        self.pending = Pending(location, work)

    def raise_failure(self) -> None:
        """Raise the failure of a save that has ended, without waiting for one that has not."""
        if self.pending is not None and self.pending.is_done:
            self.wait()

    def wait(self) -> None:
        """Wait for the save in flight, and raise its failure, once."""
        if self.pending is not None:
            self.pending.join()
            pending, self.pending = self.pending, None
            pending.settle()


def wait_for(location: str, *, raising: bool = False) -> None:
    """Wait for this process's saves to a location, or into it if it is a run's folder."""
    for pending in list(_unsettled):
        if locations.absolute(location) in (pending.location, os.path.dirname(pending.location)):
            (pending.settle if raising else pending.join)()


@atexit.register
def _raise_unseen_failure() -> None:
    for pending in list(_unsettled):
        pending.settle()


_unsettled: set[Pending] = set()
