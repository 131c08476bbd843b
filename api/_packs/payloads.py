"""What a pack holds: MegEngine's graph, or a model of ours as two files under a checksum."""

import struct

import xxhash

from blobnet.base.errors import CorruptDBError, Error
from blobnet.db.foreign import table
from blobnet.db.foreign.specimen import Specimen

# It stands at both ends, so that damage to one cannot make the payload pass for another's.
_MARK = b"\x89blobpack"
_VERSION = 1
# The checksum of all that follows it; then the version and the size of the model.
_CHECKSUM, _FIELDS = struct.Struct("<Q"), struct.Struct("<HQ")
_BODY_AT = len(_MARK) + _CHECKSUM.size


def is_megengine_graph(payload: bytes) -> bool:
    return table.MEGENGINE.matches(Specimen.of_bytes(payload, ""))


def is_ours(payload: bytes) -> bool:
    return payload.startswith(_MARK) or payload.endswith(_MARK)


def join(model: bytes, parameters: bytes) -> bytes:
    body = b"".join([_FIELDS.pack(_VERSION, len(model)), model, parameters, _MARK])
    return _MARK + _CHECKSUM.pack(xxhash.xxh3_64_intdigest(body)) + body


def split(payload: bytes, source: str) -> tuple[memoryview, memoryview]:
    """Give the model and its parameters."""
    body = memoryview(payload)[_BODY_AT:]
    start = _MARK + _CHECKSUM.pack(xxhash.xxh3_64_intdigest(body))
    if not payload.startswith(start) or len(body) < _FIELDS.size:
        raise CorruptDBError(
            f"Cannot load {source}: the model in it does not match its checksum. Use another copy."
        )
    version, size = _FIELDS.unpack_from(body)
    if version != _VERSION:
        raise Error(
            f"Cannot load {source}: its model has format version {version}. Update blobnet."
        )
    files = body[_FIELDS.size : -len(_MARK)]
    return files[:size], files[size:]
