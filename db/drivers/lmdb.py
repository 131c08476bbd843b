"""lmdb: one B-tree in a file, as a rule in a folder. `lmdb` writes it; `lmdb_pages` reads it."""

import collections
import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from blobnet.base.errors import Error
from blobnet.db.drivers import filesystem
from blobnet.db.drivers.base import Put, Reader, Writer
from blobnet.db.drivers.lmdb_pages import OvertakenError, PageReader, is_data_file
from blobnet.db.drivers.local import LocalDriver

_DATA = "data.mdb"
_SMALLEST_MAP = 1 << 24


class LMDB(LocalDriver):
    sorts_keys = True
    _wants_joined_values = True

    def create(self, location: str, size_hint: int = 0) -> Writer:
        if os.path.basename(location) == _DATA and _data_of(location) == location:
            raise Error(f"Cannot save to {location}: it is an lmdb's file. Save to its folder.")
        return super().create(location, size_hint)

    def open_writer(self, path: str, size_hint: int) -> Writer:
        return _Writer(path, size_hint)

    def open_reader(self, path: str) -> Reader:
        return PageReader(_data_of(path))

    def recognizes_file(self, path: str) -> bool:
        return is_data_file(path)

    def owns(self, names: Collection[str]) -> Collection[str]:
        return {_DATA, "lock.mdb"}.intersection(names)


def _data_of(path: str) -> str:
    """An lmdb may be named by its file, and one that was made with MDB_NOSUBDIR has no folder."""
    return path if os.path.isfile(path) and is_data_file(path) else os.path.join(path, _DATA)


class _Writer(Writer):
    """Each `write` is a transaction, since lmdb holds all of one in memory. None of them syncs."""

    def __init__(self, path: str, size_hint: int) -> None:
        import lmdb

        self._lmdb = lmdb
        data = _data_of(path)
        # By the folder where there is one, or other writers would use another file for their locks.
        has_folder = os.path.basename(data) == _DATA
        is_new = not os.path.exists(data)
        if not is_new:
            # The library trusts what it maps, and dies on a damaged page. One that another
            # writer is busy with cannot be checked, but is that writer's to keep whole.
            with contextlib.suppress(OvertakenError), PageReader(data) as reader:
                collections.deque(reader.scan(), maxlen=0)
        # The map follows the data, since a huge one fails under a limit on address space.
        self._map_size = _SMALLEST_MAP + size_hint * 9 // 8
        # The environment could otherwise choose the 1.0 format, which Caffe2 cannot read.
        chosen_format: dict[str, Any] = {"lib_version": 0} if is_new else {}
        with self._as_os_error():
            self._environment = lmdb.open(
                os.fsencode(os.path.dirname(data) if has_folder else data),
                subdir=has_folder,
                map_size=self._map_size,
                mode=0o777,
                sync=False,
                metasync=False,
                lock=not is_new,
                **chosen_format,
            )
        self._data = open(data, "rb")  # noqa: SIM115
        self._written_back = 0

    @contextlib.contextmanager
    def _as_os_error(self) -> Iterator[None]:
        try:
            yield
        except self._lmdb.Error as error:
            raise OSError(f"lmdb reports: {error}") from error

    def write(self, records: Sequence[Put]) -> None:
        longest = self._environment.max_key_size()
        for key, _ in records:
            if not 0 < len(key) <= longest:
                raise Error(f"lmdb cannot hold key {key!r:.80}: keys have 1 to {longest} bytes.")
        with self._as_os_error():
            while not self._try_to_put(records):
                self._map_size = 2 * self._environment.info()["map_size"]
                self._environment.set_mapsize(self._map_size)
        start, self._written_back = self._written_back, os.fstat(self._data.fileno()).st_size
        filesystem.start_writing_back(self._data.fileno(), start, self._written_back - start)

    def _try_to_put(self, records: Sequence[Put]) -> bool:
        try:
            with self._environment.begin(write=True) as transaction:
                for key, parts in records:
                    transaction.put(key, parts[0] if len(parts) == 1 else b"".join(parts))
        except self._lmdb.MapFullError:
            return False
        return True

    def commit(self) -> None:
        self.close()

    def close(self) -> None:
        self._environment.close()
        self._data.close()
