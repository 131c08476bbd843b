"""Shows the table of formats what a driver has found, when that is no sealed db."""

import contextlib
import itertools
import os
from typing import cast

from blobnet.base.errors import CorruptDBError
from blobnet.db.drivers.base import Driver, Reader, Record
from blobnet.db.drivers.local import LocalDriver
from blobnet.db.drivers.minidb import MiniReader
from blobnet.db.drivers.objects.reader import IndexedReader
from blobnet.db.foreign import refusals, specimen
from blobnet.db.foreign.specimen import Specimen
from blobnet.db.format import keys, seal

_SAMPLED = 64


def refuse_location(location: str) -> None:
    """For what no driver recognises."""
    refusals.refuse(Specimen(location))


def refuse_unfetched(location: str, driver: Driver) -> None:
    """For a db that cannot be opened. Only its own files count, so that no other hides damage."""
    if isinstance(driver, LocalDriver) and os.path.isdir(location):
        refusals.refuse_stand_ins(Specimen(location), sorted(driver.owns(os.listdir(location))))


def refuse_impostor(location: str, reader: Reader) -> None:
    """For an open db. A minidb has no header, so many a large file passes for one."""
    is_bare = isinstance(reader, MiniReader) and not isinstance(reader, IndexedReader)
    if is_bare and not Specimen(location, cast(MiniReader, reader).read).starts_with_a_blob:
        refuse_contents(location, reader)


def refuse_contents(location: str, reader: Reader) -> None:
    """For an open db in which no seal was found: it may be a dataset, or no db at all."""
    if not isinstance(reader, MiniReader):
        if rows := _rows_of(reader):
            refusals.refuse(Specimen(location, records=rows))
    elif reader.path != location:
        # This is the manifest of a folder of shards, which can be nothing else.
        refusals.refuse_stand_ins(Specimen(reader.path, reader.read))
    else:
        # A foreign file's first bytes can claim a key of gigabytes, which a scan would read.
        is_framed = 0 < int.from_bytes(reader.read(0, 4), "little") < specimen.START
        read = None if os.path.isfile(location) else reader.read
        refusals.refuse(Specimen(location, read, _rows_of(reader) if is_framed else ()))


def _rows_of(reader: Reader) -> list[tuple[bytes, bytes]]:
    """Give the first records, unless any is damaged or looks in any way like a blob's."""
    rows = []
    with contextlib.suppress(CorruptDBError):
        for record in itertools.islice(reader.scan(), _SAMPLED):
            start = _start_of(reader, record)
            if _is_like_a_blob(record.key, start):
                return []
            rows.append((record.key, start))
        return rows
    return []


def _is_like_a_blob(key: bytes, start: bytes) -> bool:
    is_named_twice = start.startswith(b"\n") and start.startswith(key + b"\x12", 2)
    is_chunk = key.rstrip(b"0123456789").endswith(keys.SEPARATOR)
    is_cut_seal = bool(start) and seal.START.startswith(start)
    return is_named_twice or is_chunk or is_cut_seal or specimen.has_traces(key + start)


def _start_of(reader: Reader, record: Record) -> bytes:
    size = min(record.size, specimen.START)
    if len(record.head) >= size:
        return bytes(record.head[:size])
    reader.read_into(record, 0, start := memoryview(bytearray(size)))
    return bytes(start)
