"""Counts the NaNs in a state's arrays."""

import collections
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from blobnet.db import storage, threads
from blobnet.db.dtypes import DType, Tensor
from blobnet.db.groups import ALONE
from blobnet.db.records import chunking
from blobnet.db.records.chunking import Options
from blobnet.db.records.floats import has_nan, is_float
from blobnet.db.records.inventory import Inventory
from blobnet.db.state.flattening import Flat

_SMALL = 1 << 14
_BYTES_AT_ONCE = 1 << 22


def in_state(flat: Flat, names: Collection[str] | None = None) -> dict[str, int]:
    """Give the count for each array that has any. Every rank of a sharded save calls this."""
    blobs = flat.blobs if names is None else {n: flat.blobs[n] for n in names if n in flat.blobs}
    totals: collections.Counter[str] = collections.Counter()
    for counts in (flat.group or ALONE).gather(lambda: in_blobs(blobs), "saving"):
        for name, count in counts.items():
            totals[name] = totals[name] + count if name in flat.slices else max(totals[name], count)
    aliases = flat.notes.get("aliases", {})
    return dict(totals) | {
        name: totals[stored] for name, stored in aliases.items() if totals[stored]
    }


def refusing_others(
    options: Options | Callable[[str], Options], names: Collection[str]
) -> Options | Callable[[str], Options]:
    """Give options with which a save stops at a NaN in any blob but these."""
    if isinstance(options, Options) and not names:
        return options._replace(refuses_nan=True)
    choose = (lambda name: options) if isinstance(options, Options) else options
    return lambda name: choose(name)._replace(refuses_nan=name not in names)


def in_db(location: str, names: Iterable[str]) -> dict[str, int]:
    """For a step that did not count its own. Only one array is held at a time."""

    def count(db: Inventory) -> dict[str, int]:
        counts = (in_blobs(db.load(name.__eq__).blobs) for name in names)
        return {name: count for each in counts for name, count in each.items()}

    return storage.read_db(location, None, count)


def in_blobs(blobs: Mapping[str, Any]) -> dict[str, int]:
    found: list[tuple[str, int]] = []
    small: dict[DType, list[str]] = collections.defaultdict(list)
    large: list[str] = []
    for name, blob in blobs.items():
        if isinstance(blob, np.ndarray):
            (small[blob.dtype] if blob.nbytes < _SMALL else large).append(name)

    def count(name: str, elements: Callable[[], Tensor]) -> None:
        if has_nan(values := elements()):
            found.append((name, int(np.count_nonzero(np.isnan(values)))))

    def count_together(names: list[str]) -> None:
        if has_nan(np.concatenate([blobs[name] for name in names], axis=None)):
            for name in names:
                count(name, blobs[name].ravel)

    for names in (names for dtype, names in small.items() if is_float(dtype)):
        for start in range(0, len(names), step := _BYTES_AT_ONCE // _SMALL):
            count_together(names[start : start + step])
    floats = (name for name in large if is_float(blobs[name].dtype))
    threads.run(functools.partial(count, n, part) for n in floats for part in _parts(blobs[n]))
    totals: collections.Counter[str] = collections.Counter()
    for name, number in found:
        totals[name] += number
    return dict(sorted((+totals).items()))


def _parts(array: Tensor) -> Iterator[Callable[[], Tensor]]:
    # In the order of its memory, in which a transposed array needs no copy.
    array = array.transpose(np.argsort(array.strides, kind="stable")[::-1])
    for chunk in chunking.cut(array, Options(_BYTES_AT_ONCE // array.itemsize)):
        yield functools.partial(chunking.elements, array, chunk)
