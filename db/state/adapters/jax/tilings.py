"""How a sharding cuts an array into boxes, and which processes hold them."""

import collections
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from blobnet.base.boxes import Box


class Tiling(NamedTuple):
    # The distinct boxes of this process, each with one of its devices that holds it.
    boxes: Mapping[Box, Any]
    # Whether some process holds a part and not the whole. Every process finds the same.
    is_distributed: bool
    # Whether two processes may hold the same box, as they do if each has an array of its own.
    has_copies: bool
    processes: int
    is_on_cpu: bool


# A model has many arrays but few shapes, and a sharding may have thousands of devices.
@functools.lru_cache(1024)
def tiling_of(sharding: Any, shape: tuple[int, ...]) -> Tiling:
    """Raises `TypeError` or `ValueError` if the sharding does not cut such an array into boxes."""
    if getattr(getattr(sharding, "spec", None), "unreduced", None):
        raise TypeError("it is unreduced, so each device holds only a term of its sum")
    own: dict[Box, Any] = {}
    by_process: dict[int, set[Box]] = collections.defaultdict(set)
    local = sharding.addressable_devices
    for device, index in sharding.devices_indices_map(shape).items():
        by_process[device.process_index].add(box := box_at(index, shape))
        if device in local:
            own.setdefault(box, device)
    counts, distinct = list(map(len, by_process.values())), len(set().union(*by_process.values()))
    return Tiling(
        own,
        is_distributed=min(counts) < distinct,
        has_copies=len(counts) == 1 or sum(counts) > distinct,
        processes=len(counts),
        is_on_cpu=device.platform == "cpu",
    )


def box_at(index: tuple[Any, ...], shape: tuple[int, ...]) -> Box:
    # The shardings of `pmap` have given a number in place of a slice.
    slices = (x if isinstance(x, slice) else slice(x, x + 1) for x in index)
    axes = [range(size)[part] for size, part in zip(shape, slices, strict=True)]
    return Box(tuple(axis.start for axis in axes), tuple(map(len, axes)))
