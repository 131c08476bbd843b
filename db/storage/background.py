"""Saves that finish on another thread, from a copy of the state."""

import atexit
import contextlib
import enum
import functools
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from blobnet.base import interrupts, threads
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import warn
from blobnet.db import locations
from blobnet.db.ranks.groups import ALONE
from blobnet.db.state.flat_state import Flat
from blobnet.db.state.portions import Portion

_COPY_AT_ONCE = 1 << 23


class Buffers:
    """Copies of arrays, in memory kept for the next copy: fresh pages cost more than copying."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Tensor] = {}

    def copy(self, flat: Flat) -> dict[str, Any]:
        """Give a snapshot of its blobs, valid until the next. All but arrays are immutable."""
        # Given up meanwhile, so that a copy which is cut short leaves nothing to be used again.
        spare, self._kept = self._kept, {}
        kept: dict[Hashable, Tensor] = {}
        tasks: list[Callable[[], None]] = []

        def copy(key: Hashable, array: Tensor) -> Tensor:
            buffer = spare.pop(key, None)
            if buffer is None or (buffer.shape, buffer.dtype) != (array.shape, array.dtype):
                buffer = np.empty(array.shape, array.dtype)
            if array.nbytes < _COPY_AT_ONCE // 64:
                buffer[...] = array
            else:
                tasks.extend(_copy_in_parts(buffer, array))
            kept[key] = buffer
            return buffer

        snapshot = dict(flat.blobs)
        for name, blob in flat.blobs.items():
            if name in flat.steady:
                continue
            if isinstance(blob, np.ndarray):
                snapshot[name] = copy(name, blob)
            elif isinstance(blob, Portion):
                boxes = {box: copy((name, box), array) for box, array in blob.boxes.items()}
                snapshot[name] = blob._replace(boxes=boxes)
        threads.run(tasks)
        self._kept = kept
        return snapshot


def _copy_in_parts(copy: Tensor, blob: Tensor) -> Iterator[Callable[[], None]]:
    if blob.flags.c_contiguous:
        copy, blob = copy.reshape(-1), blob.reshape(-1)
    rows = max(1, len(blob) * _COPY_AT_ONCE // blob.nbytes)
    for start in range(0, len(blob), rows):
        yield functools.partial(np.copyto, copy[start : start + rows], blob[start : start + rows])


class _State(enum.Enum):
    READY = "its copy is whole, and nobody has begun to write it"
    WRITING = "one thread is writing it"
    ENDED = "its failure or warnings are yet to be told"


class Pending:
    """One save in flight. The interpreter waits for it before it exits.

    Whoever comes first does the work: its own thread, or one that waits for it. So an interrupt
    that keeps its thread from starting can neither orphan it nor leave anyone waiting.
    """

    def __init__(self, location: str, work: Callable[[], Sequence[Warning]]) -> None:
        self.location = _resolved(location)
        self._work: Any = work
        self._state, self._turn, self._pid = _State.READY, threading.Lock(), os.getpid()
        self._failure: BaseException | None = None
        self._warnings: Sequence[Warning] = ()

    def start(self) -> None:
        _unsettled.add(self)
        try:
            threading.Thread(target=self.join, name="blobnet save", daemon=False).start()
        except RuntimeError:  # There is no thread to be had.
            self.join()

    @property
    def has_ended(self) -> bool:
        # In a forked child, the save is the parent's business.
        return self._state is _State.ENDED or self._pid != os.getpid()

    def join(self) -> None:
        if self.has_ended:
            return
        with self._turn:
            try:
                if self._state is _State.READY:
                    with interrupts.deferred():
                        self._state = _State.WRITING
                        self._write()
            finally:
                if self._state is _State.WRITING:
                    self._state, self._work = _State.ENDED, None

    def _write(self) -> None:
        try:
            self._warnings = self._work()
        except Exception as failure:
            self._failure = failure
        if self._failure is None and not self._warnings:
            _unsettled.discard(self)

    def settle(self) -> None:
        """Wait, and then raise the failure or give the warnings, once."""
        self.join()
        _unsettled.discard(self)
        failure, warnings, self._failure, self._warnings = self._failure, self._warnings, None, ()
        if self._pid == os.getpid():
            if failure is not None:
                raise failure
            _tell(warnings)


def _tell(warnings: Sequence[Warning]) -> None:
    for warning in warnings:
        warn(str(warning), type(warning))


class Saver:
    """Runs one save at a time, at once or in the background from a copy."""

    def __init__(self) -> None:
        self._pending: Pending | None = None
        self._buffers = Buffers()

    def start(
        self,
        location: str,
        flat: Flat,
        write: Callable[[Flat], Sequence[Warning]],
        background: bool,
    ) -> None:
        """`write` gives its warnings, so that they can be told on the caller's thread."""
        group = flat.group or ALONE
        group.each(self.wait, "saving")
        # The caller's thread goes on using the group, so the save needs one of its own.
        twin = group.twin() if all(group.gather(lambda: background, "saving")) else None
        if twin is None:
            _tell(write(flat))
            return
        try:
            copies = group.each(lambda: self._buffers.copy(flat), "saving")
        except BaseException:
            twin.close()
            raise
        snapshot = flat._replace(blobs=copies, group=flat.group and twin)

        def work() -> Sequence[Warning]:
            with contextlib.closing(twin):
                return write(snapshot)

        self._pending = Pending(location, work)
        self._pending.start()

    @property
    def has_ended(self) -> bool:
        """Whether a save has ended that has not been waited for."""
        return self._pending is not None and self._pending.has_ended

    @property
    def is_idle(self) -> bool:
        return self._pending is None or self._pending.has_ended

    def poll(self) -> None:
        if self.has_ended:
            self.wait()

    def join(self) -> None:
        if (pending := self._pending) is not None:
            pending.join()

    def wait(self) -> None:
        """Wait for the save in flight, and raise its failure, once."""
        # A signal's handler may start another save while this one is waited for.
        while (pending := self._pending) is not None:
            pending.join()
            if self._pending is pending:
                self._pending = None
            pending.settle()


def wait_for(location: str, *, raising: bool = False) -> None:
    """Wait for this process's saves to a location, or into it if it is a run's folder."""
    for pending in list(_unsettled):
        target = locations.absolute(location)
        folder = target if locations.scheme(target) else os.path.realpath(target)
        if _resolved(target) == pending.location or folder == os.path.dirname(pending.location):
            (pending.settle if raising else pending.join)()


def _resolved(location: str) -> str:
    folder, name = os.path.split(location)
    return location if locations.scheme(location) else os.path.join(os.path.realpath(folder), name)


@atexit.register
def _raise_unseen_failure() -> None:
    for pending in list(_unsettled):
        pending.settle()


_unsettled: set[Pending] = set()
