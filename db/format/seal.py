"""The seal: a record's first field, which makes any damage to the record or its db evident."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import add

import xxhash

from blobnet.db.format import wire

checksum = xxhash.xxh3_64_intdigest

# A db has the lowest version that will do, so that as many releases as possible can read it.
FORMAT_VERSION, VERSION_2 = 1, 2
NEWEST_VERSION = VERSION_2
MAGIC = b"\x89blobnet"

# Covered by the header's checksum: version, the header's end, the save's id, the record's number,
# the number of records, the payload's checksum.
_COVERED = struct.Struct("<HIQIIQ")
_CHECKSUM = struct.Struct("<Q")
_TAG = wire.varint(wire.tag(1000))

START = _TAG + wire.varint(len(MAGIC) + _CHECKSUM.size + _COVERED.size) + MAGIC
_START_AND_CHECKSUM = struct.Struct(f"<{len(START)}sQ")
COVERED_FROM = _START_AND_CHECKSUM.size
SIZE = COVERED_FROM + _COVERED.size

# Gives the start, the header's checksum, and then the covered fields.
unpack = struct.Struct(_START_AND_CHECKSUM.format + _COVERED.format[1:]).unpack_from


def is_marked(value: bytes) -> bool:
    """Either mark is enough, so that no damage to one of them can switch the checks off."""
    return value.startswith(_TAG) or value.startswith(MAGIC, len(START) - len(MAGIC))


def sealed(
    keys: Iterable[bytes],
    headers: Sequence[bytes],
    payloads: Iterable[int],
    save: int,
    first: int,
    count: int,
    version: int = FORMAT_VERSION,
) -> Iterator[bytes]:
    """Give each header with its seal before it. `payloads` are the payloads' checksums.

    Each step maps over all the records, so that small ones spend no time in the interpreter.
    """
    ends = [SIZE + len(header) for header in headers]
    fields = map(
        _COVERED.pack,
        repeat(version),
        ends,
        repeat(save),
        range(first, count),
        repeat(count),
        payloads,
    )
    covered = list(map(add, fields, headers))
    starts = map(_START_AND_CHECKSUM.pack, repeat(START), map(checksum, map(add, keys, covered)))
    return map(add, starts, covered)
