"""Keeps Ctrl-C, and whatever else a signal's handler raises, out of work that must not stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

# Those whose handlers are commonly written to raise.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGHUP, signal.SIGUSR1)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Run the Python handlers of the signals that arrive in the block only once it ends."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers: dict[int, Callable[[int, FrameType | None], Any]] = {}
    heard: dict[int, FrameType | None] = {}
    is_over = False

    def hear(number: int, frame: FrameType | None) -> None:
        # If the block's end was itself interrupted, this handler has stayed in place.
        if is_over:
            handlers[number](number, frame)
        else:
            heard[number] = frame

    try:
        for number in _SIGNALS:
            if callable(handler := signal.getsignal(number)):
                handlers[number] = handler
                signal.signal(number, hear)
        yield
    finally:
        is_over = True
        for each, handler in handlers.items():
            if signal.getsignal(each) is hear:
                signal.signal(each, handler)
        for each, frame in heard.items():
            handlers[each](each, frame)
