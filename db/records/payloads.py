"""Reads one record's payload, checked, into its place in an array."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import xxhash

from blobnet.base import regions
from blobnet.base.boxes import Box
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import CorruptDBError, Error, damage
from blobnet.base.regions import Region
from blobnet.db import drivers
from blobnet.db.drivers.base import Buffer, Reader
from blobnet.db.format.seal import checksum
from blobnet.db.format.wire import MalformedError
from blobnet.db.records.encodings import RAW
from blobnet.db.records.headers import Chunk
from blobnet.db.records.scanner import ScannedRecord

# A payload this small is decoded on the spot, since handing it to a thread would take longer.
SMALL = 1 << 16
# A usual chunk is one piece. Smaller reads gain nothing, and from a cold cache take 40% longer.
_PIECE = 1 << 23
_MISMATCH = "its data does not match its checksum"


def fill(
    reader: Reader, entry: ScannedRecord, chunk: Chunk, payload: Buffer | None, out: Tensor | None
) -> None:
    """Without `out`, only check. A `payload` that is given is a foreign record's, and unsealed."""
    record, _, _, at, digest = entry
    if payload is None and chunk.encoding is RAW and len(record.head) < record.size:
        size = record.size - at
        piece = max(1, size if reader.is_remote else _PIECE)
        buffer = (np.empty(min(size, piece), np.uint8) if out is None else out.view(np.uint8)).data
        hashed = xxhash.xxh3_64()
        for start in range(0, size, piece):
            part = buffer[: size - start] if out is None else buffer[start : start + piece]
            reader.read_into(record, at + start, part)
            hashed.update(part)
        if hashed.intdigest() != digest:
            raise MalformedError(_MISMATCH)
        return
    out = np.empty(chunk.end - chunk.begin, chunk.dtype) if out is None else out
    chunk.encoding.decode(checked(reader, entry) if payload is None else payload, out)


def checked(reader: Reader, entry: ScannedRecord) -> memoryview:
    record, _, _, at, digest = entry
    if len(record.head) == record.size:
        payload = memoryview(record.head)[at:]
    else:
        reader.read_into(record, at, payload := np.empty(record.size - at, np.uint8).data)
    if checksum(payload) != digest:
        raise MalformedError(_MISMATCH)
    return payload


def placing(
    chunk: Chunk, region: Region, out: Tensor | None, read: Callable[[Tensor | None], None]
) -> Callable[[], None] | None:
    """Give the work that puts a chunk's share of a region into `out`; None if it has no share."""
    if regions.shape_of(region) == chunk.shape:
        if out is None:
            return lambda: read(None)
        if out.flags.c_contiguous and out.flags.aligned and out.dtype == chunk.dtype:
            return lambda: read(out.reshape(-1)[chunk.begin : chunk.end])
    span, at = regions.span(region, chunk.shape), 0
    shares: list[tuple[int, Box, Any, Any]] = []
    if span.start < chunk.end and chunk.begin < span.stop:
        for box in regions.boxes_between(chunk.shape, chunk.begin, chunk.end):
            if shared := regions.meet(region, box):
                shares.append((at, box, regions.as_index(shared[0]), regions.as_index(shared[1])))
            at += box.size

    def scatter() -> None:
        if out is None:
            return read(None)
        read(elements := np.empty(chunk.end - chunk.begin, chunk.dtype))
        for start, box, outer, inner in shares:
            out[outer] = elements[start : start + box.size].reshape(box.shape)[inner]
        return None

    return scatter if shares else None


def stand_in(chunk: Chunk) -> Tensor:
    """Give an array of the tensor's type and shape that takes no memory."""
    try:
        return np.broadcast_to(np.empty((), chunk.dtype), chunk.shape)
    except ValueError:
        raise MalformedError(f"no array can have the shape {list(chunk.shape)}") from None


def check_coverage(chunks: Iterable[Chunk]) -> None:
    """A repeated chunk must not hide a missing one."""
    first, *rest = chunks
    size, reached = math.prod(first.shape), 0
    for begin, end in [*sorted((chunk.begin, chunk.end) for chunk in (first, *rest)), (size, size)]:
        if begin != reached:
            fault = "are missing" if begin > reached else "are there twice"
            low, high = sorted((reached, begin))
            raise MalformedError(f"its elements {low} to {high} {fault}")
        reached = end


@contextlib.contextmanager
def blaming(location: str, name: str) -> Iterator[None]:
    try:
        yield
    except MalformedError as error:
        raise damage(location, str(error), name) from None
    except CorruptDBError:
        raise
    except (Error, MemoryError) as error:
        cause = str(error).removesuffix(".") or "there is not enough memory"
        raise Error(f"Cannot load blob {name!r} from {location}: {cause}.") from error
    except OSError:
        with drivers.explaining("read", location):
            raise
