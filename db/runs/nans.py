"""Counts the NaNs in a state's arrays."""

import collections
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from blobnet.base import threads
from blobnet.base.boxes import Box
from blobnet.base.dtypes import DType, Tensor
from blobnet.db import storage
from blobnet.db.ranks.groups import ALONE
from blobnet.db.records import chunker
from blobnet.db.records.chunker import ChunkOptions
from blobnet.db.records.floats import has_nan, is_float
from blobnet.db.records.inventory import Inventory
from blobnet.db.state.flat_state import Flat
from blobnet.db.state.portions import Portion, arrays_in

_SMALL = 1 << 14
_BYTES_AT_ONCE = 1 << 22

# A blob's name, and which box of it, if it is a `Portion`.
_Place: TypeAlias = tuple[str, Box | None]


def in_state(flat: Flat, names: Collection[str] | None = None) -> dict[str, int]:
    """Give the count for each array that has any. Every rank of a sharded save calls this."""
    blobs = flat.blobs if names is None else {n: flat.blobs[n] for n in names if n in flat.blobs}
    # A box counts once, however many ranks hold it, or another mesh would seem to add NaNs.
    boxes: collections.Counter[_Place] = collections.Counter()
    for counts in (flat.group or ALONE).gather(lambda: _in_boxes(blobs), "saving"):
        boxes |= counts
    totals = collections.Counter(_by_name(boxes))
    aliases = flat.notes.get("aliases", {})
    return dict(totals) | {
        name: totals[stored] for name, stored in aliases.items() if totals[stored]
    }


def refusing_others(
    options: ChunkOptions | Callable[[str], ChunkOptions], names: Collection[str]
) -> ChunkOptions | Callable[[str], ChunkOptions]:
    """Give options with which a save stops at a NaN in any blob but these."""
    if isinstance(options, ChunkOptions) and not names:
        return options._replace(refuses_nan=True)
    choose = (lambda name: options) if isinstance(options, ChunkOptions) else options
    return lambda name: choose(name)._replace(refuses_nan=name not in names)


def in_db(location: str, names: Iterable[str]) -> dict[str, int]:
    """For a step that did not count its own. Only one array is held at a time."""

    def count(db: Inventory) -> dict[str, int]:
        counts = (in_blobs(db.load(name.__eq__).blobs) for name in names)
        return {name: count for each in counts for name, count in each.items()}

    return storage.read_db(location, None, count)


def in_blobs(blobs: Mapping[str, Any]) -> dict[str, int]:
    return _by_name(_in_boxes(blobs))


def _by_name(counts: Mapping[_Place, int]) -> dict[str, int]:
    totals: collections.Counter[str] = collections.Counter()
    for (name, _), count in counts.items():
        totals[name] += count
    return dict(sorted((+totals).items()))


def _in_boxes(blobs: Mapping[str, Any]) -> collections.Counter[_Place]:
    found: list[tuple[_Place, int]] = []
    small: dict[DType, list[tuple[_Place, Tensor]]] = collections.defaultdict(list)
    large: list[tuple[_Place, Tensor]] = []
    for name, blob in blobs.items():
        boxes = blob.boxes if isinstance(blob, Portion) else [None]
        for box, array in zip(boxes, arrays_in(blob), strict=False):
            (small[array.dtype] if array.nbytes < _SMALL else large).append(((name, box), array))

    def count(place: _Place, elements: Callable[[], Tensor]) -> None:
        if has_nan(values := elements()):
            found.append((place, int(np.count_nonzero(np.isnan(values)))))

    def count_together(arrays: list[tuple[_Place, Tensor]]) -> None:
        if has_nan(np.concatenate([array for _, array in arrays], axis=None)):
            for place, array in arrays:
                count(place, array.ravel)

    for arrays in (arrays for dtype, arrays in small.items() if is_float(dtype)):
        for start in range(0, len(arrays), step := _BYTES_AT_ONCE // _SMALL):
            count_together(arrays[start : start + step])
    floats = ((place, array) for place, array in large if is_float(array.dtype))
    threads.run(functools.partial(count, p, part) for p, array in floats for part in _parts(array))
    totals: collections.Counter[_Place] = collections.Counter()
    for place, number in found:
        totals[place] += number
    return totals


def _parts(array: Tensor) -> Iterator[Callable[[], Tensor]]:
    # In the order of its memory, in which a transposed array needs no copy.
    array = array.transpose(np.argsort(array.strides, kind="stable")[::-1])
    for chunk in chunker.cut(array, ChunkOptions(_BYTES_AT_ONCE // array.itemsize)):
        yield functools.partial(chunker.elements, array, chunk)
