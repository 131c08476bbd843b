"""Values that stand alone as one message, outside any sealed db."""

import math

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import CorruptDBError, Error
from blobnet.db.format import wire
from blobnet.db.format.wire import MalformedError
from blobnet.db.records import chunker, codecs, headers
from blobnet.db.records.db_writer import as_content
from blobnet.db.records.headers import Chunk

_FLOAT = 1
_PROTOS = wire.tag(1)


def serialize(name: str, value: object) -> bytes:
    """Give a whole blob as one BlobProto."""
    if isinstance(value, np.ndarray):
        chunk, *more = chunker.cut(value, chunker.ChunkOptions(chunker.WHOLE))
        if more:
            raise Error(f"Blob {name!r} is too large for one message. Save it to a db instead.")
        payload = chunk.encoding.encode(chunker.elements(value, chunk))
        header = headers.describe_chunk(chunk, len(payload))
    else:
        content = as_content("bytes", name, value)
        header, payload = headers.describe_content(content), content.data
    return b"".join([headers.name_field(dtypes.as_bytes(name)), header, payload])


def deserialize(name: str, data: bytes) -> object:
    try:
        found, payload = headers.parse_blob(memoryview(data))
        if isinstance(found, str):
            return codecs.decode(found, bytes(payload))
        return _whole(found, payload)
    except MalformedError as error:
        raise CorruptDBError(f"Cannot deserialize blob {name!r}: {error}.") from None


def decode_tensor(message: memoryview) -> Tensor:
    """Give the array in a TensorProto. Raises `MalformedError`."""
    return _whole(*headers.parse_tensor(message, default_type=_FLOAT))


def decode_tensors(message: memoryview) -> list[Tensor]:
    """Give the arrays in a TensorProtos, which is one record of a dataset."""
    return list(map(decode_tensor, wire.split(message).get(_PROTOS, ())))


def _whole(chunk: Chunk, payload: memoryview) -> Tensor:
    if chunk.end - chunk.begin != math.prod(chunk.shape):
        raise MalformedError("it holds only a part of its tensor")
    try:
        array = np.empty(chunk.shape, chunk.dtype)
    except ValueError:
        raise MalformedError(f"no array can have the shape {list(chunk.shape)}") from None
    chunk.encoding.decode(payload, array.reshape(-1))
    return array
