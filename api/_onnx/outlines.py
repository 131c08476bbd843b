"""Reads a model's file without its large weights, which would otherwise be in memory three times.

Each is marked as external data that lies in that same file, and is read when it is wanted.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from blobnet import _files
from blobnet.db.format import wire

# The key that marks such a weight. Its value tells the file from any that has replaced it since.
OWN_FILE = "blobnet_own_file"

# The way to the weights: a model's `graph`, its `initializer`s, and their `raw_data`.
_WAY = wire.tag(7), wire.tag(5), wire.tag(9)
_EXTERNAL_DATA, _IS_EXTERNAL = wire.tag(13), wire.number(wire.tag(14, wire.VARINT), 1)
_LARGE = 1 << 16
_LONGEST_HEAD = 20


def stamp_of(file: BinaryIO) -> str:
    status = os.fstat(file.fileno())
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def read(path: Path) -> bytes:
    """Give the model's bytes. Any that make no sense stay as they are, for the parser to refuse."""
    with _files.opened(path) as file:
        try:
            return b"".join(_outline(file, 0, file.seek(0, os.SEEK_END), _WAY))
        except wire.MalformedError:
            file.seek(0)
            return file.read()


def _outline(file: BinaryIO, at: int, end: int, way: tuple[int, ...]) -> Iterator[bytes]:
    copied, fields = at, list(_fields(file, at, end))
    tags = [tag for tag, *_ in fields]
    # Of fields that come twice the last counts, which is left to the parser.
    is_plain = len(way) > 1 or (tags.count(way[0]) == 1 and _EXTERNAL_DATA not in tags)
    marks = b""
    for tag, head, start, stop in fields:
        if tag == way[0] and stop - start >= _LARGE and is_plain:
            yield _between(file, copied, head)
            if len(way) > 1:
                yield wire.delimited(tag, b"".join(_outline(file, start, stop, way[1:])))
            else:
                facts = {OWN_FILE: stamp_of(file), "offset": start, "length": stop - start}
                marks = b"".join(_entry(key, str(x)) for key, x in facts.items()) + _IS_EXTERNAL
            copied = stop
    yield _between(file, copied, end) + marks


def _fields(file: BinaryIO, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Give each field's tag, where it starts, and where its value starts and ends."""
    while at < end:
        head = _between(file, at, at + _LONGEST_HEAD)
        tag, after_tag = wire.read_varint(head, 0)
        if tag & 7 not in (wire.VARINT, wire.DELIMITED):
            raise wire.MalformedError("ONNX has no such field here")
        number, after = wire.read_varint(head, after_tag)
        start, stop = at + after, at + after + number * (tag & 7 == wire.DELIMITED)
        if stop > end:
            raise wire.MalformedError("a field is cut short")
        yield tag, at, start, stop
        at = stop


def _between(file: BinaryIO, start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)


def _entry(key: str, value: str) -> bytes:
    pair = wire.delimited(wire.tag(1), key.encode()) + wire.delimited(wire.tag(2), value.encode())
    return wire.delimited(_EXTERNAL_DATA, pair)
