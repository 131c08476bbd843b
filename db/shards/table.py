"""The manifest's table: the pieces that each blob is cut into, and the parts that hold them."""

import functools
import json
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from blobnet.base import dtypes
from blobnet.base.boxes import Box, tiling_fault
from blobnet.db.drivers.shards import PART
from blobnet.db.shards.patches import grid_of
from blobnet.db.state import trees

BLOB = "table"


def new_part_name() -> str:
    return f"part-{os.urandom(8).hex()}.minidb"


class Patch(NamedTuple):
    part: str
    rows: int


class Piece(NamedTuple):
    box: Box
    # A hash of its elements; or with reuse, of a few rows if it can be patched. It may be empty.
    digest: str
    part: str
    # From the oldest on.
    patches: tuple[Patch, ...] = ()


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
    def item_type(self) -> str:
        """As an `Item` names it."""
        return "string" if self.shape is not None and self.dtype is None else self.type


class ShardedBlob(NamedTuple):
    kind: Kind
    pieces: list[Piece]


# A blob, and for each piece: its part's number and its digest; then its box and its patches, if
# it needs them.
Listed: TypeAlias = tuple[str, Kind, Iterable[Sequence[Any]]]


def encode(parts: dict[str, int], entries: Iterable[Listed]) -> bytes:
    """An entry at a time, since a million lists that stay alive make Python's collector crawl."""
    text = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    listed = ",".join(f"{text(name)}:{text([*kind, *pieces])}" for name, kind, pieces in entries)
    return f'{{"parts":{text(parts)},"entries":{{{listed}}}}}'.encode()


class Table(NamedTuple):
    # Each part's name, and the size of all the pieces in it, even those no longer used.
    parts: dict[str, int]
    entries: dict[str, ShardedBlob]

    @classmethod
    def from_bytes(cls, data: Any, location: str) -> Self:
        with trees.checking(location):
            fields = json.loads(data)
            parts = {name: int(size) for name, size in fields["parts"].items()}
            if not all(map(PART.fullmatch, parts)):
                raise ValueError("a part has an impossible name")
            names = list(parts)
            return cls(parts, {name: _entry(names, *e) for name, e in fields["entries"].items()})


# The layers of a model are cut alike.
_fault = functools.lru_cache(32)(tiling_fault)


def _entry(parts: list[str], kind: str, shape: list[int] | None, *rows: list[Any]) -> ShardedBlob:
    whole = Box.whole(_sizes(shape or []))
    # NumPy's limits, which hold even for an array that has no elements.
    if len(whole.shape) > 64 or math.prod(filter(None, whole.shape)) >= 2**59:
        raise ValueError(f"no array can have the shape {shape!r:.80}")
    pieces = [
        _piece(parts, number, digest, *rest) if rest else Piece(whole, str(digest), parts[number])
        for number, digest, *rest in rows
    ]
    entry = ShardedBlob(Kind(str(kind), None if shape is None else whole.shape), pieces)
    is_whole = len(pieces) == 1 and pieces[0].box == whole
    if not is_whole and (fault := _fault(tuple(piece.box for piece in pieces), whole.shape)):
        raise ValueError(f"the pieces of a blob do not cover it: {fault}")
    if len({piece.part for piece in pieces}) < len(pieces):
        raise ValueError("a blob has impossible pieces")
    if entry.kind.dtype is None and (len(pieces) != 1 or pieces[0].patches):
        raise ValueError(f"a {kind} is not in one piece")
    return entry


def _piece(
    parts: list[str], number: int, digest: str, start: list[int], shape: list[int], *rest: Any
) -> Piece:
    box = Box(_sizes(start), _sizes(shape))
    if not rest:
        return Piece(box, str(digest), parts[number])
    patches = tuple(Patch(parts[part], rows) for part, rows in map(_sizes, rest))
    rows = grid_of(box.shape)[0] if box.size else 0
    if len(dict(patches)) < len(patches) or not all(0 < patch.rows <= rows for patch in patches):
        raise ValueError("a piece has impossible patches")
    return Piece(box, str(digest), parts[number], patches)


def _sizes(numbers: list[int]) -> tuple[int, ...]:
    if not all(type(number) is int and number >= 0 for number in numbers):
        raise ValueError(f"{numbers!r:.80} is not a shape")
    return tuple(numbers)
