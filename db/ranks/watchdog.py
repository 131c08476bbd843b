"""A thread that lets each group look around while the program's own thread is stuck."""

import atexit
import contextlib
import functools
import threading
import weakref
from typing import Protocol

from blobnet.db.ranks import exits
from blobnet.db.ranks.groups import BrokenGroupError

_SECONDS_BETWEEN_LOOKS = 3.0


class Watched(Protocol):
    def look_around(self) -> None: ...


_watched: weakref.WeakSet[Watched] = weakref.WeakSet()
_changing = threading.Lock()


def watch(group: Watched) -> None:
    with _changing:
        _watched.add(group)
        _start()


@functools.cache
def _start() -> None:
    is_over = threading.Event()

    def keep_watch() -> None:
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            _look_once()

    def stop() -> None:
        # A thread that comes back from a framework's code as Python ends would abort the process.
        is_over.set()
        if not exits.is_forked():
            thread.join(_SECONDS_BETWEEN_LOOKS)

    thread = threading.Thread(target=keep_watch, name="blobnet lookout", daemon=True)
    # Without a thread, such a deadlock lasts until the training's own timeout.
    with contextlib.suppress(RuntimeError):
        thread.start()
        atexit.register(stop)


def _look_once() -> None:
    with _changing:
        groups = list(_watched)
    for group in groups:
        try:
            group.look_around()
        except BrokenGroupError:
            with _changing:
                _watched.discard(group)
