"""The manifest of a db in an object store: its parts, and an index of its records."""

import base64
import json
from typing import NamedTuple, Self

import xxhash

from blobnet.base.errors import Error, damage

NAME = "manifest.json"
START = b'{"xxh3":'

_VERSION = 1
_FRAME = START + b'"%016x","db":%b}'
_BODY = slice(len(_FRAME % (0, b"")) - 1, -1)


class Manifest(NamedTuple):
    # Each part's name and size. Joined in this order, they are a minidb.
    parts: list[tuple[str, int]]
    # Each record's key, the size of its value, and the value's first bytes.
    records: list[tuple[bytes, int, bytes]]

    def to_bytes(self) -> bytes:
        records = [(_text(key), size, _text(head)) for key, size, head in self.records]
        fields = {"version": _VERSION, "parts": self.parts, "records": records}
        return _framed(json.dumps(fields, separators=(",", ":")).encode())

    @classmethod
    def from_bytes(cls, data: bytes, location: str) -> Self:
        if _framed(data[_BODY]) != data:
            raise damage(location, "its manifest does not match its checksum")
        try:
            fields = json.loads(data[_BODY])
            if fields["version"] != _VERSION:
                raise Error(
                    f"Cannot load {location}: its manifest has version {fields['version']!r:.20}, "
                    f"and this blobnet reads version {_VERSION}. Update blobnet."
                )
            decode = base64.b64decode
            return cls(
                [(str(name), int(size)) for name, size in fields["parts"]],
                [(decode(key), int(size), decode(head)) for key, size, head in fields["records"]],
            )
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise damage(location, f"its manifest is invalid ({error!r:.200})") from None


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _framed(body: bytes) -> bytes:
    return _FRAME % (xxhash.xxh3_64_intdigest(body), body)
