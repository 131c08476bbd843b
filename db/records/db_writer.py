"""The one save path: blobs are cut into chunks, sealed on several threads, and written in order."""

import functools
import itertools
import json
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from blobnet.base import dtypes, threads
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error, UnexpectedNaNError
from blobnet.db import drivers
from blobnet.db.drivers.base import Buffer, Put, Writer
from blobnet.db.format import keys, seal, wire
from blobnet.db.format.seal import checksum
from blobnet.db.records import chunker, codecs, encodings, floats, headers
from blobnet.db.records.chunker import ChunkOptions
from blobnet.db.records.deferred import Deferred
from blobnet.db.records.headers import Chunk, Content
from blobnet.db.records.mosaics import Mosaic

PLACEHOLDER = "__blobnet__"

# How its node starts. The first release would take one for damage.
_EVERYDAY_VALUE = b'["as",'
_BATCH_BYTES = 1 << 20
# A payload this small is quicker to copy than to make a view of.
_SMALL = 1 << 14
# Threads are limited so that the chunks being encoded stay within this.
_SCRATCH_BYTES = 40 << 20
_MOST_THREADS = 8
_TENSORS = (np.ndarray, Deferred, Mosaic)


class _Encoder:
    """Encodes one record of a blob, less the name. Tensors of one type and shape share these."""

    def __init__(self, number: int, chunk: Chunk, refuses_nan: bool) -> None:
        self.suffix = b"%b%d" % (keys.SEPARATOR, number)
        self._chunk = chunk
        count = chunk.end - chunk.begin
        self.least_size, most_size = chunk.encoding.sizes(count, chunk.dtype)
        self.weight = count * chunk.dtype.itemsize
        is_raw = chunk.encoding is encodings.RAW
        # A strided copy of the elements, and then their encoding.
        self.scratch = self.weight + (0 if is_raw else min(most_size, 2 * self.weight + count * 2))
        self._header = headers.describe_chunk(chunk, self.weight) if is_raw else None
        self._is_small = count == math.prod(chunk.shape) and self.weight <= _SMALL
        self._refuses_nan = refuses_nan and floats.is_float(chunk.dtype)
        # Small payloads of this type are looked through together.
        is_batched = self._refuses_nan and self._is_small and is_raw
        self.screened_as = chunk.dtype if is_batched else None

    def encode(self, array: Tensor | Mosaic) -> tuple[bytes, Buffer]:
        chunk = self._chunk
        if self._header and self._is_small and array.dtype is chunk.dtype:
            whole = array.elements(0, chunk.end) if isinstance(array, Mosaic) else array
            return self._header, whole.tobytes()
        elements = chunker.elements(array, chunk)
        if self._refuses_nan:
            _refuse_nan(elements)
        payload = chunk.encoding.encode(elements)
        return self._header or headers.describe_chunk(chunk, len(payload)), payload


class _DeferredEncoder(_Encoder):
    def encode(self, array: Any) -> tuple[bytes, Buffer]:
        header, payload = super().encode(array.take(self._chunk.end - self._chunk.begin))
        # Copied, since a view would keep the whole array while the next one is read.
        return header, bytes(payload)


class _ContentEncoder:
    suffix = b""
    scratch = 0
    screened_as = None

    def __init__(self, content: Content) -> None:
        self.least_size = self.weight = len(content.data)

    def encode(self, content: Content) -> tuple[bytes, Buffer]:
        return headers.describe_content(content), content.data


# A record to be: its key, the header's first fields, its encoder, and the value it is cut from.
_Planned: TypeAlias = tuple[bytes, bytes, _Encoder | _ContentEncoder, Any]
# The payloads that are still the caller's memory, between their keys and their checksums.
_Borrowed: TypeAlias = list[tuple[bytes, Buffer, int]]
_Batch: TypeAlias = tuple[list[Put], _Borrowed]


def write_db(
    location: str,
    db_type: str,
    blobs: Mapping[str, object],
    notes: Mapping[str, Any] = {},
    options: ChunkOptions | Callable[[str], ChunkOptions] = ChunkOptions(),  # noqa: B008
    before_commit: Callable[[], None] = lambda: None,
) -> None:
    """Replace whatever db is at `location`, atomically and durably."""
    driver = drivers.at(location, db_type)
    records = Records(location, blobs, notes, options, by_key=driver.sorts_keys)
    with drivers.explaining("save to", location), driver.create(location, records.size) as writer:
        records.write_to(writer, joined=driver._wants_joined_values)
        before_commit()
        writer.commit()


class Records:
    """The records of one db, planned but not yet encoded. They take at least `size` bytes."""

    def __init__(
        self,
        location: str,
        blobs: Mapping[str, object],
        notes: Mapping[str, Any],
        options: ChunkOptions | Callable[[str], ChunkOptions] = ChunkOptions(),  # noqa: B008
        *,
        by_key: bool = False,
        version: int | None = None,
    ) -> None:
        self._location, notes = location, dict(notes)
        self._version = version or seal.FORMAT_VERSION
        if not blobs:
            blobs, notes["placeholder"] = {PLACEHOLDER: b""}, True
        self._planned = planned = _plan(location, blobs, options)
        if by_key:
            planned.sort(key=operator.itemgetter(0))
            if len(blobs) > 1 and "tree" not in notes:
                notes["order"] = list(blobs)
        if notes:
            key, fields, encoder, value = planned[0]
            text = dtypes.as_bytes(json.dumps(notes, ensure_ascii=False, separators=(",", ":")))
            planned[0] = key, fields + wire.delimited(headers.NOTES, text), encoder, value
            if _EVERYDAY_VALUE in text:
                self._version = max(self._version, seal.VERSION_2)
        self.size = sum([record[2].least_size for record in planned])

    def write_to(self, writer: Writer, *, joined: bool = False) -> int:
        """Give the size of the keys and values that were written."""
        scratch = max([record[2].scratch for record in self._planned])
        batches = _batches(self._planned, self._version)
        if joined and scratch > _SMALL:
            batches = (functools.partial(_join, self._location, batch) for batch in batches)
            scratch *= 2
        # Small records are all Python's work, over which threads would only fight.
        useful = 1 if scratch <= _SMALL else _SCRATCH_BYTES // max(scratch, _BATCH_BYTES)
        sizes: list[int] = []
        with threads.limited_to(min(_MOST_THREADS, useful)):
            threads.run(batches, in_order=lambda x: sizes.append(_write(self._location, writer, x)))
        return sum(sizes)


