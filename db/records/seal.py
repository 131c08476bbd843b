"""The seal: a record's first field, which makes any damage to the record or its db evident."""

import struct

import xxhash

from blobnet.db.records import wire

checksum = xxhash.xxh3_64_intdigest

FORMAT_VERSION = 1
MAGIC = b"\x89blobnet"

# Covered by the header's checksum: version, the header's end, the save's id, the record's number,
# the number of records, the payload's checksum.
_COVERED = struct.Struct("<HIQIIQ")
_CHECKSUM = struct.Struct("<Q")
_TAG = wire.varint(wire.tag(1000))

START = _TAG + wire.varint(len(MAGIC) + _CHECKSUM.size + _COVERED.size) + MAGIC
COVERED_FROM = len(START) + _CHECKSUM.size
SIZE = COVERED_FROM + _COVERED.size
MOST_RECORDS = 2**32 - 1

# Gives the start, the header's checksum, and then the covered fields.
unpack = struct.Struct(f"<{len(START)}sQ{_COVERED.format[1:]}").unpack_from


def is_marked(value: bytes) -> bool:
    """Either mark is enough, so that no damage to one of them can switch the checks off."""
    return value.startswith(_TAG) or value.startswith(MAGIC, len(START) - len(MAGIC))


def sealed(key: bytes, header: bytes, payload: int, save: int, number: int, count: int) -> bytes:
    """Give the seal followed by `header`. `payload` is the payload's checksum."""
    fields = _COVERED.pack(FORMAT_VERSION, SIZE + len(header), save, number, count, payload)
    covered = fields + header
    return START + _CHECKSUM.pack(checksum(key + covered)) + covered
