"""Loads a db in a single pass, which checks every header, while threads fill the arrays."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from blobnet.base import dtypes, threads
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import CorruptDBError, Error, damage
from blobnet.db import drivers
from blobnet.db.drivers import foreign_files
from blobnet.db.drivers.base import Buffer, Reader, Record
from blobnet.db.format.seal import checksum
from blobnet.db.format.wire import MalformedError
from blobnet.db.records import codecs, headers, payloads
from blobnet.db.records.encodings import RAW
from blobnet.db.records.headers import Chunk
from blobnet.db.records.inventory import Loaded, with_sources
from blobnet.db.records.scanner import Batch, Scan, ScannedRecord

# What the header of a small raw tensor says: the size of the payload, the shape and the type.
_Kind: TypeAlias = tuple[int, tuple[int, ...], dtypes.DType]


def read_notes(reader: Reader, location: str) -> dict[str, Any] | None:
    """Give a db's notes, reading only as far as record 0; or None if it has no records."""
    scan = Scan(reader, location)
    with drivers.explaining("read", location):
        for _ in scan:
            if scan.notes is not None or not scan.sealed:
                return scan.notes or {}
    scan.check_count()
    return None


def no_records(location: str) -> CorruptDBError:
    return damage(location, "it holds no records, which is what a crash leaves behind")


# A model's layers repeat a few shapes, and parsing holds up every thread.
@functools.lru_cache(4096)
def parse_sealed(header: bytes, payload_size: int) -> Chunk | str:
    return headers.parse_blob(memoryview(header), payload_size)[0]


