"""Keeps Ctrl-C, and whatever else a signal's handler raises, out of work that must not be torn.

A Ctrl-C that has waited for a second is let through by the next one, so nothing can hang for good.
"""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

# Those whose handlers are commonly written to raise, or to save.
_SIGNALS = (
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2),
    signal.SIGCHLD,
)
_PATIENCE = 1.0


class _Deferral:
    def __init__(self) -> None:
        self.handlers: dict[int, Any] = {}
        self.heard: dict[int, float] = {}
        self.has_safe_points = self.is_over = False

    def hear(self, number: int, frame: FrameType | None) -> None:
        waited = time.monotonic() - self.heard.setdefault(number, time.monotonic())
        # Code in the block may have kept this handler, to call it from one of its own.
        if self.is_over or (number == signal.SIGINT and waited > _PATIENCE):
            self.heard.pop(number, None)
            self.handlers[number](number, frame)

    def end(self) -> None:
        _current.deferral = None
        try:
            # SIGINT last, since it may raise as soon as it is back.
            for number, handler in reversed(self.handlers.items()):
                if signal.getsignal(number) == self.hear:
                    signal.signal(number, handler)
        finally:
            heard, self.heard, self.is_over = self.heard, {}, True
            with contextlib.ExitStack() as all_of_them:
                for number in sorted(heard, reverse=True):
                    all_of_them.callback(_deliver, number)


def _deliver(number: int) -> None:
    # Not `raise_signal`, which an event loop would hear of a second time.
    if callable(handler := signal.getsignal(number)):
        handler(number, sys._getframe())


_current = threading.local()


@contextlib.contextmanager
def deferred(*, has_safe_points: bool = False) -> Iterator[None]:
    """Run the handlers of the signals that arrive in the block only once it ends."""
    is_nested = getattr(_current, "deferral", None) is not None
    if is_nested or threading.current_thread() is not threading.main_thread():
        yield
        return
    deferral = _Deferral()
    try:
        deferral.has_safe_points, _current.deferral = has_safe_points, deferral
        for number in _SIGNALS:
            if callable(handler := signal.getsignal(number)):
                deferral.handlers[number] = handler
                signal.signal(number, deferral.hear)
        yield
    finally:
        deferral.end()


def at_safe_points() -> contextlib.AbstractContextManager[None]:
    """As `deferred`, but an ordinary Ctrl-C is raised by the next call of `safe_point`."""
    return deferred(has_safe_points=True)


def safe_point() -> None:
    deferral = getattr(_current, "deferral", None)
    is_pending = deferral and deferral.has_safe_points and signal.SIGINT in deferral.heard
    if deferral and is_pending and deferral.handlers[signal.SIGINT] is signal.default_int_handler:
        del deferral.heard[signal.SIGINT]
        raise KeyboardInterrupt
