"""Protobuf's wire format, by hand, so that payloads need not pass through message objects."""

from collections.abc import Mapping
from typing import TypeAlias

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}
_MASK = (1 << 64) - 1

# For each tag, the bytes of each value that came with it, in order.
Fields: TypeAlias = dict[int, list[memoryview]]


class MalformedError(Exception):
    """Bytes are not what they should be. The text says how; the catcher says where."""


def tag(number: int, wire_type: int = DELIMITED) -> int:
    return number << 3 | wire_type


def varint(value: int) -> bytes:
    value &= _MASK
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def number(field: int, value: int) -> bytes:
    return varint(field) + varint(value)


def delimited(field: int, content: bytes, following: int = 0) -> bytes:
    """Encode a field whose value is `content` and then `following` more bytes, written apart."""
    return varint(field) + varint(len(content) + following) + content


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """Give the unsigned value at an offset, and the offset after it."""
    value = shift = 0
    try:
        while (byte := data[at]) > 0x7F and shift < 63:
            value |= (byte & 0x7F) << shift
            at, shift = at + 1, shift + 7
    except IndexError:
        raise MalformedError("a number is cut short") from None
    if byte > 0x7F:
        raise MalformedError("a number is longer than ten bytes")
    return (value | byte << shift) & _MASK, at + 1


def read_signed(data: bytes | memoryview) -> list[int]:
    """Give the int64 values of a run of varints."""
    values, at = [], 0
    while at < len(data):
        value, at = read_varint(data, at)
        values.append(value - (value >> 63 << 64))
    return values


def split(data: memoryview, packed: Mapping[int, int] = {}, missing: int = 0) -> Fields:
    """Cut a message into its fields.

    `packed` maps the tag of a lone repeated number to that of a packed run: a value is a run of
    one. The last field may run `missing` bytes past the end of `data`.
    """
    fields: Fields = {}
    at, size = 0, len(data)
    while at < size:
        found, at = (data[at], at + 1) if data[at] < 0x80 else read_varint(data, at)
        wire_type = found & 7
        if wire_type == DELIMITED:
            length, at = read_varint(data, at)
            end = at + length
        elif wire_type == VARINT:
            _, end = read_varint(data, at)
        else:
            end = at + _FIXED_SIZES.get(wire_type, size)
        if not 8 <= found < 1 << 32 or (end > size and end != size + missing):
            raise MalformedError("a record is not a valid message")
        fields.setdefault(packed.get(found, found), []).append(data[at:end])
        at = end
    return fields


def joined(fields: Fields, field: int) -> memoryview:
    """Give a field's values end to end, which is how runs of numbers and messages merge."""
    parts = fields.get(field, ())
    return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))


def last_number(fields: Fields, field: int) -> int | None:
    return read_signed(fields[field][-1])[0] if field in fields else None


def last_text(fields: Fields, field: int) -> str:
    return str(fields[field][-1], errors="replace") if field in fields else ""
