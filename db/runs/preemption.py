"""Turns SIGTERM into a request that the training loop can answer at a safe moment."""

import os
import signal
import threading
from types import FrameType
from typing import Any

from blobnet.base.errors import Error
from blobnet.db.runs import loader_workers


def can_listen() -> bool:
    return threading.current_thread() is threading.main_thread()


class Preemption:
    """Hears SIGTERM until it is closed. Several may be open, and may close in any order."""

    def __init__(self) -> None:
        if not can_listen():
            raise Error("Only the main thread can hear SIGTERM. Make the Checkpointer there.")
        self.requested = False
        _listener.add(self)

    def close(self) -> None:
        _listener.remove(self)


class _Listener:
    def __init__(self) -> None:
        self._open: list[Preemption] = []
        self._previous: Any = None
        self._is_hearing = False
        self._shield = loader_workers.Shield()
        self._forking = threading.local()
        os.register_at_fork(
            before=self._hold, after_in_parent=self._let_go, after_in_child=self._leave_child
        )

    def add(self, preemption: Preemption) -> None:
        self._open.append(preemption)
        if not self._is_installed():
            self._previous = signal.signal(signal.SIGTERM, self._hear)
        self._shield.put_up()

    def remove(self, preemption: Preemption) -> None:
        self._open = [other for other in self._open if other is not preemption]
        if not self._open and can_listen():
            self._uninstall()
            self._shield.take_down()

    def _is_installed(self) -> bool:
        return bool(signal.getsignal(signal.SIGTERM) == self._hear)

    def _uninstall(self) -> None:
        if self._is_installed():
            signal.signal(signal.SIGTERM, self._previous or signal.SIG_DFL)

    def _hear(self, number: int, frame: FrameType | None) -> None:
        # Another's handler, which came between two of ours, may call this one in turn.
        if self._is_hearing:
            return
        for preemption in self._open:
            preemption.requested = True
        self._shield.overlook_deaths()
        self._is_hearing = True
        try:
            if callable(self._previous):
                self._previous(number, frame)
            elif not self._open and self._previous != signal.SIG_IGN:
                # It was closed on another thread, which could not put the default back.
                self._uninstall()
                signal.raise_signal(number)
        finally:
            self._is_hearing = False

    def _hold(self) -> None:
        """Or a child that is terminated at once would hear that with its parent's handler."""
        held = {signal.SIGTERM} if self._open else set()
        self._forking.held = held - signal.pthread_sigmask(signal.SIG_BLOCK, held)

    def _let_go(self) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, getattr(self._forking, "held", ()))

    def _leave_child(self) -> None:
        self._open = []
        self._uninstall()
        self._let_go()


_listener = _Listener()