class Load(Loaded):
    """Reads blobs from an open db, or raises. Nothing is handed over until all has been checked.

    Args:
        wanted: Tells by its stored name whether a blob is to be read. All are, without it.
        start: The reader's position before which records are only checked.
        enough: For a db without seals, the pass ends once this many blobs are whole, as in Caffe2.
    """

    def __init__(
        self,
        reader: Reader,
        location: str,
        wanted: Callable[[str], bool] | None = None,
        *,
        start: bytes | None = None,
        enough: int | None = None,
    ) -> None:
        super().__init__()
        self.last_used: Record | None = None
        self._reader, self._location, self._start, self._enough = reader, location, start, enough
        self._scan = Scan(reader, location)
        self._kinds: dict[bytes, _Kind] = {}
        self._chunks: dict[str, list[Chunk]] = {}
        self._missing: dict[str, int] = {}
        self._unclaimed = reader.capacity

        with drivers.explaining("read", location):
            try:
                aliases = ((wanted and read_notes(reader, location)) or {}).get("aliases", {})
                self._wanted = wanted and with_sources(wanted, aliases)
                threads.run(self._tasks(), remote=reader.is_remote)
            except Error:
                if not self._scan.sealed:
                    foreign_files.refuse_contents(location, reader)
                raise
            if self._scan.sealed is False and not self.blobs:
                foreign_files.refuse_contents(location, reader)
        for name, chunks in self._chunks.items():
            with payloads.blaming(location, name):
                payloads.check_coverage(chunks)
        self._scan.check_count()
        self.sealed, self.is_empty = bool(self._scan.sealed), self._scan.sealed is None
        self.notes = self._scan.notes or {}
        if self.notes.get("placeholder"):
            self.blobs, self.others = {}, set()
        self.add_aliases(self.notes.get("aliases", {}), wanted)
        if "order" in self.notes:
            ordered = {name: None for name in self.notes["order"] if name in self.blobs}
            self.blobs = ordered | self.blobs

    def _tasks(self) -> Iterator[Callable[[], None]]:
        for entry in itertools.chain.from_iterable(map(self._unusual, self._scan.batches())):
            record, name, header, _, _ = entry
            if not self._is_wanted(record, name):
                self.others.add(name)
                continue
            self.last_used = record
            with payloads.blaming(self._location, name):
                task = self._admit(entry)
            if task is not None and record.size <= payloads.SMALL:
                task()
            elif task is not None:
                yield task
            if not header and len(self.blobs) == self._enough and not self._missing:
                return

    def _unusual(self, batch: Iterable[ScannedRecord]) -> Iterator[ScannedRecord]:
        """Take the small tensors whose header has been seen before, and give the other entries."""
        if not (isinstance(batch, Batch) and self._kinds and self._start is None):
            yield from batch
            return
        kinds = list(map(self._kinds.get, batch.headers))
        if self._wanted is not None:
            wanted = map(self._wanted, batch.names)
            kinds = [kind if is_in else None for kind, is_in in zip(kinds, wanted, strict=True)]
        start = 0
        for are_known, alike in itertools.groupby(kinds, bool):
            known: list[Any] = list(alike)
            stretch = batch[start : (start := start + len(known))]
            if not (are_known and self._take_small(stretch, known)):
                yield from stretch

    def _take_small(self, batch: Batch, kinds: list[_Kind]) -> bool:
        """Take all of the batch, or none: what is amiss is put into words one record at a time."""
        sizes, shapes, types = zip(*kinds, strict=True)
        _, totals, heads, _ = zip(*batch.records, strict=True)
        values = [bytearray(head[at:]) for head, at in zip(heads, batch.starts, strict=True)]
        if (
            tuple(map(len, values)) != sizes
            or sum(totals) != sum(batch.starts) + sum(sizes)
            or tuple(map(checksum, values)) != batch.digests
        ):
            return False
        make: Callable[..., Tensor] = np.ndarray
        arrays = dict(zip(batch.names, map(make, shapes, types, values), strict=True))
        if len(arrays) < len(values) or not self.blobs.keys().isdisjoint(arrays):
            return False
        self.blobs |= arrays
        self.last_used = batch.records[-1]
        return True

    def _is_wanted(self, record: Record, name: str) -> bool:
        if self._start is not None and self._reader.position(record) == self._start:
            self._start = None
        return self._start is None and (self._wanted is None or self._wanted(name))

    def _admit(self, entry: ScannedRecord) -> Callable[[], None] | None:
        """Make room for a record's blob, and give the work that fills it."""
        record, name, header, at, _ = entry
        payload: Buffer | None = None
        if header is None:
            found, payload = headers.parse_blob(memoryview(self._reader.value(record)))
        else:
            found = parse_sealed(header, record.size - at)
        if name in self.blobs and not (isinstance(found, Chunk) and name in self._missing):
            raise MalformedError("it is there twice")
        if isinstance(found, str):
            content = payloads.checked(self._reader, entry) if payload is None else payload
            self.blobs[name] = codecs.decode(found, bytes(content))
            return None
        out = self._room_for(name, found)
        is_usual = name not in self._chunks
        if header and is_usual and found.encoding is RAW and record.size <= payloads.SMALL:
            self._kinds[header] = record.size - at, found.shape, found.dtype
        return functools.partial(self._fill, entry, found, payload, out)

    def _room_for(self, name: str, chunk: Chunk) -> Tensor:
        size = math.prod(chunk.shape)
        if name not in self.blobs:
            self.blobs[name] = self._allocate(chunk, size)
            if chunk.end - chunk.begin < size:
                self._chunks[name], self._missing[name] = [], size
        array: Tensor = self.blobs[name]
        if (array.dtype, array.shape) != (chunk.dtype, chunk.shape):
            raise MalformedError("its chunks disagree on its type or shape")
        if name in self._chunks:
            self._chunks[name].append(chunk)
            self._missing[name] -= chunk.end - chunk.begin
            if self._missing[name] == 0:
                del self._missing[name]
        if chunk.device_type:
            self.on_devices.add(name)
        return array.reshape(-1)[chunk.begin : chunk.end]

    def _allocate(self, chunk: Chunk, size: int) -> Tensor:
        claim = functools.partial(dtypes.describe_tensor, chunk.dtype, chunk.shape)
        self._unclaimed -= chunk.encoding.sizes(size, chunk.dtype)[0]
        if self._unclaimed < 0:
            raise MalformedError(f"the db is too small to hold all of {claim()}")
        if not size:
            payloads.stand_in(chunk)
        return np.empty(chunk.shape, chunk.dtype)

    def _fill(
        self, entry: ScannedRecord, chunk: Chunk, payload: Buffer | None, out: Tensor
    ) -> None:
        with payloads.blaming(self._location, entry[1]):
            payloads.fill(self._reader, entry, chunk, payload, out)
