"""Cuts a rank's blobs into pieces, and gives each the digest by which it is compared."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xxhash

from blobnet.db import dtypes, threads
from blobnet.db.boxes import Box
from blobnet.db.records import chunking, encodings
from blobnet.db.records.chunking import Options
from blobnet.db.records.deferred import Deferred
from blobnet.db.shards.table import Entry, Piece
from blobnet.db.state.flattening import Flat

_WORTH_A_THREAD = 1 << 18


def size_of(blob: Any) -> int:
    return blob.nbytes if isinstance(blob, np.ndarray | Deferred) else len(blob.data)


def cut(flat: Flat, most_bytes: int) -> dict[str, Entry]:
    """Give an entry for each blob, with the pieces that this rank holds."""
    entries = {}
    for name, blob in flat.blobs.items():
        if isinstance(blob, Deferred):
            # In one piece, since its array is read once. Only a lone process saves such a blob.
            entries[name] = Entry(blob.dtype.name, blob.shape, [Piece(Box.whole(blob.shape), "")])
            continue
        if not isinstance(blob, np.ndarray):
            entries[name] = Entry(blob.type, None, [Piece(Box.whole(()), "")])
            continue
        held, shape = flat.slices.get(name) or (Box.whole(blob.shape), blob.shape)
        is_text = dtypes.stored_as(blob.dtype) == dtypes.STRING
        boxes = [held] if is_text else held.cut(max(1, most_bytes // blob.itemsize))
        kind = dtypes.STRING.name if is_text else dtypes.name_of(blob.dtype)
        entries[name] = Entry(kind, shape, [Piece(box, "") for box in boxes])
    return entries


def value_of(flat: Flat, name: str, box: Box) -> Any:
    blob = flat.blobs[name]
    if not isinstance(blob, np.ndarray) or blob.shape == box.shape:
        return blob
    return blob[box.within(flat.slices[name][0] if name in flat.slices else Box.whole(blob.shape))]


def add_digests(entries: dict[str, Entry], flat: Flat, options: Callable[[str], Options]) -> None:
    def add(name: str, number: int) -> None:
        pieces = entries[name].pieces
        value = value_of(flat, name, pieces[number].box)
        pieces[number] = Piece(pieces[number].box, _digest(value, options(name)))

    def tasks() -> Iterator[Callable[[], None]]:
        for name, entry in entries.items():
            for number in range(len(entry.pieces)):
                if size_of(flat.blobs[name]) < _WORTH_A_THREAD:
                    add(name, number)
                else:
                    yield functools.partial(add, name, number)

    threads.run(tasks())


def _digest(value: Any, options: Options) -> str:
    # A piece that was stored rounded must not pass for an exact one.
    digest = xxhash.xxh3_128(seed=options.bfloat16)
    if not isinstance(value, np.ndarray):
        digest.update(value.data)
    else:
        for chunk in chunking.cut(value, Options()):
            encoding = encodings.STRINGS if chunk.dtype == dtypes.STRING else encodings.RAW
            digest.update(encoding.encode(chunking.elements(value, chunk)))
    return digest.hexdigest()
