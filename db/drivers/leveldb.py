"""leveldb: a folder of sorted tables and a log, through plyvel."""

import contextlib
import errno
import importlib.util
import os
import re
import resource
import struct
import sys
import threading
import weakref
from collections.abc import Collection, Iterator, Sequence

from blobnet.base.errors import CorruptDBError, Error, damage
from blobnet.db.drivers import atomic, leveldb_engine
from blobnet.db.drivers.base import Put, Reader, Record, Writer
from blobnet.db.drivers.files import File
from blobnet.db.drivers.leveldb_engine import EngineError, open_engine
from blobnet.db.drivers.local import LocalDriver
from blobnet.db.format import seal, wire

_TABLE = re.compile(r"\d{6,}\.(ldb|sst)")
_JOURNAL = re.compile(r"\d{6,}\.log|MANIFEST-\d{6,}")
_OTHER = re.compile(r"CURRENT|LOCK|LOG|LOG\.old|\d{6,}\.dbtmp")
_ONLY_LEVELDB_HAS = re.compile(r"CURRENT|LOCK|MANIFEST-\d{6,}|\d{6,}\.ldb")

_FOOTER_SIZE = 48
_JOURNAL_BLOCK = 1 << 15
_FRAGMENT = struct.Struct("<4xHB")
_UNFINISHED_FRAGMENTS = (2, 3)
# Snappy spends at least three bytes on each 64.
_MOST_EXPANSION = 22
_MISSING_TABLE = re.compile(r"missing files; e\.g\.: (\d+)")
# Only the private copy is written to, so these are faults of the temporary folder.
_CANNOT_WRITE = (errno.EDQUOT, errno.EFBIG, errno.ENOLCK, errno.ENOSPC, errno.EROFS)
_NOT_THE_DBS_FAULT = (errno.EACCES, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class LevelDB(LocalDriver):
    sorts_keys = True

    def open_writer(self, path: str, size_hint: int) -> Writer:
        _require_plyvel()
        return _Writer(path)

    def open_reader(self, path: str) -> Reader:
        _require_plyvel()
        return _Reader(path)

    def owns(self, names: Collection[str]) -> Collection[str]:
        if not any(map(_ONLY_LEVELDB_HAS.fullmatch, names)):
            return ()
        return [n for n in names if any(kind.fullmatch(n) for kind in (_TABLE, _JOURNAL, _OTHER))]


def _require_plyvel() -> None:
    module = leveldb_engine.PLYVEL
    if module not in sys.modules and importlib.util.find_spec(module) is None:
        package = module.replace("_", "-")
        raise Error(f"leveldb needs {package}. Run `pip install {package}`, or use minidb or lmdb.")


class _Writer(Writer):
    def __init__(self, path: str) -> None:
        self._path = path
        # Made here, since LevelDB would make it 0755 whatever the umask.
        os.makedirs(path, exist_ok=True)
        self._engine = open_engine(path, create=True)

    def write(self, records: Sequence[Put]) -> None:
        self._engine.put([(key, b"".join(parts)) for key, parts in records])

    def commit(self) -> None:
        self.close()
        # Opening turns the log into a table, so that no reader has to; and a cut table is noticed,
        # where a cut log only looks shorter.
        open_engine(self._path, create=False).close()
        # LevelDB makes its files 0644 at most. The folder's mode shows what the umask allows.
        mode = os.stat(self._path).st_mode & 0o666
        for entry in os.scandir(self._path):
            if entry.name.startswith("LOG"):
                os.unlink(entry)
            elif entry.stat().st_mode & 0o777 != mode and entry.stat().st_uid == os.geteuid():
                os.chmod(entry, mode)

    def close(self) -> None:
        self._engine.close()


class _Reader(Reader):
    """Opening a leveldb locks and rewrites it, so each process opens a private folder of links."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._files: dict[str, File] = {}
        self._unpinned: list[str] = []
        # A compaction that was abandoned leaves a partial table, which the manifest does not name.
        # So such a table is only withheld, and is damage if LevelDB then misses it.
        self._withheld: dict[str, CorruptDBError] = {}
        self.capacity = 0
        self._pin_files()
        try:
            self._private = _PrivateCopy(path, self._files, self._unpinned)
        except CorruptDBError as error:
            missing = _MISSING_TABLE.search(error.cause or "")
            raise self._withheld.get(missing[1] if missing else "", error) from None

    def _pin_files(self) -> None:
        """Open the files, so that they outlive a save that replaces the folder."""
        before = os.stat(self._path)
        names = sorted(os.listdir(self._path))
        spare_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
        for name in names:
            is_table = _TABLE.fullmatch(name)
            if not (is_table or _JOURNAL.fullmatch(name) or name == "CURRENT"):
                continue
            file = File(os.path.join(self._path, name))
            self.capacity += file.capacity * _MOST_EXPANSION
            if is_table and not _has_footer(file):
                self._withheld[name[:-4]] = file.damaged("its footer is cut or points outside it")
                file.close()
            elif is_table and len(self._files) >= spare_descriptors > 0:
                self._unpinned.append(name)
                file.close()
            else:
                self._files[name] = file
        if "CURRENT" not in self._files or not os.path.samestat(before, os.stat(self._path)):
            raise damage(self._path, "its file CURRENT is missing")
        # Any other manifest is one that a killed writer did not finish.
        manifest = os.fsdecode(self._files["CURRENT"].read(0, _JOURNAL_BLOCK)).strip()
        for name, file in self._files.items():
            if name == manifest or name.endswith(".log"):
                _check_last_fragment(file)

    def scan(self, position: bytes | None = None) -> Iterator[Record]:
        following: bytes | None = position or b""
        is_sealed = False
        while following is not None:
            if self._private.pid != os.getpid():
                self._private = _PrivateCopy(self._path, self._files, self._unpinned)
            records, following = self._private.read(following, verify=not is_sealed)
            # Seals cover every key and value, and the count. LevelDB's CRC of the same bytes, on
            # one thread, would double the time of a load.
            is_sealed = bool(records) and records[-1][1].startswith(seal.START)
            for key, value in records:
                yield Record(key, len(value), value)

    def close(self) -> None:
        self._private.close()
        for file in self._files.values():
            file.close()


class _PrivateCopy:
    def __init__(self, path: str, files: dict[str, File], unpinned: list[str]) -> None:
        self.pid = os.getpid()
        self._path = path
        self._lock = threading.Lock()
        cleanup = contextlib.ExitStack()
        self.close = weakref.finalize(self, _close_if_ours, cleanup, self.pid)
        try:
            self._make_folder(files, unpinned, cleanup)
            with self._finding_the_cause():
                descriptors = [file.descriptor for file in files.values()]
                self._engine = open_engine(self._folder, False, descriptors)
        except BaseException:
            self.close()
            raise
        cleanup.callback(self._engine.close)

    def _make_folder(
        self, files: dict[str, File], unpinned: list[str], cleanup: contextlib.ExitStack
    ) -> None:
        import tempfile

        links = {name: os.path.realpath(os.path.join(self._path, name)) for name in unpinned}
        links |= {n: f"/dev/fd/{file.descriptor}" for n, file in files.items() if _TABLE.match(n)}
        copies = {n: file.read(0, file.capacity) for n, file in files.items() if n not in links}
        self._temporary = os.environ.get("TMPDIR", "/tmp")
        try:
            self._temporary = tempfile.gettempdir()
            atomic.clear_dead_stages(self._temporary)
            self._folder = cleanup.enter_context(atomic.Stage(self._temporary)).path
            os.mkdir(self._folder, 0o700)
            for name, data in copies.items():
                with open(os.path.join(self._folder, name), "wb") as copy:
                    copy.write(data)
            for name, source in links.items():
                # LevelDB reads `.sst` but writes only `.ldb`, so it can never write through a link.
                os.symlink(source, os.path.join(self._folder, f"{name[:-4]}.sst"))
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise
            raise self._unusable(error.strerror) from None

    def read(self, start: bytes, verify: bool) -> tuple[list[tuple[bytes, bytes]], bytes | None]:
        with self._lock, self._finding_the_cause():
            return self._engine.read(start, verify)

    @contextlib.contextmanager
    def _finding_the_cause(self) -> Iterator[None]:
        try:
            yield
        except EngineError as error:
            report = str(error).replace(self._folder + "/", "")
            for cause in map(os.strerror, _CANNOT_WRITE):
                if cause in report:
                    raise self._unusable(cause) from None
            if any(os.strerror(code) in report for code in _NOT_THE_DBS_FAULT):
                raise
            if not os.path.exists(os.path.join(self._folder, "CURRENT")):
                raise self._unusable("the copy has been removed") from None
            raise damage(self._path, f"leveldb reports {report!r}") from None

    def _unusable(self, cause: str | None) -> Error:
        return Error(
            f"Cannot read {self._path}: a leveldb is read through a small copy in the temporary "
            f"folder, and {self._temporary} cannot hold it ({cause}). "
            "Make room there, or set TMPDIR to a folder that can be written to."
        )


def _close_if_ours(cleanup: contextlib.ExitStack, pid: int) -> None:
    if os.getpid() == pid:
        cleanup.close()


def _has_footer(table: File) -> bool:
    """No checksum covers a table's footer, and LevelDB aborts on a block too big to allocate."""
    footer = table.read(max(0, table.capacity - _FOOTER_SIZE), _FOOTER_SIZE)
    at = 0
    for _ in ("meta index", "index"):
        try:
            offset, at = wire.read_varint(footer, at)
            size, at = wire.read_varint(footer, at)
        except wire.MalformedError:
            return False
        if offset + size > table.capacity - _FOOTER_SIZE:
            return False
    return True


def _check_last_fragment(journal: File) -> None:
    """LevelDB takes a cut log for a crash in mid-write, and drops the record without a word."""
    start = max(0, journal.capacity - 1) // _JOURNAL_BLOCK * _JOURNAL_BLOCK
    block = journal.read(start, _JOURNAL_BLOCK)
    at = kind = 0
    while at + _FRAGMENT.size <= len(block):
        size, kind = _FRAGMENT.unpack_from(block, at)
        at += _FRAGMENT.size + size
    is_padding = _JOURNAL_BLOCK - _FRAGMENT.size < at <= len(block)
    is_cut = (at != len(block) and not is_padding) or kind in _UNFINISHED_FRAGMENTS
    # One that has grown is in a live writer's hands, and whole up to its last record.
    if is_cut and os.fstat(journal.descriptor).st_size <= journal.capacity:
        raise journal.damaged("it ends in the middle of a record")
