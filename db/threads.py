"""The one thread pool, shared by kernels, saves and loads. It survives `fork`."""

import contextlib
import contextvars
import functools
import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

Result = TypeVar("Result")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_limit = contextvars.ContextVar("threads", default=_CORES)


def available() -> int:
    """How many threads the caller's work may use, its own included."""
    return _limit.get()


@contextlib.contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """Limit the work that this thread starts inside the block."""
    token = _limit.set(max(1, min(threads, available())))
    try:
        yield
    finally:
        _limit.reset(token)


def run(
    tasks: Iterable[Callable[[], Result]], *, in_order: Callable[[Result], None] | None = None
) -> None:
    """Run tasks on the pool and on the calling thread, and raise the first failure.

    `tasks` is advanced only when a thread is free, so a generator bounds the memory in use.
    `in_order` gets each task's result, one at a time and in the order of `tasks`.
    """
    rest = iter(tasks)
    first = list(itertools.islice(rest, 2))
    helpers = available() - 1 if len(first) > 1 else 0
    # Popped, so that the list does not keep what the first tasks hold alive.
    job = _Job(itertools.chain((first.pop(0) for _ in range(len(first))), rest), in_order)
    try:
        offer([job.work] * helpers)
        job.work()
    finally:
        job.finish()


def offer(works: Sequence[Callable[[], None]]) -> None:
    """Hand work to free threads, without waiting. It may start late, or never."""
    _pool.invite(works)


class _Job(Generic[Result]):
    def __init__(
        self, tasks: Iterator[Callable[[], Result]], in_order: Callable[[Result], None] | None
    ) -> None:
        self._tasks = enumerate(tasks)
        self._in_order = in_order
        self._taking = threading.Lock()
        self._changed = threading.Condition()
        self._workers: set[int] = set()
        self._turn = 0
        self._over = False
        self._failure: BaseException | None = None

    def work(self) -> None:
        try:
            with self._changed:
                if self._over:
                    return
                self._workers.add(threading.get_ident())
            while self._failure is None and self._run_next():
                pass
        except BaseException as failure:
            self._failure = self._failure or failure
        finally:
            with self._changed:
                self._workers.discard(threading.get_ident())
                self._changed.notify_all()

    def _run_next(self) -> bool:
        with self._taking:
            number, task = next(self._tasks, (0, None))
        if task is None:
            return False
        result = task()
        if self._in_order is not None:
            with self._changed:
                self._changed.wait_for(lambda: self._turn == number or self._failure)
            if self._failure is None:
                self._in_order(result)
                with self._changed:
                    self._turn += 1
                    self._changed.notify_all()
        return True

    def finish(self) -> None:
        """Wait for the helpers that joined in; those still queued behind other work never will."""
        with self._changed:
            self._over = True
            self._workers.discard(threading.get_ident())
            self._changed.wait_for(lambda: not self._workers)
        if self._failure is not None:
            raise self._failure


class _Pool:
    """Unlike `concurrent.futures`, it still serves a save that is finishing at exit."""

    def __init__(self) -> None:
        self.forget_threads()

    def forget_threads(self) -> None:
        self._invitations: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._size = 0

    def invite(self, works: Sequence[Callable[[], None]]) -> None:
        while self._size < len(works):
            try:
                threading.Thread(target=self._serve, name="blobnet", daemon=True).start()
            except RuntimeError:  # Python is shutting down, and the caller works alone.
                break
            self._size += 1
        for work in works[: self._size]:
            # The context carries NumPy's error state and the limit on threads.
            self._invitations.put(functools.partial(contextvars.copy_context().run, work))

    def _serve(self) -> None:
        while True:
            self._invitations.get()()


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.forget_threads)
