"""The one load path: a single pass that checks every header, while threads fill the arrays."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from blobnet.db import drivers, dtypes, threads
from blobnet.db.drivers import strangers
from blobnet.db.drivers.base import Buffer, Reader, Record
from blobnet.db.dtypes import Tensor
from blobnet.db.errors import CorruptDBError, Error, damage
from blobnet.db.format.seal import checksum
from blobnet.db.format.wire import MalformedError
from blobnet.db.records import codecs, headers
from blobnet.db.records.encodings import RAW
from blobnet.db.records.headers import Chunk
from blobnet.db.records.scanning import Batch, Entry, Scan

# A payload this small is decoded on the spot, since handing it to a thread would take longer.
_SMALL = 1 << 16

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


def _parse(header: bytes, payload_size: int) -> Chunk | str:
    return headers.parse_blob(memoryview(header), payload_size)[0]


class Room(NamedTuple):
    """An array that a tensor is read into, and the flat positions in it that have to be filled."""

    array: Tensor
    span: range


@dataclasses.dataclass
class Loaded:
    blobs: dict[str, Any] = dataclasses.field(default_factory=dict)
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    # The names of the blobs that were not wanted, and of those that were saved on a GPU.
    others: set[str] = dataclasses.field(default_factory=set)
    on_devices: set[str] = dataclasses.field(default_factory=set)
    sealed: bool = True
    is_empty: bool = False

    def sources_of_aliases(self, wanted: Callable[[str], bool] | None) -> set[str]:
        aliases = self.notes.get("aliases", {})
        return {stored for alias, stored in aliases.items() if wanted is None or wanted(alias)}

    def apply_notes(self, wanted: Callable[[str], bool] | None) -> None:
        if self.notes.get("placeholder"):
            self.blobs.clear()
            self.others.clear()
        for alias, stored in self.notes.get("aliases", {}).items():
            if stored in self.blobs:
                self.blobs[alias] = self.blobs[stored]
            else:
                self.others.add(alias)
        if wanted is not None:
            self.blobs = {name: blob for name, blob in self.blobs.items() if wanted(name)}
        if "order" in self.notes:
            ordered = {name: None for name in self.notes["order"] if name in self.blobs}
            self.blobs = ordered | self.blobs


class Load(Loaded):
    """Reads blobs from an open db, or raises. Nothing is handed over until all has been checked.

    Args:
        wanted: Tells by its stored name whether a blob is to be read. All are, without it.
        keep: If false, tensors are checked and dropped, leaving stand-ins that take no memory.
        start: The reader's position before which records are only checked.
        enough: For a db without seals, the pass ends once this many blobs are whole, as in Caffe2.
        rooms: Where some of the tensors go, in place of new arrays.
        is_excerpt: The reader gives only some of a db's records, so they are not counted.
    """

    def __init__(
        self,
        reader: Reader,
        location: str,
        wanted: Callable[[str], bool] | None = None,
        *,
        keep: bool = True,
        start: bytes | None = None,
        enough: int | None = None,
        rooms: Mapping[str, Room] = {},
        is_excerpt: bool = False,
    ) -> None:
        super().__init__()
        self.last_used: Record | None = None
        self._reader, self._location, self._rooms = reader, location, rooms
        self._wanted, self._keep, self._start, self._enough = wanted, keep, start, enough
        self._scan = Scan(reader, location)
        # A model's layers repeat a few shapes, and parsing holds up every thread.
        self._parse = functools.lru_cache(1024)(_parse)
        self._kinds: dict[bytes, _Kind] = {}
        self._chunks: dict[str, list[Chunk]] = {}
        self._missing: dict[str, int] = {}
        self._unclaimed = reader.capacity

        with drivers.explaining("read", location):
            try:
                if wanted is not None:
                    self.notes = read_notes(reader, location) or {}
                self._aliased = self.sources_of_aliases(wanted)
                threads.run(self._tasks(), remote=reader.is_remote)
            except Error:
                if not (self._scan.sealed or is_excerpt):
                    strangers.refuse_contents(location, reader)
                raise
            if self._scan.sealed is False and not (self.blobs or is_excerpt):
                strangers.refuse_contents(location, reader)
        for name, chunks in self._chunks.items():
            self._check_coverage(name, chunks)
        if not is_excerpt:
            self._scan.check_count()
        self.sealed = bool(self._scan.sealed)
        self.is_empty = self._scan.sealed is None
        self.notes = self._scan.notes or {}
        self.apply_notes(wanted)

    def _tasks(self) -> Iterator[Callable[[], None]]:
        for entry in itertools.chain.from_iterable(map(self._unusual, self._scan.batches())):
            record, name, header, _, _ = entry
            if not self._is_wanted(record, name):
                self.others.add(name)
                continue
            self.last_used = record
            with self._blaming(name):
                task = self._admit(entry)
            if task is not None and record.size <= _SMALL:
                task()
            elif task is not None:
                yield task
            if not header and len(self.blobs) == self._enough and not self._missing:
                return

    def _unusual(self, batch: Iterable[Entry]) -> Iterator[Entry]:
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
        payloads = [bytearray(head[at:]) for head, at in zip(heads, batch.starts, strict=True)]
        if (
            tuple(map(len, payloads)) != sizes
            or sum(totals) != sum(batch.starts) + sum(sizes)
            or tuple(map(checksum, payloads)) != batch.digests
        ):
            return False
        make: Callable[..., Tensor] = np.ndarray
        arrays = dict(zip(batch.names, map(make, shapes, types, payloads), strict=True))
        if len(arrays) < len(payloads) or not self.blobs.keys().isdisjoint(arrays):
            return False
        self.blobs |= arrays
        self.last_used = batch.records[-1]
        return True

    def _is_wanted(self, record: Record, name: str) -> bool:
        if self._start is not None and self._reader.position(record) == self._start:
            self._start = None
        is_asked_for = self._wanted is None or self._wanted(name) or name in self._aliased
        return self._start is None and is_asked_for

    def _admit(self, entry: Entry) -> Callable[[], None] | None:
        """Make room for a record's blob, and give the work that fills it."""
        record, name, header, at, digest = entry
        payload: Buffer | None = None
        if header is None:
            found, payload = headers.parse_blob(memoryview(self._reader.value(record)))
        else:
            found = self._parse(header, record.size - at)
        if name in self.blobs and not (isinstance(found, Chunk) and name in self._missing):
            raise MalformedError("it is there twice")
        if isinstance(found, str):
            content = self._checked_payload(record, at, digest) if payload is None else payload
            self.blobs[name] = codecs.decode(found, bytes(content))
            return None
        out = self._room_for(name, found)
        if (room := self._rooms.get(name)) and not (
            found.begin < room.span.stop and room.span.start < found.end
        ):
            return None
        is_usual = name not in self._chunks and self._keep and not self._rooms
        if header and is_usual and found.encoding is RAW and record.size <= _SMALL:
            self._kinds[header] = record.size - at, found.shape, found.dtype
        return functools.partial(self._fill, entry, found, payload, out)

    def _room_for(self, name: str, chunk: Chunk) -> Tensor | None:
        size = math.prod(chunk.shape)
        if name not in self.blobs:
            room = self._rooms.get(name)
            self.blobs[name] = self._allocate(chunk, size) if room is None else room.array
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
        return array.reshape(-1)[chunk.begin : chunk.end] if self._keep else None

    def _allocate(self, chunk: Chunk, size: int) -> Tensor:
        claim = functools.partial(dtypes.describe_tensor, chunk.dtype, chunk.shape)
        self._unclaimed -= chunk.encoding.sizes(size, chunk.dtype)[0]
        if self._unclaimed < 0:
            raise MalformedError(f"the db is too small to hold all of {claim()}")
        try:
            if self._keep:
                return np.empty(chunk.shape, chunk.dtype)
            return np.broadcast_to(np.empty((), chunk.dtype), chunk.shape)
        except ValueError:
            raise MalformedError(f"no array can be {claim()}") from None

    def _fill(self, entry: Entry, chunk: Chunk, payload: Buffer | None, out: Tensor | None) -> None:
        record, name, _, at, digest = entry
        with self._blaming(name):
            if out is None:
                out = np.empty(chunk.end - chunk.begin, chunk.dtype)
            if payload is None and chunk.encoding is RAW and len(record.head) < record.size:
                # Straight into the array, and hashed while it is still in the cache.
                self._checked_payload(record, at, digest, out.view(np.uint8).data)
                return
            if payload is None:
                payload = self._checked_payload(record, at, digest)
            chunk.encoding.decode(payload, out)

    def _checked_payload(
        self, record: Record, at: int, digest: int, into: memoryview | None = None
    ) -> memoryview:
        if len(record.head) == record.size:
            payload = memoryview(record.head)[at:]
        else:
            payload = np.empty(record.size - at, np.uint8).data if into is None else into
            self._reader.read_into(record, at, payload)
        if checksum(payload) != digest:
            raise MalformedError("its data does not match its checksum")
        return payload

    def _check_coverage(self, name: str, chunks: list[Chunk]) -> None:
        """A repeated chunk must not hide a missing one."""
        size, reached = math.prod(chunks[0].shape), 0
        for begin, end in [*sorted((chunk.begin, chunk.end) for chunk in chunks), (size, size)]:
            if begin != reached:
                fault = "are missing" if begin > reached else "are there twice"
                low, high = sorted((reached, begin))
                raise damage(self._location, f"its elements {low} to {high} {fault}", name)
            reached = end

    @contextlib.contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except MalformedError as error:
            raise damage(self._location, str(error), name) from None
        except CorruptDBError:
            raise
        except (Error, MemoryError) as error:
            cause = str(error).removesuffix(".") or "there is not enough memory"
            raise Error(f"Cannot load blob {name!r} from {self._location}: {cause}.") from error
