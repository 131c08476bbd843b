"""The calls that go to plyvel, made in this process or, after a `fork`, in a helper.

LevelDB starts one background thread for the process and never another. A forked child has lost
that thread, and hangs as soon as it waits for it, in a write or even in `close`.

Run as a script, this file is the helper. It imports nothing of blobnet's, so it starts quickly.
"""

import contextlib
import ctypes
import importlib
import os
import pickle
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

# Where each has wheels, setup.cfg installs it.
PLYVEL = "plyvel_next" if sys.version_info >= (3, 13) else "plyvel"
_BLOCK_SIZE = 1 << 16
_READ_AT_ONCE = 1 << 18


class EngineError(OSError):
    """LevelDB refused, or found damage."""


class Engine:
    def __init__(self, path: str, create: bool) -> None:
        self._plyvel = importlib.import_module(PLYVEL)
        with self._translating():
            # Tensors hardly compress, and Snappy would only slow them down.
            self._db = self._plyvel.DB(
                os.fsencode(path),
                create_if_missing=create,
                paranoid_checks=True,
                compression=None,
                block_size=_BLOCK_SIZE,
                max_open_files=100,
            )
        self._cursor: Any = None
        _engines.add(self)

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except self._plyvel.Error as error:
            (text,) = error.args
            raise EngineError(os.fsdecode(text)) from None

    def put(self, records: Sequence[tuple[bytes, bytes]]) -> None:
        with self._translating(), self._db.write_batch() as batch:
            for key, value in records:
                batch.put(key, value)

    def read(self, start: bytes) -> tuple[list[tuple[bytes, bytes]], bytes | None]:
        """Give some records from the key `start` on, and the key to go on from, if any."""
        with self._translating():
            # `iterator()` would hide damage, where the raw one raises.
            cursor = self._cursor or self._db.raw_iterator(verify_checksums=True, fill_cache=False)
            self._cursor = None
            if not (cursor.valid() and cursor.key() == start):
                cursor.seek(start)
            records, size = [], 0
            while cursor.valid() and size < _READ_AT_ONCE:
                records.append(cursor.item())
                size += sum(map(len, records[-1]))
                cursor.next()
            self._cursor = cursor
            return records, cursor.key() if cursor.valid() else None

    def close(self) -> None:
        self._db.close()


class RemoteEngine:
    """An `Engine` in a helper process, which inherits the given open files."""

    def __init__(self, path: str, create: bool, descriptors: Sequence[int]) -> None:
        import subprocess

        self._helper = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=descriptors,
            # Out of our group, so that a Ctrl-C or a preemption does not end it in mid-save.
            start_new_session=True,
        )
        try:
            self._call("open", path, create)
        except BaseException:
            self._helper.communicate()
            raise

    def _call(self, method: str, *arguments: object) -> Any:
        assert self._helper.stdin is not None
        assert self._helper.stdout is not None
        pickle.dump((method, arguments), self._helper.stdin)
        self._helper.stdin.flush()
        try:
            result, failure = pickle.load(self._helper.stdout)
        except EOFError:
            raise OSError("the process that serves leveldb after a fork has died") from None
        if failure is not None:
            raise EngineError(failure)
        return result

    def put(self, records: Sequence[tuple[bytes, bytes]]) -> None:
        self._call("put", records)

    def read(self, start: bytes) -> Any:
        return self._call("read", start)

    def close(self) -> None:
        if self._helper.returncode is None:
            self._helper.communicate(pickle.dumps(("close", ())))


def open_engine(path: str, create: bool, descriptors: Sequence[int] = ()) -> Engine | RemoteEngine:
    return RemoteEngine(path, create, descriptors) if _thread_is_lost else Engine(path, create)


def _serve() -> None:
    method = None
    with contextlib.suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while method != "close":
            method, arguments = pickle.load(sys.stdin.buffer)
            reply: tuple[object, str | None] = None, None
            try:
                if method == "open":
                    engine = Engine(*arguments)
                else:
                    reply = getattr(engine, method)(*arguments), None
            except EngineError as error:
                reply = None, str(error)
            pickle.dump(reply, sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _after_fork() -> None:
    global _thread_is_lost
    _thread_is_lost = PLYVEL in sys.modules
    for engine in _engines:
        # Never freed, since freeing closes it, and it is still the parent's.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(vars(engine)))


_thread_is_lost = False
_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)

if __name__ == "__main__":
    _serve()
