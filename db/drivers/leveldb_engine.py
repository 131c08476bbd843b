"""The calls that go to plyvel, made in this process or, after a `fork`, in a helper.

LevelDB starts one background thread for the process and never another. A forked child has lost
that thread, and hangs as soon as it waits for it, in a write or even in `close`.
"""

import contextlib
import ctypes
import importlib
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, cast

from blobnet.db.drivers.helper import Helper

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
        # By whether it verifies, a cursor that stands where the last read ended.
        self._cursors: dict[bool, Any] = {}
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

    def read(self, start: bytes, verify: bool) -> tuple[list[tuple[bytes, bytes]], bytes | None]:
        """Give some records from the key `start` on, and the key to go on from, if any."""
        with self._translating():
            # `iterator()` would hide damage, where the raw one raises.
            cursor = self._cursors.pop(verify, None) or self._db.raw_iterator(
                verify_checksums=verify, fill_cache=False
            )
            if not (cursor.valid() and cursor.key() == start):
                cursor.seek(start)
            records, size = [], 0
            while cursor.valid() and size < _READ_AT_ONCE:
                records.append(cursor.item())
                size += sum(map(len, records[-1]))
                cursor.next()
            self._cursors[verify] = cursor
            return records, cursor.key() if cursor.valid() else None

    def close(self) -> None:
        self._db.close()


def open_engine(path: str, create: bool, descriptors: Sequence[int] = ()) -> Engine:
    if _thread_is_lost:
        return cast(Engine, Helper(Engine, path, create, descriptors=descriptors))
    return Engine(path, create)


def _after_fork() -> None:
    global _thread_is_lost
    _thread_is_lost = PLYVEL in sys.modules
    for engine in _engines:
        # Never freed, since freeing closes it, and it is still the parent's.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(vars(engine)))


_thread_is_lost = False
_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
