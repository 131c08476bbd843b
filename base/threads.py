"""A pool of threads that compute, and one of threads that wait on networks. Both survive `fork`."""

import contextlib
import contextvars
import functools
import itertools
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

from blobnet.base import cores, interrupts

if TYPE_CHECKING:
    from concurrent.futures import Future

Result = TypeVar("Result")

# How many requests to an object store are under way at once.
REQUESTS = 8
# In seconds. A task that fails never hands over its turn.
_LOOK_FOR_FAILURE_EVERY = 0.02

_limit = contextvars.ContextVar("threads", default=sys.maxsize)


def available() -> int:
    """How many threads the caller's work may use, its own included."""
    return min(_limit.get(), cores.num_threads())


@contextlib.contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """Limit the work that this thread starts inside the block."""
    token = _limit.set(max(1, min(threads, _limit.get())))
    try:
        yield
    finally:
        _limit.reset(token)


def run(
    tasks: Iterable[Callable[[], Result]],
    *,
    in_order: Callable[[Result], None] | None = None,
    remote: bool = False,
    at_once: int = sys.maxsize,
) -> None:
    """Run tasks on the pool and on the calling thread, and raise the first failure.

    `tasks` is advanced only when a thread is free, so a generator bounds the memory in use.
    `in_order` gets each task's result, one at a time and in the order of `tasks`.
    `remote` tasks mostly wait on a network, and so run `REQUESTS` at a time on any machine.
    `at_once` limits these tasks and, unlike `limited_to`, not the work that they start.
    """
    rest = iter(tasks)
    first = list(itertools.islice(rest, 2))
    helpers = min(REQUESTS if remote else available(), at_once) - 1 if len(first) > 1 else 0
    # Popped, so that the list does not keep what the first tasks hold alive.
    job = _Job(itertools.chain((first.pop(0) for _ in range(len(first))), rest), in_order)
    try:
        (_waiting_pool if remote else _pool).invite([job.help] * helpers)
        job.work()
    except BaseException as failure:
        job.failure = job.failure or failure
        # Ctrl-C outranks a helper's failure.
        if not isinstance(failure, Exception):
            raise
    finally:
        job.finish()
    if job.failure is not None:
        raise job.failure


def offer(works: Sequence[Callable[[], None]]) -> None:
    """Hand work to free threads, without waiting. It may start late, or never."""
    _pool.invite(works)


def request(work: Callable[[], None]) -> "Future[None]":
    """Start work that waits on a network."""
    from concurrent.futures import Future

    outcome: Future[None] = Future()

    def settle() -> None:
        try:
            work()
        except BaseException as failure:
            outcome.set_exception(failure)
        else:
            outcome.set_result(None)

    if _waiting_pool.grow(REQUESTS):
        _waiting_pool.invite([settle])
    else:
        settle()
    return outcome


class _Job(Generic[Result]):
    """Ctrl-C may strike the calling thread at any point, so it takes only plain locks."""

    def __init__(
        self, tasks: Iterator[Callable[[], Result]], in_order: Callable[[Result], None] | None
    ) -> None:
        self._tasks, self._in_order = tasks, in_order
        self._taking = threading.Lock()
        # Each helper holds a lock of its own while it works.
        self._helpers: list[threading.Lock] = []
        # Released once the last task that was taken has handed over its result.
        self._turn = threading.Lock()
        self._is_over = False
        self.failure: BaseException | None = None

    def help(self) -> None:
        with (busy := threading.Lock()):
            self._helpers.append(busy)
            try:
                self.work()
            except BaseException as failure:
                self.failure = self.failure or failure

    def work(self) -> None:
        while self.failure is None and not self._is_over and self._run_next():
            interrupts.safe_point()

    def _run_next(self) -> bool:
        with self._taking:
            task, before = next(self._tasks, None), self._turn
            if task is None:
                return False
            if self._in_order is not None:
                (own := threading.Lock()).acquire()
                self._turn = own
        result = task()
        if self._in_order is not None:
            while not before.acquire(timeout=_LOOK_FOR_FAILURE_EVERY):
                if self.failure is not None:
                    return False
            self._in_order(result)
            own.release()
        return True

    def finish(self) -> None:
        """Wait for the helpers that joined in; those still queued behind other work never will."""
        self._is_over, waited_for = True, 0
        while waited_for < len(self._helpers):
            try:
                with self._helpers[waited_for]:
                    waited_for += 1
            except BaseException as interrupt:
                # The helpers still use the caller's memory and files.
                self.failure = self.failure or interrupt
        # An invitation may stay queued for long, and would keep what the last task holds alive.
        self._tasks, self._in_order = iter(()), None


class _Pool:
    """Unlike `concurrent.futures`, it still serves a save that is finishing at exit."""

    def __init__(self) -> None:
        self.forget_threads()
        os.register_at_fork(after_in_child=self.forget_threads)

    def forget_threads(self) -> None:
        self._invitations: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._size = 0

    def grow(self, size: int) -> int:
        """Start threads until there are `size`, and give how many there are."""
        while self._size < size:
            try:
                threading.Thread(target=self._serve, name="blobnet", daemon=True).start()
            except RuntimeError:  # Python is shutting down, and the caller works alone.
                break
            self._size += 1
        return self._size

    def invite(self, works: Sequence[Callable[[], None]]) -> None:
        for work in works[: self.grow(len(works))]:
            # The context carries NumPy's error state and the limit on threads.
            self._invitations.put(functools.partial(contextvars.copy_context().run, work))

    def _serve(self) -> None:
        while True:
            self._invitations.get()()


_pool, _waiting_pool = _Pool(), _Pool()
