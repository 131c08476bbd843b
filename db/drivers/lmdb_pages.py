"""Reads an lmdb by walking its pages with `pread`.

The library maps the file and trusts it, so a cut or a flipped bit kills the process; the only
sure guard is this same walk. Reading by it also needs no lock, allows any number of opens in a
process, survives `fork`, and puts large values straight into their arrays.

A writer does not know of such a reader, and in time reuses its pages. The pages of transaction N
are freed by N + 1 at the soonest, and reused by N + 3. By then N + 2 has overwritten N's meta page,
so whatever was read is right if that page is still the same afterwards.
"""

import bisect
import contextlib
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from blobnet.base.errors import Error
from blobnet.db.drivers.base import Record
from blobnet.db.drivers.files import File, FileReader

_MAGIC = 0xBEEFC0DE
_BRANCH, _LEAF, _OVERFLOW = 1, 2, 4
_VALUE_IS_ELSEWHERE, _VALUE_IS_A_DATABASE = 1, 2
_DATABASE_SIZE = 48
_DEEPEST = 32

# A page header starts with the page's number, and ends with its flags and where its index ends.
_NUMBER = struct.Struct("<Q")
_HEADER_END = struct.Struct("<2xHH2x")
# The value's size (or the low bits of a child's number), flags (or its high bits), the key's size.
_NODE = struct.Struct("<IHH")
_META = struct.Struct("<II16xI44x4xHH24xQQQQ")


class _Meta(NamedTuple):
    magic: int
    version: int
    page_size: int
    flags: int
    depth: int
    entries: int
    root: int
    last_page: int
    transaction: int


class _Format(NamedTuple):
    version: int
    header_size: int
    # Where a page's offsets count from, and the multiple to which its keys are padded.
    base: int
    key_padding: int


_LMDB_0_9, _LMDB_1_0 = _Format(1, 16, 0, 1), _Format(3, 24, 24, 2)


class _Node(NamedTuple):
    key: bytes
    size: int
    flags: int
    data_at: int


class OvertakenError(Error):
    """A writer may have reused the pages that a reader needs."""


def is_data_file(path: str) -> bool:
    with contextlib.closing(File(path)) as file:
        start = file.read(0, _LMDB_1_0.header_size + _META.size)
    return start.startswith(_NUMBER.pack(0)) and any(
        start.startswith(_MAGIC.to_bytes(4, "little"), each.header_size)
        for each in (_LMDB_0_9, _LMDB_1_0)
    )


