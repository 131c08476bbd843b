"""A sharded load. It needs no other rank, and opens only the parts that hold what is wanted."""

import collections
import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from blobnet.db import drivers, dtypes, threads
from blobnet.db.boxes import Box
from blobnet.db.drivers import staging
from blobnet.db.drivers.base import Reader
from blobnet.db.dtypes import Tensor
from blobnet.db.errors import Error, MissingDBError, damage
from blobnet.db.records.reading import Load, Loaded, Room
from blobnet.db.shards import table
from blobnet.db.shards.table import Entry, Piece, Table


def read_part(
    folder: str,
    part: str,
    wanted: Callable[[str], bool] | None = None,
    *,
    keep: bool = True,
    rooms: Mapping[str, Room] = {},
) -> dict[str, Any]:
    location, reader = _open_part(folder, part)
    with reader:
        loaded = Load(reader, location, wanted, keep=keep, rooms=rooms)
    if loaded.notes.get("part") != part:
        raise damage(folder, f"its {part} is not the one that was saved")
    return loaded.blobs


def _open_part(folder: str, part: str) -> tuple[str, Reader]:
    # Twice, since a commit that cannot exchange folders may move this one aside at any moment.
    for _ in range(2):
        location = f"{staging.current(folder)}/{part}"
        with contextlib.suppress(MissingDBError), drivers.explaining("open", location):
            return location, drivers.at(location, "minidb").open(location)
    raise damage(folder, f"its {part} is missing")


class Sharded:
    """A sharded checkpoint whose manifest has been read."""

    def __init__(self, manifest: Reader, location: str) -> None:
        loaded = Load(manifest, location)
        if not loaded.sealed or "ranks" not in loaded.notes:
            raise damage(location, "its manifest is cut short, or is some other file")
        self.location, self.notes = location, loaded.notes
        self.table = Table.from_bytes(loaded.blobs.get(table.BLOB), location)
        entries = self.table.entries.items()
        self.shapes = {name: entry.shape for name, entry in entries if entry.dtype is not None}
        self._is_remote = manifest.is_remote

    def load(
        self,
        wanted: Callable[[str], bool] | None = None,
        *,
        keep: bool = True,
        boxes: Mapping[str, Box] = {},
        enough: int | None = None,
    ) -> Loaded:
        """As `Load` does. Of a blob in `boxes`, only that box is read and given."""
        result = Loaded(notes=self.notes)
        aliased = result.sources_of_aliases(wanted)
        by_part: dict[str, dict[str, Piece]] = collections.defaultdict(dict)
        for name, entry in self.table.entries.items():
            if wanted is not None and not wanted(name) and name not in aliased:
                result.others.add(name)
                continue
            box = boxes.get(name)
            # None, for a blob that one part gives whole.
            is_assembled = box is not None or len(entry.pieces) != 1
            result.blobs[name] = self._allocate(name, entry, box, keep) if is_assembled else None
            for piece in entry.pieces:
                if box is None or box.overlap(piece.box).size:
                    by_part[piece.part][name] = piece
        read = functools.partial(self._read, result.blobs, boxes, keep)
        tasks = (functools.partial(read, part, pieces) for part, pieces in by_part.items())
        threads.run(tasks, remote=self._is_remote)
        result.apply_notes(wanted)
        return result

    def _allocate(self, name: str, entry: Entry, box: Box | None, keep: bool) -> Tensor:
        assert entry.shape is not None
        shape = entry.shape if box is None else box.shape
        try:
            if keep:
                return np.empty(shape, entry.dtype)
            return np.broadcast_to(np.empty((), entry.dtype), shape)
        except (MemoryError, ValueError):
            raise Error(
                f"Cannot load blob {name!r} from {self.location}: there is not enough memory for "
                f"{entry}. Load a blobnet.Slice of it."
            ) from None

    def _read(
        self,
        blobs: dict[str, Any],
        boxes: Mapping[str, Box],
        keep: bool,
        part: str,
        pieces: dict[str, Piece],
    ) -> None:
        rooms, copies = {}, []
        for name, (box, _, _) in pieces.items():
            if keep and blobs[name] is not None:
                outer = boxes.get(name) or Box.whole(blobs[name].shape)
                needed = box.overlap(outer)
                target = room = blobs[name][needed.within(outer)]
                if needed != box or not target.flags.c_contiguous:
                    # Only the pages of the chunks that are read take any memory.
                    room = np.empty(box.shape, target.dtype)
                    copies.append((target, room[needed.within(box)]))
                rooms[name] = Room(room, needed.span_in(box))
        found = read_part(self.location, part, pieces.__contains__, keep=keep, rooms=rooms)
        for target, source in copies:
            target[...] = source
        for name, piece in pieces.items():
            if name not in found or not _is_as_listed(found[name], self.table.entries[name], piece):
                raise damage(self.location, f"{part} does not hold what the manifest says", name)
            if blobs[name] is None:
                blobs[name] = found[name]


def _is_as_listed(blob: object, entry: Entry, piece: Piece) -> bool:
    if not isinstance(blob, np.ndarray):
        return entry.shape is None
    return (blob.dtype, blob.shape) == (dtypes.named(entry.type), piece.box.shape)
