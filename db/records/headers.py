"""A record's header: the fields of BlobProto and TensorProto that say what its payload is."""

import math
from typing import NamedTuple

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import DType
from blobnet.base.errors import Error
from blobnet.db.format import wire
from blobnet.db.format.wire import FIXED32, FIXED64, VARINT, MalformedError, tag
from blobnet.db.records.encodings import BFLOAT16, RAW, STRINGS, VARINTS, ZSTD_PLANES, Encoding

NAME, _TYPE, _TENSOR, _CONTENT, NOTES = map(tag, (1, 2, 3, 4, 1001))

_DIMS, _FLOAT_DATA, _INT32_DATA, _BYTE_DATA, _DEVICE = map(tag, (1, 3, 4, 5, 8))
_DOUBLE_DATA, _INT64_DATA, _SEGMENT, _RAW_DATA = map(tag, (9, 10, 11, 13))
_DTYPE_NAME, _COMPRESSION = tag(1000), tag(1001)
_DIM, _DATA_TYPE, _DATA_FORMAT = tag(1, VARINT), tag(2, VARINT), tag(15, VARINT)
_BEGIN, _END, _DEVICE_TYPE = tag(1, VARINT), tag(2, VARINT), tag(1, VARINT)
_PACKED = {
    _DIM: _DIMS,
    tag(3, FIXED32): _FLOAT_DATA,
    tag(4, VARINT): _INT32_DATA,
    tag(9, FIXED64): _DOUBLE_DATA,
    tag(10, VARINT): _INT64_DATA,
}

# Caffe2 raises on a type that it does not know, but may misread an unknown `data_type`.
_CAFFE2_TENSOR, _OUR_TENSOR = "Tensor", "blobnet.Tensor"
_CAFFE2_TENSORS = (_CAFFE2_TENSOR, "TensorCPU")
_ZSTD_PLANES = "zstd-planes"
_MOST_DIMS = 64
# A short tag, and a number or a length.
_LONGEST_START = 11
_SHORT_NAMES = [bytes([NAME, size]) for size in range(0x80)]

# The rawest form of each type that Caffe2 reads. Those not listed go in `byte_data`.
_OWN_FIELDS: dict[DType, tuple[int, Encoding]] = {
    np.dtype(np.float32): (_FLOAT_DATA, RAW),
    np.dtype(np.float64): (_DOUBLE_DATA, RAW),
    np.dtype(np.int32): (_INT32_DATA, VARINTS),
    np.dtype(np.int64): (_INT64_DATA, VARINTS),
    dtypes.STRING: (0, STRINGS),
}


class Chunk(NamedTuple):
    """The elements of a tensor, from `begin` up to `end` in C order, that one record holds."""

    dtype: DType
    shape: tuple[int, ...]
    begin: int
    end: int
    encoding: Encoding
    device_type: int = 0


class Content(NamedTuple):
    """A blob that is not a tensor: the name of its type, and its bytes."""

    type: str
    data: bytes
    # Caffe2 keeps some such blobs as a TensorProto, in that field and not in `content`.
    is_tensor_message: bool = False


def name_field(name: bytes) -> bytes:
    return _SHORT_NAMES[len(name)] + name if len(name) < 0x80 else wire.delimited(NAME, name)


def plain_encoding(dtype: DType) -> Encoding:
    return _OWN_FIELDS.get(dtype, (0, RAW))[1]


def describe_chunk(chunk: Chunk, payload_size: int) -> bytes:
    """Give the fields that come between a blob's name and the chunk's payload."""
    dtype, shape, begin, end, encoding, _ = chunk
    fields = [wire.number(_DIM, size) for size in shape]
    payload_field, kind = _RAW_DATA, _CAFFE2_TENSOR
    if dtype not in dtypes.CAFFE2_CODES or encoding is ZSTD_PLANES:
        kind = _OUR_TENSOR
        fields.append(wire.delimited(_DTYPE_NAME, dtype.name.encode()))
        if encoding is ZSTD_PLANES:
            fields.append(wire.delimited(_COMPRESSION, _ZSTD_PLANES.encode()))
    else:
        fields.append(wire.number(_DATA_TYPE, dtypes.CAFFE2_CODES[dtype]))
        if encoding is BFLOAT16:
            fields.append(wire.number(_DATA_FORMAT, 1))
        else:
            payload_field, _ = _OWN_FIELDS.get(dtype, (_BYTE_DATA, RAW))
    fields.append(wire.delimited(_DEVICE, wire.number(_DEVICE_TYPE, 0)))
    fields.append(wire.delimited(_SEGMENT, wire.number(_BEGIN, begin) + wire.number(_END, end)))
    if payload_size and encoding is not STRINGS:
        fields.append(wire.delimited(payload_field, b"", payload_size))
    tensor = wire.delimited(_TENSOR, b"".join(fields), payload_size)
    return wire.delimited(_TYPE, kind.encode()) + tensor


def describe_content(content: Content) -> bytes:
    kind = wire.delimited(_TYPE, content.type.encode())
    field = _TENSOR if content.is_tensor_message else _CONTENT
    return kind + wire.delimited(field, b"", len(content.data))


def parse_blob(data: memoryview, missing: int | None = None) -> tuple[Chunk | str, memoryview]:
    """Give a BlobProto's chunk, or else the name of its type; and its payload.

    With `missing`, `data` stops where the payload starts, which has that many bytes.
    """
    fields = wire.split(data, missing=missing or 0)
    kind = wire.last_text(fields, _TYPE)
    if kind in (*_CAFFE2_TENSORS, _OUR_TENSOR):
        return parse_tensor(wire.joined(fields, _TENSOR), missing, ours=kind == _OUR_TENSOR)
    if not kind:
        raise MalformedError("a record has no type")
    return kind, _last(fields, _CONTENT) if _CONTENT in fields else wire.joined(fields, _TENSOR)


