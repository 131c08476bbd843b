"""Cuts a rank's blobs into pieces, and gives each the digest by which it is compared."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash

from blobnet.base import dtypes, threads
from blobnet.base.boxes import Box
from blobnet.db.records import chunker, encodings
from blobnet.db.records.chunker import ChunkOptions
from blobnet.db.records.deferred import Deferred
from blobnet.db.shards.table import Kind
from blobnet.db.state.flat_state import Flat
from blobnet.db.state.portions import Portion

_WORTH_A_THREAD = 1 << 18


class Cut(NamedTuple):
    """A piece that this rank holds."""

    name: str
    box: Box
    value: Any
    digest: str = ""


class Holdings(NamedTuple):
    kinds: dict[str, Kind]
    # First those that every rank holds, in an order that is the same on all.
    cuts: list[Cut]
    shared: int


def size_of(blob: Any) -> int:
    if isinstance(blob, np.ndarray) and blob.dtype.kind in "OT":
        return blob.nbytes + sum(map(len, blob.flat))
    return blob.nbytes if isinstance(blob, np.ndarray | Portion | Deferred) else len(blob.data)


def is_shared(flat: Flat, name: str) -> bool:
    return name not in flat.own and not isinstance(flat.blobs[name], Portion)


def holdings(flat: Flat, most_bytes: int, options: Callable[[str], ChunkOptions]) -> Holdings:
    has_others = flat.group is not None and flat.group.size > 1
    shared = [name for name in flat.blobs if is_shared(flat, name)]
    rest = [name for name in flat.blobs if not is_shared(flat, name)]
    first, second = (
        [cut for name in names for cut in _cut(name, flat.blobs[name], most_bytes)]
        for names in (sorted(shared) if has_others else shared, rest)
    )
    cuts = first + second

    def is_compared(cut: Cut) -> bool:
        return getattr(flat.blobs[cut.name], "has_copies", True) or not cut.box.size

    if has_others:
        _add_digests(cuts, is_compared, options)
    return Holdings({name: _kind(blob) for name, blob in flat.blobs.items()}, cuts, len(first))


def _kind(blob: Any) -> Kind:
    if not isinstance(blob, np.ndarray | Portion | Deferred):
        return Kind(blob.type, None)
    is_text = dtypes.stored_as(blob.dtype) == dtypes.STRING
    return Kind(dtypes.STRING.name if is_text else dtypes.name_of(blob.dtype), blob.shape)


def _cut(name: str, blob: Any, most_bytes: int) -> Iterator[Cut]:
    if isinstance(blob, Portion) and 0 in blob.shape:
        yield Cut(name, Box.whole(blob.shape), np.empty(blob.shape, blob.dtype))
    elif isinstance(blob, Portion):
        for held, array in blob.boxes.items():
            yield from _cut_array(name, held, array, most_bytes) if held.size else ()
    elif isinstance(blob, np.ndarray) and dtypes.stored_as(blob.dtype) != dtypes.STRING:
        yield from _cut_array(name, Box.whole(blob.shape), blob, most_bytes)
    else:
        # A `Deferred` too is in one piece, since its array is read once.
        yield Cut(name, Box.whole(getattr(blob, "shape", ())), blob)


def _cut_array(name: str, held: Box, array: Any, most_bytes: int) -> Iterator[Cut]:
    for box in held.cut(max(1, most_bytes // array.itemsize)):
        yield Cut(name, box, array if box is held else array[box.within(held)])


def _add_digests(
    cuts: list[Cut], is_wanted: Callable[[Cut], bool], options: Callable[[str], ChunkOptions]
) -> None:
    def add(number: int) -> None:
        name, box, value, _ = cuts[number]
        cuts[number] = Cut(name, box, value, digest_of(value, options(name)))

    def tasks() -> Iterator[Callable[[], None]]:
        for number in [number for number, cut in enumerate(cuts) if is_wanted(cut)]:
            if size_of(cuts[number].value) < _WORTH_A_THREAD:
                add(number)
            else:
                yield functools.partial(add, number)

    threads.run(tasks())


def digest_of(value: Any, options: ChunkOptions) -> str:
    # A piece that was stored rounded must not pass for an exact one.
    digest = xxhash.xxh3_128(seed=options.bfloat16)
    if not isinstance(value, np.ndarray):
        digest.update(value.data)
    else:
        for chunk in chunker.cut(value, ChunkOptions()):
            encoding = encodings.STRINGS if chunk.dtype == dtypes.STRING else encodings.RAW
            digest.update(encoding.encode(chunker.elements(value, chunk)))
    return digest.hexdigest()