class PageReader(FileReader):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        for self._format in (_LMDB_0_9, _LMDB_1_0):
            if first := self._meta_at(0):
                break
        second = first and self._meta_at(first.page_size)
        if not first or not second or first.page_size != second.page_size:
            raise self.damaged("its first two pages are cut, or are not lmdb's")
        self._meta = second if second.transaction >= first.transaction else first
        self._meta_place = first.page_size * (self._meta is second) + self._format.header_size
        self._meta_bytes = self.read(self._meta_place, _META.size)
        if self._meta_at(self._meta_place - self._format.header_size) != self._meta:
            raise self._overtaken()
        # Measured again, since a commit may have come between the opening and the meta pages.
        self.capacity = os.fstat(self.descriptor).st_size
        if first.flags == second.flags != 0:
            raise self._unsupported("has duplicate, integer or reversed keys")
        if self._meta.flags or self._meta.depth > _DEEPEST:
            raise self.damaged("its main database is not a plain one of keys and values")
        if self._meta.last_page < 2 and self.capacity > 2 * first.page_size:
            raise self.damaged("it has pages that no transaction wrote")

    def _meta_at(self, offset: int) -> _Meta | None:
        data = self.read(offset + self._format.header_size, _META.size)
        meta = _Meta(*_META.unpack(data)) if len(data) == _META.size else None
        if meta is None or (meta.magic, meta.version) != (_MAGIC, self._format.version):
            return None
        return meta if meta.page_size.bit_count() == 1 and 256 <= meta.page_size <= 65536 else None

    def _overtaken(self) -> OvertakenError:
        return OvertakenError(
            f"Cannot read {self.path}: the lmdb has changed since it was opened, as a writer is at "
            "work on it. Open it again when the writer has finished, or read a copy."
        )

    def _unsupported(self, feature: str) -> Error:
        return Error(
            f"Cannot read {self.path}: the lmdb {feature}, which blobnet does not read. "
            "Copy its records to the main database of a plain lmdb."
        )

    def _check_unchanged(self) -> None:
        if os.pread(self.descriptor, _META.size, self._meta_place) != self._meta_bytes:
            raise self._overtaken()

    def read_into(self, record: Record, offset: int, buffer: memoryview) -> None:
        try:
            super().read_into(record, offset, buffer)
        finally:
            self._check_unchanged()

    def scan(self, position: bytes | None = None) -> Iterator[Record]:
        meta, count, previous = self._meta, 0, b""
        for record in self._descend(meta.root, meta.depth, position) if meta.depth else ():
            # This also ends a walk that damage has sent round the same pages again.
            if record.key <= previous:
                raise self.damaged("its keys are out of order", record.key)
            count, previous = count + 1, record.key
            yield record
        if position is None and count != meta.entries:
            raise self.damaged(f"it holds {count} of its {meta.entries} records")

    def _descend(self, number: int, depth: int, start: bytes | None) -> Iterator[Record]:
        page = self._page(number, _BRANCH if depth > 1 else _LEAF)
        nodes = self._nodes(number, page)
        keys = [node.key for node in nodes]
        if depth == 1:
            yield from self._leaf(number, page, nodes[bisect.bisect_left(keys, start or b"") :])
            return
        # A branch's first key is a placeholder, below every other.
        for node in nodes[bisect.bisect_right(keys, start or b"", 1) - 1 :]:
            yield from self._descend(node.size | node.flags << 32, depth - 1, start)
            start = None

    def _leaf(self, number: int, page: bytes, nodes: list[_Node]) -> Iterator[Record]:
        """One check serves the first pages of all its values. Those before any fault are given."""
        records, fault = [], None
        try:
            for node in nodes:
                records.append(self._record(number, page, node))
        except (Error, OSError) as error:
            fault = error
        self._check_unchanged()
        yield from records
        if fault is not None:
            raise fault

    def _page(self, number: int, kind: int, pages: int = 1) -> bytes:
        size, header_size = self._meta.page_size, self._format.header_size
        page = self.read(number * size, pages * size) if number < self.capacity // size else b""
        if kind != _OVERFLOW:
            self._check_unchanged()
        if len(page) < size:
            raise self.damaged(f"page {number} lies past the end of the file")
        flags, _ = _HEADER_END.unpack_from(page, header_size - _HEADER_END.size)
        if _NUMBER.unpack_from(page)[0] != number or flags & (_BRANCH | _LEAF | _OVERFLOW) != kind:
            raise self.damaged(f"page {number} is not the page that should be there")
        return page

    def _nodes(self, number: int, page: bytes) -> list[_Node]:
        _, header_size, base, padding = self._format
        _, index_end = _HEADER_END.unpack_from(page, header_size - _HEADER_END.size)
        nodes = []
        try:
            count = (base + index_end - header_size) // 2
            for offset in struct.unpack_from(f"<{count}H", page, header_size):
                size, flags, key_size = _NODE.unpack_from(page, base + offset)
                key_at = base + offset + _NODE.size
                key = page[key_at : key_at + key_size]
                nodes.append(_Node(key, size, flags, key_at + key_size + -key_size % padding))
        except struct.error:
            nodes = []
        if not nodes:
            raise self.damaged(f"the index of page {number} is wrong")
        return nodes

    def _record(self, number: int, page: bytes, node: _Node) -> Record:
        key, size, flags, at = node
        if flags == 0 and at + size <= len(page):
            return Record(key, size, page[at : at + size], number * len(page) + at)
        if (flags, size) == (_VALUE_IS_A_DATABASE, _DATABASE_SIZE):
            raise self._unsupported(f"holds a named database, {key!r:.80}")
        if flags != _VALUE_IS_ELSEWHERE or at + _NUMBER.size > len(page):
            raise self.damaged(f"a record in page {number} is not a plain key and value", key)
        (first,) = _NUMBER.unpack_from(page, at)
        header_size = self._format.header_size
        place = first * len(page) + header_size
        if place + size > self.capacity:
            raise self.damaged("its value lies past the end of the file", key)
        # A value that only just spills over is read now, which spares a later read and its check.
        start = self._page(first, _OVERFLOW, 2 if header_size + size <= 2 * len(page) else 1)
        return Record(key, size, start[header_size : header_size + size], place)
