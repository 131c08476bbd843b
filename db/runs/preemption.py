"""Turns SIGTERM into a request that the training loop can answer at a safe moment."""

import signal
import threading
from types import FrameType

from blobnet.db.errors import Error


def can_listen() -> bool:
    return threading.current_thread() is threading.main_thread()


class Preemption:
    def __init__(self) -> None:
        if not can_listen():
            raise Error("Only the main thread can hear SIGTERM. Make the Checkpointer there.")
        self.requested = False
        self._previous = signal.signal(signal.SIGTERM, self._hear)

    def _hear(self, number: int, frame: FrameType | None) -> None:
        self.requested = True
        if callable(self._previous):
            self._previous(number, frame)

    def close(self) -> None:
        if can_listen() and signal.getsignal(signal.SIGTERM) == self._hear:
            signal.signal(signal.SIGTERM, self._previous or signal.SIG_DFL)
