"""The manifest's table: the pieces that each blob is cut into, and the parts that hold them."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from blobnet.db import dtypes
from blobnet.db.boxes import Box, tiling_fault
from blobnet.db.drivers.shards import PART
from blobnet.db.state import trees

BLOB = "table"


class Piece(NamedTuple):
    box: Box
    # Of its elements. Empty if nothing was going to compare it.
    digest: str
    part: str


class Kind(NamedTuple):
    """`type` names a tensor's elements, or else the blob's own type, whose `shape` is None."""

    type: str
    shape: tuple[int, ...] | None

    def __str__(self) -> str:
        return self.type if self.shape is None else f"{self.type}{list(self.shape)}"

    @property
    def dtype(self) -> dtypes.DType | None:
        """The type of the elements, if they are numbers. Only such a blob is ever cut."""
        return None if self.shape is None or self.type == "object" else dtypes.named(self.type)

    @property
    def itemsize(self) -> int:
        """A guess, unless the elements are numbers."""
        return 64 if (dtype := self.dtype) is None else dtype.itemsize


class Entry(NamedTuple):
    kind: Kind
    pieces: list[Piece]


# A blob, and for each piece: its part's number, its digest, and its box unless it is the only one.
Listed: TypeAlias = tuple[str, Kind, Iterable[Sequence[Any]]]


def encode(parts: dict[str, int], entries: Iterable[Listed]) -> bytes:
    """An entry at a time, since a million lists that stay alive make Python's collector crawl."""
    text = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    listed = ",".join(f"{text(name)}:{text([*kind, *pieces])}" for name, kind, pieces in entries)
    return f'{{"parts":{text(parts)},"entries":{{{listed}}}}}'.encode()


class Table(NamedTuple):
    # Each part's name, and the size of all the pieces in it, even those no longer used.
    parts: dict[str, int]
    entries: dict[str, Entry]

    @classmethod
    def from_bytes(cls, data: Any, location: str) -> Self:
        with trees.checking(location):
            fields = json.loads(data)
            parts = {name: int(size) for name, size in fields["parts"].items()}
            if not all(map(PART.fullmatch, parts)):
                raise ValueError("a part has an impossible name")
            names = list(parts)
            return cls(parts, {name: _entry(names, *e) for name, e in fields["entries"].items()})


def _entry(parts: list[str], kind: str, shape: list[int] | None, *rows: list[Any]) -> Entry:
    whole = Box.whole(_sizes(shape or []))
    pieces = [
        Piece(Box(*map(_sizes, box)) if box else whole, str(digest), parts[number])
        for number, digest, *box in rows
    ]
    entry = Entry(Kind(str(kind), None if shape is None else whole.shape), pieces)
    is_whole = len(pieces) == 1 and pieces[0].box == whole
    if not is_whole and (fault := tiling_fault([piece.box for piece in pieces], whole.shape)):
        raise ValueError(f"the pieces of a blob do not cover it: {fault}")
    if len({piece.part for piece in pieces}) < len(pieces) or math.prod(whole.shape) >= 2**63:
        raise ValueError("a blob has impossible pieces")
    if len(pieces) != 1 and entry.kind.dtype is None:
        raise ValueError(f"a {kind} is in {len(pieces)} pieces")
    return entry


def _sizes(numbers: list[int]) -> tuple[int, ...]:
    if not all(type(number) is int and number >= 0 for number in numbers):
        raise ValueError(f"{numbers!r:.80} is not a shape")
    return tuple(numbers)
