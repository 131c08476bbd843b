"""What can cheaply be seen of a location, and the signs by which a format is told from that."""

import contextlib
import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Self, TypeAlias

from blobnet.db import locations
from blobnet.db.format import seal

START = 1 << 12
# Far enough to meet the next header after a chunk whose own is lost.
_SEARCHED = 1 << 24
_MOST_MEMBERS, _MOST_FOLDERS = 1 << 12, 64
_FRAME, _LONGEST_KEY = 8, 511
# A seal, or the type that Caffe2 gives a blob.
_TRACE = re.compile(rb"%b|\x12(\x06Tensor|\x09TensorCPU|\x0bstd::string)" % seal.MAGIC)
# No key has a NUL, and the header of an archive that holds a db has many.
_SEAL_AFTER_A_KEY = re.compile(rb"(?s).{8}[^\0]{1,511}?" + re.escape(seal.START))


class Specimen:
    """A file, a folder or an open db. Nothing is read until a sign asks for it.

    Args:
        read: Gives a file's bytes by offset and size, if they are not those at the path.
        records: The first few keys of a db, each with the start of its value.
    """

    def __init__(
        self,
        location: str,
        read: Callable[[int, int], bytes] | None = None,
        records: Sequence[tuple[bytes, bytes]] = (),
    ) -> None:
        self.location, self.records = location, records
        self.name = os.path.basename(location.rstrip("/")).lower()
        self.is_on_disk = read is None and not locations.scheme(location)
        self.is_file = read is not None or (self.is_on_disk and os.path.isfile(location))
        self._read = read or self._read_from_disk

    @classmethod
    def of_bytes(cls, data: bytes, name: str) -> Self:
        return cls(name, lambda offset, size: data[offset : offset + size])

    def _read_from_disk(self, offset: int, size: int) -> bytes:
        with open(self.location, "rb") as file:
            return os.pread(file.fileno(), size, offset)

    @functools.cached_property
    def start(self) -> bytes:
        return self._read(0, START) if self.is_file else b""

    @functools.cached_property
    def members(self) -> list[str]:
        """A folder's names, and those in its own folders, which end in a slash."""
        names = sorted(_names_in(self.location)) if self.is_on_disk else []
        folders = [name for name in names if name.endswith("/")][:_MOST_FOLDERS]
        return names + [
            folder + name
            for folder in folders
            for name in _names_in(os.path.join(self.location, folder))
        ]

    @functools.cached_property
    def zipped(self) -> list[str]:
        """The names in a zip, if its directory is whole."""
        if self.is_on_disk and self.start.startswith(b"PK"):
            import zipfile

            failures = zipfile.BadZipFile, OSError, RuntimeError, ValueError
            with contextlib.suppress(*failures), zipfile.ZipFile(self.location) as archive:
                return archive.namelist()
        return []

    def member(self, name: str) -> "Specimen":
        return Specimen(os.path.join(self.location, name))

    @property
    def starts_with_a_blob(self) -> bool:
        """Either the first frame or the first seal is enough, so that damage to one hides no db."""
        key_size, size = _frame_of(self.start)
        value = self.start[_FRAME + key_size :]
        is_framed = min(key_size, size) > 0 and (seal.is_marked(value) or value[:1] == b"\n")
        return is_framed or bool(_SEAL_AFTER_A_KEY.match(self.start))

    @property
    def may_be_a_cut_db(self) -> bool:
        """Tell whether the file could be a minidb that ends before its first seal does."""
        key_size, size = _frame_of(self.start)
        is_short = len(self.start) < _FRAME + key_size + seal.SIZE
        is_framed = key_size <= _LONGEST_KEY and (size > 0 or len(self.start) <= _FRAME)
        return self.is_file and is_short and is_framed

    @property
    def has_traces_of_a_db(self) -> bool:
        """Zeros count, since they are what a crash leaves in place of bytes."""
        if not self.is_file:
            return False
        return not any(self.start[:512]) or has_traces(self._read(0, _SEARCHED))


def has_traces(data: bytes) -> bool:
    return bool(_TRACE.search(data))


def _frame_of(start: bytes) -> tuple[int, int]:
    return int.from_bytes(start[:4], "little"), int.from_bytes(start[4:_FRAME], "little")


def _names_in(folder: str) -> Iterator[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in itertools.islice(entries, _MOST_MEMBERS):
            yield entry.name + "/" * entry.is_dir()


Sign: TypeAlias = Callable[[Specimen], bool]


@dataclasses.dataclass(frozen=True)
class File:
    """A file that starts so, and whose name, in lower case, is such."""

    start: bytes = b""
    name: str = ".*"

    def __call__(self, specimen: Specimen) -> bool:
        is_named = specimen.is_file and re.fullmatch(self.name, specimen.name, re.DOTALL)
        return bool(is_named and re.match(self.start, specimen.start, re.DOTALL))


@dataclasses.dataclass(frozen=True)
class Folder:
    """A folder with such a member."""

    member: str

    def __call__(self, specimen: Specimen) -> bool:
        return any(re.fullmatch(self.member, name) for name in specimen.members)


@dataclasses.dataclass(frozen=True)
class Zip:
    """A zip with such a member."""

    member: str

    def __call__(self, specimen: Specimen) -> bool:
        return any(re.fullmatch(self.member, name) for name in specimen.zipped)


@dataclasses.dataclass(frozen=True)
class Records:
    """A db whose values all start so."""

    start: bytes = b""

    def __call__(self, specimen: Specimen) -> bool:
        values = [value for _, value in specimen.records]
        return bool(values) and all(re.match(self.start, value, re.DOTALL) for value in values)