def _plan(
    location: str,
    blobs: Mapping[str, object],
    options: ChunkOptions | Callable[[str], ChunkOptions],
) -> list[_Planned]:
    planned: list[_Planned] = []
    known: dict[object, list[_Encoder]] = {}
    names = [name.encode("utf-8", "surrogatepass") for name in blobs]
    named = zip(blobs.items(), keys.stems(names), map(headers.name_field, names), strict=True)
    # Options that differ from blob to blob tell tensors apart too.
    choose = None if isinstance(options, ChunkOptions) else options
    for (name, value), stem, name_field in named:
        if not isinstance(value, _TENSORS):
            content = as_content(location, name, value)
            planned.append((stem, name_field, _ContentEncoder(content), content))
            continue
        encoders = known.get(
            kind := (type(value), value.dtype, value.shape, choose and choose(name))
        )
        if encoders is None:
            chosen = options if isinstance(options, ChunkOptions) else options(name)
            new = _DeferredEncoder if isinstance(value, Deferred) else _Encoder
            chunks = enumerate(chunker.cut(value, chosen))
            encoders = [new(number, chunk, chosen.refuses_nan) for number, chunk in chunks]
            if value.dtype != dtypes.STRING:
                known[kind] = encoders
        for encoder in encoders:
            planned.append((stem + encoder.suffix, name_field, encoder, value))
    return planned


def as_content(location: str, name: str, value: object) -> Content:
    content = value if isinstance(value, Content) else codecs.encode(value)
    if content is None:
        raise Error(
            f"Cannot save blob {name!r} to {location}: a {type(value).__name__} cannot be stored. "
            "Leave that blob out."
        )
    if len(content.data) > chunker.LARGEST_PAYLOAD:
        raise Error(
            f"Cannot save blob {name!r} to {location}: a string must be under 2 GiB. "
            "Make it an array with `numpy.frombuffer`."
        )
    return content


def _batches(planned: list[_Planned], version: int) -> Iterator[Callable[[], _Batch]]:
    save = int.from_bytes(os.urandom(8))
    first = weight = 0
    for number, record in enumerate(planned, 1):
        weight += record[2].weight + seal.SIZE
        if weight >= _BATCH_BYTES or number == len(planned):
            yield functools.partial(
                _seal, planned[first:number], save, first, len(planned), version
            )
            first, weight = number, 0


def _seal(planned: list[_Planned], save: int, first: int, count: int, version: int) -> _Batch:
    record_keys, starts, encoders, _ = zip(*planned, strict=True)
    ends, payloads = zip(*[encoder.encode(value) for _, _, encoder, value in planned], strict=True)
    digests = list(map(checksum, payloads))
    by_type: dict[dtypes.DType, set[object]] = {}
    for encoder in set(encoders):
        if encoder.screened_as is not None:
            by_type.setdefault(encoder.screened_as, set()).add(encoder)
    for dtype, alike in by_type.items():
        joined = b"".join(itertools.compress(payloads, map(alike.__contains__, encoders)))
        _refuse_nan(np.frombuffer(joined, dtype))
    heads = seal.sealed(
        record_keys, list(map(operator.add, starts, ends)), digests, save, first, count, version
    )
    borrowed: _Borrowed = [
        (record_keys[n], payload, digests[n])
        for n, payload in enumerate(payloads)
        if type(payload) is memoryview and encoders[n].weight == encoders[n].least_size
    ]
    return list(zip(record_keys, zip(heads, payloads, strict=True), strict=True)), borrowed


def _refuse_nan(values: Tensor) -> None:
    if floats.has_nan(values):
        raise UnexpectedNaNError


def _join(location: str, make_batch: Callable[[], _Batch]) -> _Batch:
    """Copy each value into one buffer. Unlike `bytes.join`, NumPy lets other threads run."""
    records, borrowed = make_batch()
    joined: list[Put] = [
        (key, [np.concatenate([np.frombuffer(x, np.uint8) for x in buffers]).data])
        if len(buffers[-1]) > _SMALL
        else (key, [b"".join(buffers)])
        for key, buffers in records
    ]
    _check_unchanged(location, borrowed)
    return joined, []


def _write(location: str, writer: Writer, batch: _Batch) -> int:
    records, borrowed = batch
    writer.write(records)
    _check_unchanged(location, borrowed)
    keys, values = zip(*records, strict=True)
    return sum(map(len, itertools.chain(keys, *values)))


def _check_unchanged(location: str, borrowed: _Borrowed) -> None:
    """A write to an array between its checksum and its copy would commit a db that cannot load."""
    for key, payload, digest in borrowed:
        if checksum(payload) != digest:
            raise Error(
                f"Cannot save blob {keys.name_in_key(key)!r} to {location}: another thread changed "
                "it meanwhile. Pause that thread, or save in the background, which takes a copy."
            )