def parse_content(data: memoryview) -> Content:
    """Give a BlobProto that is not a tensor, in a form that can be written again."""
    fields = wire.split(data)
    is_message = _CONTENT not in fields and _TENSOR in fields
    payload = wire.joined(fields, _TENSOR) if is_message else _last(fields, _CONTENT)
    return Content(wire.last_text(fields, _TYPE), bytes(payload), is_message)


def skim(start: memoryview) -> Chunk | None:
    """Give a tensor's type and shape, if the start of its BlobProto tells them, as Caffe2's do.

    The segment comes after the payload, so the chunk claims no elements.
    """
    outer, at = _leading(start, 0, (NAME, _TYPE))
    if wire.last_text(outer, _TYPE) not in _CAFFE2_TENSORS or start[at : at + 1] != b"%c" % _TENSOR:
        return None
    fields, _ = _leading(start, wire.read_varint(start, at + 1)[1], (_DIM, _DIMS, _DATA_TYPE))
    shape = tuple(wire.read_signed(wire.joined(fields, _DIMS)))
    dtype = dtypes.BY_CAFFE2_CODE.get(wire.last_number(fields, _DATA_TYPE) or 0)
    if dtype is None or not 0 < len(shape) <= _MOST_DIMS or min(shape) < 0:
        return None
    # Of all encodings, this one lets a shape claim the most.
    return Chunk(dtype, shape, 0, 0, VARINTS)


def _leading(data: memoryview, start: int, tags: tuple[int, ...]) -> tuple[wire.Fields, int]:
    """Give the fields up to the first that has another tag or is cut, and where that one is."""
    at = start
    while at + _LONGEST_START < len(data) and data[at] in tags:
        value, end = wire.read_varint(data, at + 1)
        end += value * (data[at] & 7 == wire.DELIMITED)
        if end + _LONGEST_START > len(data):
            break
        at = end
    return wire.split(data[start:at], _PACKED if _DIM in tags else {}), at


def parse_tensor(
    data: memoryview,
    missing: int | None = None,
    *,
    ours: bool = False,
    default_type: int | None = None,
) -> tuple[Chunk, memoryview]:
    """Give a TensorProto's chunk and its payload, whose size has been checked against it."""
    fields = wire.split(data, _PACKED, missing or 0)
    shape = tuple(wire.read_signed(wire.joined(fields, _DIMS)))
    if len(shape) > _MOST_DIMS or min(shape, default=0) < 0:
        raise MalformedError(f"its shape is impossible: {list(shape)!r:.80}")
    code = wire.last_number(fields, _DATA_TYPE)
    code = default_type if code is None else code
    if code == 0 and missing is None and not ours and (not shape or 0 in shape):
        return Chunk(np.dtype(np.float32), (0,), 0, 0, RAW), data[:0]
    dtype, encoding, field = _our_form(fields) if ours else _caffe2_form(fields, code)

    size = math.prod(shape)
    begin, end = 0, size
    if _SEGMENT in fields:
        segment = wire.split(wire.joined(fields, _SEGMENT))
        begin, end = (wire.last_number(segment, bound) or 0 for bound in (_BEGIN, _END))
    if not 0 <= begin <= end <= size:
        raise MalformedError(f"a chunk covers elements {begin} to {end} of {size}")

    if encoding is STRINGS:
        payload = data
    else:
        payload = wire.joined(fields, field) if field in _PACKED.values() else _last(fields, field)
    least, most = encoding.sizes(end - begin, dtype)
    payload_size = len(payload) if missing is None else missing
    if not least <= payload_size <= most:
        raise MalformedError(f"a chunk of {end - begin} elements has {payload_size} bytes")
    device_type = wire.last_number(wire.split(wire.joined(fields, _DEVICE)), _DEVICE_TYPE)
    return Chunk(dtype, shape, begin, end, encoding, device_type or 0), payload


def _last(fields: wire.Fields, field: int) -> memoryview:
    return fields[field][-1] if field in fields else memoryview(b"")


def _caffe2_form(fields: wire.Fields, code: int | None) -> tuple[DType, Encoding, int]:
    dtype = dtypes.BY_CAFFE2_CODE.get(code or 0)
    data_format = wire.last_number(fields, _DATA_FORMAT) or 0
    if dtype is None or data_format not in ((0, 1) if dtype == np.float32 else (0,)):
        raise MalformedError(f"its data_type {code} in data_format {data_format} is unknown")
    if data_format:
        return dtype, BFLOAT16, _RAW_DATA
    if dtype in _OWN_FIELDS:
        field, encoding = _OWN_FIELDS[dtype]
        return dtype, encoding, field
    return (dtype, RAW, _BYTE_DATA) if _BYTE_DATA in fields else (dtype, VARINTS, _INT32_DATA)


def _our_form(fields: wire.Fields) -> tuple[DType, Encoding, int]:
    name, compression = wire.last_text(fields, _DTYPE_NAME), wire.last_text(fields, _COMPRESSION)
    dtype = dtypes.named(name)
    if dtype is None or dtype == dtypes.STRING or compression not in ("", _ZSTD_PLANES):
        raise Error(f"its elements are {name!r} {compression!r}, which need a newer blobnet")
    return dtype, ZSTD_PLANES if compression else RAW, _RAW_DATA
